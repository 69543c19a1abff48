"""The transfer plug-in, called as HTCondor calls it, against real servers."""

import json
import os
import subprocess

from classad2 import ClassAd, ParserType, parseAds

from overlay.config.data import Mover
from overlay.sites.mover import plugin_settings
from overlay.sites.script import shipped
from tests.storage.issuer import Issuer
from tests.storage.rig import PORTS, isolated


class Plugin:
    def __init__(self, federation, folder, *nearby):
        self.job, self.calls, self.env = folder / "job", folder / "calls", {"PATH": os.environ["PATH"]}
        self.job.mkdir(parents=True)
        (spy := folder / "xrdcp").write_text(f'#!/bin/sh\necho "$*" >>{self.calls}\nexec {federation.xrdcp} "$@"\n')
        spy.chmod(0o755)
        mover = Mover(xrdcp="", redirectors=(federation.server(),), nearby=tuple(map(federation.server, nearby)))
        self.script = folder / "plugin"
        self.script.write_text(f"xrdcp={spy} chirp=true\n{plugin_settings(mover)}{shipped('xrootd_plugin.sh')}")

    def move(self, files, *flags):
        """`files` is by URL."""
        asked = (repr(ClassAd({"Url": url, "LocalFileName": str(self.job / name)})) for url, name in files.items())
        (self.job / ".in").write_text("".join(asked))
        command = ["sh", self.script, "-infile", self.job / ".in", "-outfile", self.job / ".out", *flags]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=200)
        self.said = (self.job / ".out").read_text()
        results = list(parseAds(self.said, ParserType.New))
        assert (done.stdout, done.stderr) == ("", "")
        assert done.returncode == (not all(result["TransferSuccess"] for result in results))
        return results

    def refusal(self, url, name="file", *flags):
        (result,) = self.move({url: name}, *flags)
        return result["TransferError"]


def served_by(results):
    names = {str(port): name for name, port in PORTS.items()}
    return [names[result["TransferHostName"].rpartition(":")[2]] for result in results]


@isolated()
def test_files_are_moved_by_the_nearest_way_and_with_the_jobs_own_token(federation, tmp_path):
    it_moves_any_name_and_says_what_went_wrong(federation, Plugin(federation, tmp_path / "plain"))
    it_tries_what_is_near_first(federation, Plugin(federation, tmp_path / "near", "cache", "a"))
    it_uses_the_jobs_token_alone(federation, Plugin(federation, tmp_path / "token"))


def it_moves_any_name_and_says_what_went_wrong(federation, plugin):
    odd = "a $(touch x) `touch x`; 'b' \"c\" \\n \\\\ é] *.meta4"
    files = {federation.put("a", "one", b"1" * 5000): "one", federation.put("b", odd, b"\0odd"): odd}
    results = plugin.move(files | {federation.put("b", "empty", b""): "-"})
    assert served_by(results) == ["a", "b", "b"]
    assert [result["TransferTotalBytes"] for result in results] == [5000, 4, 0]
    assert results[1]["TransferUrl"] == federation.url(odd)
    assert {f.name: f.read_bytes()[:4] for f in plugin.job.glob("[!.]*")} == {"one": b"1111", odd: b"\0odd", "-": b""}

    for content in b"first try", b"second":
        (plugin.job / "result").write_bytes(content)
        plugin.move({federation.url("new/folder/result"): "result"}, "-upload")
    assert federation.stored("new/**/*") == {"new/folder/result": b"second"}

    lost = plugin.refusal(federation.url("lost", "a") + "?authz=secret")
    assert lost.startswith(f"cannot read {federation.url('lost', 'a')}: ") and lost.endswith("Check the path")
    assert "secret" not in plugin.said and not (plugin.job / "file").exists()
    assert "Write it like root://host//folder/file" in plugin.refusal("root://-x")
    for folder, name in ("new/", ""), ("new", "new"):
        assert "Name each of its files" in plugin.refusal(federation.url(folder), name)
    assert "control character" in plugin.refusal(federation.url("two\nlines"))
    assert "has made no file" in plugin.refusal(federation.url("never"), "never", "-upload")
    (plugin.job / "link").symlink_to(plugin.script)
    assert "has made no file" in plugin.refusal(federation.url("link"), "link", "-upload")


def it_tries_what_is_near_first(federation, plugin):
    both, _ = (federation.put(server, "both", b"twice") for server in "ab")
    far = federation.put("b", "far", b"far")
    assert served_by(plugin.move({both: "both", far: "far"})) == ["a", "b"]
    assert plugin.calls.read_text().count(federation.server("cache")) == 1
    federation.add_cache()
    assert served_by(plugin.move({far: "cached", federation.url("far", "b"): "direct"})) == ["cache", "b"]
    assert (plugin.job / "cached").read_bytes() == b"far"


def it_uses_the_jobs_token_alone(federation, plugin):
    issuer = Issuer(federation)
    federation.put("guarded", "ada/in", b"private")
    url, own = (
        federation.url("ada/in", "guarded").replace("root:", "roots:"),
        issuer.token("storage.read:/ada storage.modify:/ada"),
    )
    (drones := plugin.job.parent / "drones").write_text(issuer.token("storage.read:/ storage.modify:/"))
    plugin.env |= {"BEARER_TOKEN": drones.read_text(), "BEARER_TOKEN_FILE": str(drones)}
    plugin.env["X509_CERT_DIR"] = str(issuer.certificates)
    assert "The job has no token" in plugin.refusal(url)

    (creds := plugin.job / ".condor_creds").mkdir()
    (creds / "lab.use").write_text(json.dumps({"access_token": own, "expires_in": 3600}, indent=1))
    assert served_by(plugin.move({url: "in"})) == ["guarded"]
    (creds / "other.use").write_text(issuer.token("storage.read:/bob"))
    assert served_by(plugin.move({f"lab+{url}": "in"})) == ["guarded"]
    assert "covers this path" in plugin.refusal(f"other+{url}")

    (plugin.job / ".job.ad").write_text('ScitokensFile = "/home/ada/my token"\n')
    assert "List the scitokens_file in transfer_input_files" in plugin.refusal(url)
    (plugin.job / "my token").symlink_to(drones)
    assert "missing or empty" in plugin.refusal(url)
    (plugin.job / "my token").unlink()
    (plugin.job / "my token").write_text(f"\ufeff{own}\r\n")
    assert plugin.move({url.replace("ada/in", "ada/out"): "in"}, "-upload")[0]["TransferSuccess"], plugin.said
    assert (federation.dir / "guarded/store/ada/out").read_bytes() == b"private"
    assert "eyJ" not in plugin.calls.read_text() + plugin.said
