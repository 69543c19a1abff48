import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from hypothesis import settings

from overlay.lab.lab import Lab

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# No deadline: labs in other workers take the processor away at any moment.
settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

SITE_CONFIGS = Path(__file__).parents[1] / "site-configs/htcondor"


@pytest.fixture
def lab() -> Iterator[Lab]:
    with Lab() as lab:
        yield lab


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Add the ends of the daemons' logs to a failure, while they still exist."""
    report = yield
    if report.failed:
        for lab in {value for value in getattr(item, "funcargs", {}).values() if isinstance(value, Lab)}:
            for log in sorted(lab.log_dir.glob("*.log")):
                report.sections.append((log.name, "\n".join(log.read_text(errors="replace").splitlines()[-20:])))
    return report
