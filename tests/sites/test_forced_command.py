"""Forced commands on the real sshd: site-configs/ssh/overlay-only, and wrappers as centres write them."""

import asyncio
import hashlib
import shlex
import shutil
from pathlib import Path

import asyncssh
import pytest
from msgspec.structs import replace

from overlay.config.reader import ConfigError
from overlay.lab.waiting import wait_for
from overlay.model.lifecycle import Phase
from overlay.setup import load_setup
from overlay.sites import staging
from overlay.sites.backend import DroneSpec, Refused, SiteError
from overlay.sites.registry import open_backend
from overlay.sites.ssh import FRAME
from tests.sites.login_node import node  # noqa: F401
from tests.sites.pbs_site import PbsSite

# ruff: noqa: F811

WRAPPER = Path(__file__).parents[2] / "site-configs/ssh/overlay-only"


def restrict(folder, *arguments):
    keys = folder / "ssh/authorized_keys"
    command = shlex.join([str(shutil.copy(WRAPPER, folder)), *arguments])
    keys.write_text(f'restrict,command="{command}" {keys.read_text()}')


@pytest.mark.parametrize("kind", ["slurm", "pbs"])
async def test_all_that_a_back_end_does_is_allowed(overlay, kind, tmp_path):
    lab, name = overlay.lab, "lab.hpc.node.{:010x}".format
    if kind == "pbs":
        overlay.config["sites"]["hpc"] = site = PbsSite(lab).site(work_dir="~/odd $(name)")
        restrict(lab.dir, "odd $(name)", site["command_dir"])
    else:
        overlay.shape["options"]["comment"] = "a b'c\"d $(id) é"
        restrict(lab.dir)
    (file := tmp_path / "condor.tar").write_bytes(b"HTCondor")
    tarball = {"file": str(file), "sha256": hashlib.sha256(b"HTCondor").hexdigest()}
    overlay.config["sites"]["hpc"]["drone"] = {"condor_tarball": tarball}
    setup = load_setup(overlay.save())
    place, design = setup.place("hpc", setup.config.sites["hpc"]), setup.designs["hpc/node"]
    backend, stager = open_backend(place), staging.Stager(place)
    try:
        assert Path((await stager.prepared(design)).staged_at).read_bytes() == b"HTCondor"
        await backend.rehearse(design)
        script = f"#!/bin/sh\necho hello; touch {lab.work_dir}/started; sleep 300\n"
        job = await backend.launch(DroneSpec(name=name(0), design=design, script=script))
        wait_for((lab.work_dir / "started").exists, "the script to run")
        await backend.cancel([job], only_pending=True)
        assert list(await backend.survey([job])) == [name(0)]
        await backend.cancel([job], only_pending=False)
        assert "hello" in (await backend.collect_logs([name(0)]))[name(0)]
        if kind == "slurm":
            assert not any((await backend.downtimes()).values())
            with pytest.raises(SiteError, match="accounting storage is disabled"):
                await backend.measure_energy({name(0): job})
    finally:
        await backend.close()
        await stager.close()


async def test_nothing_else_is_allowed(node):
    restrict(node.host.dir)
    shell, touch = node.shell(), ["touch", str(node.host.home / "owned")]
    for words in [
        touch,
        ["env", *touch],
        ["env", "PATH=/tmp", "squeue"],
        ["/tmp/squeue"],
        ["scontrol", "--oneliner", "update", "job=1"],
        ["sh"],
        ["sh", "-c", shlex.join(touch), ".overlay"],
        ["sh", "-c", FRAME, ".overlay", *touch],
        ["sh", "-c", staging.APPEND, ".ssh", "0"],
        ["sh", "-c", staging.APPEND, ".overlay", "/../../0"],
    ]:
        with pytest.raises(Refused, match=r"overlay-only: .* is not allowed"):
            await shell.run(words)
    ssh, framed = node.ssh, shlex.join(["sh", "-c", FRAME, "sh", "id"])
    login = {"username": node.user, "client_keys": [ssh["key_file"]], "known_hosts": ssh["known_hosts"], "config": None}
    async with asyncssh.connect(ssh["host"], node.port, **login) as connection:
        assert (await connection.run(framed)).exit_status == 0
        for tail in ("; {}", "\n{}", " $({})", " `{}`", ' "$({})"', " && {}"):
            assert (await connection.run(framed + tail.format(shlex.join(touch)))).exit_status == 126
        assert (await connection.run(input="")).exit_status == 126
    assert list(node.host.home.iterdir()) == []


BY_NAME = """case $SSH_ORIGINAL_COMMAND in *[\\;\\|\\&\\$\\'\\"]*) exit 1 ;; esac
set -f -- $SSH_ORIGINAL_COMMAND
case ${1##*/} in sbatch | squeue | scancel | scontrol | sinfo | sacct | qsub | qstat | qdel) exec "$@" ;; esac"""
BY_START = """case $SSH_ORIGINAL_COMMAND in
"sh -c 'mask="* | "sh -c 'cd && "* | "env -uSQUEUE_ACCOUNT "*" -uSBATCH_WAIT s"*) eval "$SSH_ORIGINAL_COMMAND"; exit ;;
esac"""


@pytest.mark.parametrize(
    ("kind", "commands", "rules"),
    [("slurm", "bare", BY_NAME), ("pbs", "bare", BY_NAME), ("slurm", "unmarked", BY_START)],
    ids=["slurm-bare", "pbs-bare", "slurm-unmarked"],
)
async def test_a_wrapper_that_allows_only_some_commands_needs_one_key(overlay, kind, commands, rules):
    lab, name = overlay.lab, "lab.hpc.node.{:010x}".format
    (wrapper := lab.dir / "wrapper").write_text(f"echo Welcome\n{rules}\necho Forbidden >&2; exit 1\n")
    keys = lab.dir / "ssh/authorized_keys"
    keys.write_text(f'restrict,command="sh {wrapper}" {keys.read_text()}')
    if kind == "pbs":
        overlay.config["sites"]["hpc"] = PbsSite(lab).site()

    def opened(**ssh):
        overlay.config["sites"]["hpc"]["ssh"] = dict(lab.ssh) | ssh
        setup = load_setup(overlay.save())
        return open_backend(setup.place("hpc", setup.config.sites["hpc"])), setup.designs["hpc/node"]

    (usual, _), (backend, design) = opened(), opened(commands=commands)
    try:
        with pytest.raises(Refused, match=r"ssh\.commands"):
            await usual.survey([])
        assert await backend.survey([]) == {}
        await backend.rehearse(design)
        script = f"#!/bin/sh\necho hello; touch {lab.work_dir}/started; sleep 300\n"
        running = await backend.launch(DroneSpec(name=name(0), design=design, script=script))
        wait_for((lab.work_dir / "started").exists, "the script to run")
        async with asyncio.timeout(60):
            while (await backend.survey([]))[name(0)].phase is Phase.PENDING:
                await asyncio.sleep(0.1)
        closed = replace(design, options={"queue" if kind == "pbs" else "partition": "closed"})
        pending = await backend.launch(DroneSpec(name=name(1), design=closed, script=script))
        rows = await backend.survey([])
        assert [(rows[name(n)].remote_id, rows[name(n)].phase) for n in (0, 1)] == [
            (running, Phase.RUNNING),
            (pending, Phase.PENDING),
        ]
        await backend.cancel([running, pending], only_pending=True)
        rows = await backend.survey([running, pending])
        assert (rows[name(0)].phase, rows[name(1)].phase) == (Phase.RUNNING, Phase.ENDED)
        assert "hello" in (lab.work_dir / f".overlay/{name(0)}.log").read_text()
        await backend.cancel([running], only_pending=False)
        assert bool(await backend.collect_logs([name(0)])) == (commands != "bare")
        if commands == "bare":
            wrapper.write_text("echo Closed today\n")
            with pytest.raises(SiteError):
                await backend.survey([running])
    finally:
        await usual.close()
        await backend.close()


async def test_what_needs_a_shell_is_refused_with_bare_commands(node):
    with pytest.raises(ConfigError, match="command_on_stdin"):
        node.setup(commands="Bare", command_on_stdin=True)
    tarball = {"file": node.write("condor.tar", "x"), "sha256": hashlib.sha256(b"x").hexdigest()}
    with pytest.raises(ConfigError, match="only through a shell"):
        node.setup({"drone": {"condor_tarball": tarball}}, commands="bare")
