from contextlib import ExitStack

import pytest

from overlay.lab.host import Host
from overlay.lab.programs import find_programs
from tests.storage.rig import Federation


@pytest.fixture
def host():
    with ExitStack() as cleanup:
        yield Host(find_programs(lambda _: None), cleanup)


@pytest.fixture
def federation(host):
    return Federation(host)
