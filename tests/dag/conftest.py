import os
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def open_path():
    """Like `tmp_path`, but open to every account, as is what a test then writes."""
    before = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
    os.umask(before)
