"""Workers without a route out: HTCondor is staged, and the pool is reached through a relay."""

import asyncio
import hashlib
import os
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from msgspec.structs import replace

from overlay.config.reader import ConfigError
from overlay.lab.waiting import wait_for
from overlay.sites import staging
from overlay.sites.backend import Refused
from tests import programs
from tests.drones.test_launcher import Drone, tarball
from tests.harness import Overlay
from tests.sites.login_node import node, unpacked  # noqa: F401

# ruff: noqa: F811

# The namespace has no interface but its own loopback, with one address for the worker and one for the gateway.
# The gateway's `ssh -D` gets out through the control socket of another ssh, which stays outside.
ISOLATED = """#!/bin/sh
ssh="{ssh} -F none -i {key_file} -o UserKnownHostsFile={known_hosts} -p {port}"
case $1 in
    '')
        $ssh -M -S "$PWD/out" -f -N 127.0.0.1
        unshare --user --map-current-user --keep-caps --net sh {itself} inside
        $ssh -S "$PWD/out" -O exit 127.0.0.1 ;;
    inside)
        {ip} link set lo up && {ip} address add 192.0.2.1/32 dev lo && {ip} address add 192.0.2.2/32 dev lo &&
            exec setpriv --ambient-caps=-all --inh-caps=-all sh {itself} unprivileged ;;
    unprivileged)
        $ssh -o ProxyCommand="$ssh -S $PWD/out -W %h:%p %h" -D 192.0.2.1:1080 -f -N 127.0.0.1
        env -u SLURM_JOB_ID sh drone.sh ;;
esac
"""
JOB = """#!/bin/bash
tr a-z A-Z <in.txt >out.txt
if : </dev/tcp/127.0.0.2/{port}; then echo open; else echo closed; fi >route.txt
"""


@pytest.fixture
def far_lab(production_lab):
    """To a worker, 127.0.0.1 is itself. So this pool is known as 127.0.0.2, whose one port leads to its shared port."""
    lab, port = production_lab, production_lab.collector.partition(":")[2]
    ssh = [unpacked("usr/bin/ssh"), "-F", "none", "-i", lab.ssh["key_file"], "-p", str(lab.ssh["port"])]
    ssh += ["-o", f"UserKnownHostsFile={lab.ssh['known_hosts']}", "-N", "-L", f"127.0.0.2:{port}:{lab.collector}"]
    with subprocess.Popen([*ssh, f"{lab.user}@127.0.0.1"]) as forwarder:
        try:
            with (lab.dir / "condor.conf").open("a") as config:
                config.write("TCP_FORWARDING_HOST = 127.0.0.2\n")
            for step in (lab.stop, lab.start):
                for daemon in ("shared_port", "collector", "schedd", "negotiator"):
                    step(daemon)
            lab.collector = f"127.0.0.2:{port}"
            yield lab
        finally:
            forwarder.kill()


def test_a_worker_that_reaches_only_the_relay_gets_htcondor_joins_and_transfers_files(far_lab):
    lab, overlay = far_lab, Overlay(far_lab)
    (isolated := lab.work_dir / "isolated.sh").write_text(
        ISOLATED.format(ssh=unpacked("usr/bin/ssh"), ip=unpacked("**/bin/ip"), itself=isolated, **lab.ssh)
    )
    overlay.shim("sbatch", f'cat >drone.sh && real "$@" <{isolated}')
    packed, checksum = lab.work_dir / "condor.tar.gz", tarball(overlay)["sha256"]
    drone = overlay.config["drone"]
    del drone["condor_dir"]
    drone["condor_tarball"] = {"file": str(packed.rename(lab.dir / "condor.tar.gz")), "sha256": checksum}
    drone["relay"] = {"url": "socks5://192.0.2.1:1080", "library": str(programs.proxychains())}
    drone["condor_config"] = {"NETWORK_INTERFACE": "192.0.2.2"}
    overlay.site["limits"] = {"drones": 1}
    (lab.work_dir / "in.txt").write_text("there and back\n" * 100_000)
    (job := lab.work_dir / "job.sh").write_text(JOB.format(port=lab.collector.partition(":")[2]))
    job.chmod(0o755)
    cluster = lab.submit(f"executable = {job}\ntransfer_input_files = in.txt\nshould_transfer_files = yes\nqueue")
    try:
        overlay.start()
        overlay.finished(cluster)
        assert (lab.work_dir / "out.txt").read_text() == "THERE AND BACK\n" * 100_000
        assert (lab.work_dir / "route.txt").read_text() == "closed\n"
        overlay.says("ended, done")
        wait_for(lambda: not lab.run("condor_status", "-af", "Name"), "its ads to go")
    finally:
        overlay.kill()
        print(*(path.read_text() for path in lab.work_dir.glob(".overlay/*.log")))


def test_a_relay_that_cannot_be_used_is_named(overlay):
    relay = {"url": f"socks5://127.0.0.1:{overlay.lab.ssh['port']}"}
    causes = {"cannot read the relay's library": "/nowhere.so", "library does not suit": "/etc/passwd"}
    drones = {cause: Drone(overlay, relay=relay | {"library": library}) for cause, library in causes.items()}
    wait_for(lambda: not overlay.lab.run("squeue", "-h"), "both to give up")
    for cause, drone in drones.items():
        assert cause in drone.end()[1]


@pytest.fixture
def server(tmp_path):
    class Counting(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.requests += 1

    (folder := tmp_path / "served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Counting, directory=folder)) as server:
        server.requests, server.folder, server.url = 0, folder, f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


async def stage(node, given, work_dir="odd $(name) 'here'", **ssh):
    setup = node.setup({"drone": {"condor_tarball": given}, "work_dir": work_dir}, **ssh)
    stager = staging.Stager(setup.place("hpc", setup.config.sites["hpc"]))
    try:
        return (await stager.prepared(setup.designs["hpc/node"])).staged_at
    finally:
        await stager.close()


async def test_a_tarball_is_fetched_once_checked_and_uploaded_once_and_whole(node, server, monkeypatch):
    monkeypatch.setattr(staging, "PART_BYTES", 100_000)
    (server.folder / "condor.tar.gz").write_bytes(content := os.urandom(250_000))
    given = {
        "url": f"{server.url}/condor.tar.gz?key=hush",
        "sha256": hashlib.sha256(content).hexdigest(),
        "stage": True,
    }
    folder = node.host.home / "odd $(name) 'here'"
    for mistake, cause in [({"sha256": "0" * 64}, "has the checksum"), ({"url": f"{server.url}/no?key=hush"}, "404")]:
        with pytest.raises(Refused, match=cause) as refusal:
            await stage(node, given | mistake)
        assert "hush" not in str(refusal.value)
    shim = node.host.write("shims/cat", "#!/bin/sh\ntail -c +2\n", 0o755)
    with pytest.raises(Refused, match="did NOT match"):
        await stage(node, given)
    assert list(folder.iterdir()) == []
    shim.unlink()
    paths = await asyncio.gather(stage(node, given), stage(node, given, command_on_stdin=True))
    (staged,) = folder.iterdir()
    assert (paths, staged.read_bytes() == content) == ([str(staged)] * 2, True)
    inode = staged.stat().st_ino
    await stage(node, given)
    assert staged.stat().st_ino == inode
    staged.write_bytes(b"cut short")
    await stage(node, given)
    assert (staged.read_bytes() == content, server.requests) == (True, 3)


def test_a_tarball_that_cannot_be_staged_pauses_the_shape_with_its_cause(overlay, server):
    del overlay.config["drone"]["condor_dir"]
    overlay.config["drone"]["condor_tarball"] = {"url": f"{server.url}/gone", "sha256": "0" * 64, "stage": True}
    overlay.submit()
    overlay.start()
    overlay.says("paused until")
    assert "cannot stage HTCondor" in overlay.log
    assert overlay.slurm_jobs() == []


async def test_behind_a_relay_the_collector_goes_by_its_number(node):
    setup = node.setup({"drone": {"relay": {"url": "HTTP://Proxy:3128/"}}})
    design = replace(setup.designs["hpc/node"], collector="[::1]:9618, localhost:9618?sock=collector")
    design = await staging.Stager(setup.place("hpc", setup.config.sites["hpc"])).prepared(design)
    assert (design.collector, design.relay.url) == ("127.0.0.1:9618?sock=collector", "http://proxy:3128")


async def test_a_staged_drone_goes_to_the_collector_that_a_reload_has_named(node):
    given = {"file": node.write("condor.tar", "x"), "sha256": hashlib.sha256(b"x").hexdigest()}
    setup, done = node.setup({"drone": {"condor_tarball": given}}), asyncio.Event()
    stager, design = staging.Stager(setup.place("hpc", setup.config.sites["hpc"]), done.set), setup.designs["hpc/node"]
    try:
        assert stager.ready(design) is None
        await done.wait()
        assert stager.ready(replace(design, collector="new:9618")).collector == "new:9618"
    finally:
        await stager.close()


async def test_mistakes_in_the_keys_are_named(node):
    file, zeros = node.write("condor.tar", "x"), "0" * 64
    key = {"file": file, "identity": "drone@lab"}
    for drone, cause in [
        ({"condor_tarball": {"file": file, "sha256": zeros}}, r"condor_tarball\.file: .* has the checksum"),
        ({"condor_tarball": {"sha256": zeros}}, 'one of "url" and "file"'),
        ({"condor_tarball": {"file": file, "sha256": zeros, "stage": False}}, "always staged"),
        ({"relay": {"url": "socks5://me:hush@gateway:1080"}}, "not a relay"),
        ({"relay": {"url": "gateway:1080"}}, "not a relay"),
        ({"signing_key": key | {"identity": "drone"}}, "like drone@example.org"),
        ({"signing_key": key | {"file": node.write("empty", "")}}, "is no signing key"),
        ({"signing_key": key, "token_file": file}, "Keep one"),
    ]:
        with pytest.raises(ConfigError, match=cause) as refusal:
            node.setup({"drone": drone})
        assert "hush" not in str(refusal.value)
