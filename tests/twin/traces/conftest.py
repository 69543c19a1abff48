import pytest

from overlay.twin.traces.read import read_trace


@pytest.fixture
def read(tmp_path):
    def read(content, format=None):
        (path := tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path, format)

    return read
