import pytest

from overlay.model.errors import BadInput, Failure
from overlay.storage import patterns
from overlay.storage.patterns import expand
from tests.storage.rig import isolated


@isolated()
def test_a_pattern_names_the_files_of_every_server(federation, monkeypatch):
    held = {"a": ["x/1.fits", "x/3.fits", "x/.3.fits", "x/a b.txt"], "b": ["x/2.fits", "x/3.fits", "x/deep/er/4.fits"]}
    for server, paths in held.items():
        for path in paths:
            federation.put(server, path, b"image")

    def names(pattern):
        return [url.removeprefix(federation.url("")) for url in expand(federation.url(pattern))]

    assert names("x/*.fits") == ["x/1.fits", "x/2.fits", "x/3.fits"]
    assert names("?/[12].fits") == ["x/1.fits", "x/2.fits"]
    assert names("x/*") == ["x/1.fits", "x/2.fits", "x/3.fits", "x/a b.txt"]
    assert names("**/[34].fits") == ["x/3.fits", "x/deep/er/4.fits"]
    assert names("x/deep/**") == ["x/deep/er/4.fits"]
    assert names("x/*.png") == names("nowhere/*") == []
    assert expand(f" atlas+{federation.url('x/1.*', 'a')}\n") == [f"atlas+{federation.url('x/1.fits', 'a')}"]
    monkeypatch.setattr(patterns, "MOST_FILES", 2)
    with pytest.raises(BadInput, match="more than 2 files"):
        names("x/*")
    federation.host.stop("xrootd-redirector")
    with pytest.raises(Failure, match="cannot be listed"):
        expand(federation.url("x/*"), timeout_s=3)


@pytest.mark.parametrize("pattern", ["root://", "root://host", "root://h//a\n/*", "root://h//*?authz=secret"])
def test_what_is_no_pattern_is_refused(pattern):
    with pytest.raises(BadInput) as refusal:
        expand(pattern)
    assert "secret" not in str(refusal.value)
