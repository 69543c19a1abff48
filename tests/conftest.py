import gc
import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from hypothesis import settings

from overlay.lab.lab import Lab
from tests.harness import Overlay

pytest_plugins = ["tests.order"]

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
Overlay.forks = True

# No deadline: labs in other workers take the processor away at any moment.
settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

SITE_CONFIGS = Path(__file__).parents[1] / "site-configs/htcondor"
LABS = pytest.StashKey[list[Lab]]()


@pytest.fixture
def lab(request) -> Iterator[Lab]:
    with Lab() as lab:
        request.node.stash.setdefault(LABS, []).append(lab)
        yield lab


@pytest.fixture
def overlay(lab) -> Iterator[Overlay]:
    yield (overlay := Overlay(lab))
    overlay.kill()


@pytest.fixture
def production_lab(request) -> Iterator[Lab]:
    """A lab in which overlay and its drones have only what the files in site-configs/htcondor give them."""
    rights = ["READ", "WRITE", "DAEMON", "ADVERTISE_STARTD", "ADVERTISE_MASTER", "ADVERTISE_SCHEDD"]
    revoked = [
        f"{daemon}.ALLOW_{right} = $(LAB_ACCOUNT)@lab" for daemon in ("COLLECTOR", "SCHEDD") for right in rights
    ] + ["QUEUE_SUPER_USERS = $(LAB_ACCOUNT)", "SEC_DEFAULT_AUTHENTICATION_METHODS = FS"]
    config = "\n".join(revoked + [file.read_text() for file in sorted(SITE_CONFIGS.glob("*.conf"))])
    for theirs, ours in {"example.org": "lab", "9618": "$(LAB_PORT)", "condor@": "$(LAB_ACCOUNT)@"}.items():
        config = config.replace(theirs, ours)
    with Lab(extra_condor_config=config) as lab:
        request.node.stash.setdefault(LABS, []).append(lab)
        yield lab


def pytest_collection_finish():
    """Or each full collection of garbage would walk through all that the tests have imported."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Add the ends of the daemons' logs to a failure, while they still exist."""
    report = yield
    if report.failed:
        for lab in item.stash.get(LABS, []):
            for log in sorted(lab.log_dir.glob("*.log")):
                report.sections.append((log.name, "\n".join(log.read_text(errors="replace").splitlines()[-20:])))
    return report
