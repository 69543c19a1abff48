import pytest

from overlay.model.errors import BadInput, Failure
from overlay.storage import patterns
from overlay.storage.patterns import expand
from tests.storage.issuer import Issuer
from tests.storage.rig import isolated


@isolated()
def test_a_pattern_names_the_files_of_every_server(federation, monkeypatch, tmp_path):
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

    issuer, guarded = Issuer(federation), federation.url("ada/*", "guarded").replace("root:", "roots:")
    federation.put("guarded", "ada/in", b"private")
    monkeypatch.setenv("X509_CERT_DIR", str(issuer.certificates))
    with pytest.raises(Failure, match="your token"):
        expand(guarded)
    with pytest.raises(BadInput, match="token: cannot read"):
        expand(guarded, token_file=(file := tmp_path / "token"))
    file.write_text(f"\ufeff{issuer.token('storage.read:/ada')}\r\n")
    assert expand(guarded, token_file=file) == [guarded.replace("*", "in")]

    server = federation.server()
    for pattern in "root://", server, f"{server}//a\n/*", f"{server}//*?authz=secret":
        with pytest.raises(BadInput) as refusal:
            expand(pattern)
        assert "secret" not in str(refusal.value)
    federation.host.stop("xrootd-redirector")
    with pytest.raises(Failure, match="cannot be listed"):
        expand(federation.url("x/*"), timeout_s=3)
