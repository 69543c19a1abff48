import pytest

from overlay.lab import debian, programs
from overlay.lab.errors import LabError


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OVERLAY_LAB_CACHE", str(tmp_path))
    return tmp_path


def test_a_cache_that_others_can_write_is_refused(cache):
    cache.chmod(0o777)
    with pytest.raises(LabError, match="another user can change"):
        debian.unpacked(print)


def test_without_a_mirror_the_error_says_what_to_install(cache, monkeypatch):
    monkeypatch.setattr(programs, "NEEDED", ("absent_daemon",))
    # pytest's folder is private, which as root would be the first complaint.
    monkeypatch.setattr(debian, "_cache", lambda: cache)
    monkeypatch.setenv("OVERLAY_LAB_MIRROR", f"file:{cache}/absent")
    with pytest.raises(LabError, match=r"(?s)lacks absent_daemon.*apt-get failed.*apt-get install condor"):
        programs.find_programs(print)
    assert [path.name for path in cache.iterdir()] == ["lock"]
