"""Asking a real redirector where files are."""

import signal
from contextlib import closing

import psutil

from overlay.daemon.data import rehearse_redirectors
from overlay.lab.waiting import wait_for
from overlay.model.data import Federation
from overlay.setup import load_setup
from overlay.storage.locator import ASSUMED_BYTES, Locator
from overlay.storage.lookup import SAMPLE
from overlay.storage.urls import files_in, is_among
from tests.storage import rig
from tests.storage.issuer import Issuer
from tests.storage.rig import PORTS, isolated
from tests.twin.worlds import a_site, write_config


def located(locator, *jobs):
    """Each job is a list of inputs, as in a submit file."""
    jobs = [files_in(job) for job in jobs]

    def known():
        locator.follow(jobs, 5)
        found = [locator.inputs(files, may_wait=True) for files in jobs]
        return not any(inputs.awaited for inputs in found) and found

    return wait_for(known, "answers", 200)


def homes(locator, urls):
    return ["".join(site for site, _ in inputs.held) for inputs in located(locator, *urls)]


@isolated()
def test_folders_are_sampled_and_a_silent_redirector_holds_nothing_up(federation):
    sites = {"a": (federation.server("a"),), "b": (f"*:{PORTS['b']}",)}
    settings = {"redirectors": (federation.server(),), "sites": sites}
    together = [federation.put("b", f"together/{n}", b"x" * 10) for n in range(200)]
    interleaved = [federation.put("ab"[n % 2], f"interleaved/{n}", b"x" * 30) for n in range(100)]
    halves = [federation.put("ab"[n // 50], f"halves/{n}", b"x") for n in range(100)]
    twice, _ = (federation.put(server, "twice", b"x") for server in "ab")
    with closing(Locator(Federation(**settings, timeout_s=100))) as locator:
        assert homes(locator, together) == ["b"] * 200
        (redirector,) = locator._redirectors.values()
        assert len(redirector._folders["/store/together"].files) == SAMPLE
        assert homes(locator, interleaved + halves) == ["a", "b"] * 50 + ["a"] * 50 + ["b"] * 50
        assert homes(locator, [twice, federation.url("lost")]) == ["ab", ""]
        (several,) = located(locator, f"code.tar, {interleaved[0]},me+{together[0]}?authz=x , https://localhost/y")
        assert (several.files, several.size, several.held) == (2, 40, (("a", 0.75), ("b", 0.25)))

        # No other server is asked, not even a site's own.
        ours, foreign = located(locator, federation.url("twice", "a"), "root://localhost:21099//store/twice")
        assert (ours.held, ours.size, foreign.held, foreign.located) == ((("a", 1.0),), ASSUMED_BYTES, (), False)

        (frozen := psutil.Process(federation.host.running["xrootd-redirector"].pid)).send_signal(signal.SIGSTOP)
        assert homes(locator, interleaved[:2]) == ["a", "b"]
        locator.follow([new := files_in(federation.put("a", "new", b"x"))], 0)
        assert locator.inputs(new, may_wait=True).awaited and not locator.inputs(new, may_wait=False).awaited

    with closing(Locator(Federation(**settings, timeout_s=3, remember_s=1))) as locator:
        assert not located(locator, twice)[0].located
        assert list(locator.troubles()) == [federation.server()]
        frozen.send_signal(signal.SIGCONT)
        wait_for(lambda: homes(locator, [twice]) == ["ab"] and not locator.troubles(), "the redirector's return", 200)
        (federation.dir / "a/store/twice").unlink()
        wait_for(lambda: federation.ask("locate", "-r", "/store/twice").count("Server") == 1, "it to notice")
        wait_for(lambda: homes(locator, [twice]) == ["b"], "an old answer to be replaced", 200)


@isolated()
def test_a_redirector_may_stand_above_others_or_want_a_token(host, tmp_path, monkeypatch):
    federation = rig.Federation(host, top=True)
    for server in "ab":
        federation.put(server, f"{server}/image", b"image")
    top, urls = (federation.server("top"),), [federation.url(f"{server}/image", "top") for server in "ab"]
    by_servers, by_redirector = {name: (federation.server(name),) for name in "ab"}, {"r": (federation.server(),)}
    for sites, expected in (by_servers, ["a", "b"]), (by_redirector, ["r", "r"]):
        with closing(Locator(Federation(redirectors=top, sites=sites, timeout_s=100))) as locator:
            assert homes(locator, urls) == expected
            assert located(locator, urls[0])[0].size == 5

    issuer, guarded = Issuer(federation), federation.server("guarded").replace("root:", "roots:")
    monkeypatch.setenv("X509_CERT_DIR", str(issuer.certificates))
    monkeypatch.setenv("BEARER_TOKEN", token := issuer.token("storage.read:/"))
    (file := tmp_path / "token").write_text(f"\ufeff{token}\r\n")

    def problem(**keys):
        data = {"redirectors": guarded, "timeout": "100s", **keys}
        setup = load_setup(write_config(tmp_path, {"a": a_site(data={})}, data=data), credentials=False)
        (right,) = rehearse_redirectors(setup.config)
        return right.problem

    assert "Auth failed" in problem()
    assert problem(token_file=str(file)) is None
    file.unlink()
    assert "data.token_file: cannot read" in problem(token_file=str(file))


def test_servers_are_known_by_name_pattern_or_address():
    assert is_among("[::10.1.2.3]:1094", ["10.1.*"]) and is_among("[2001:db8::1]:1094", ["[2001:db8::*]"])
    assert is_among("SE1.Example.org:1095", ["*.example.org"]) and is_among("se:1094", ["root://se:1094"])
    assert not is_among("se:1095", ["se:1094"]) and not is_among("se.example.org.uk:1094", ["*.example.org"])
