import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import asyncssh
import psutil
import pytest

from overlay.lab.errors import LabError
from overlay.lab.lab import Lab
from overlay.lab.supervisor import Supervisor
from overlay.lab.waiting import wait_for

JOB = "executable = /bin/true\nqueue"
USER = """
import signal, time
from overlay.lab.lab import Lab

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has it ignored by what it runs in the background
with Lab(lambda text: print(text, flush=True)) as lab:
    lab.run("sbatch", "--wrap", "setsid sleep 1000 & touch started; kill -STOP $PPID $$")
    print("ready", flush=True)
    time.sleep(1000)
"""


def connect(lab: Lab, **options):
    ssh = lab.ssh
    keys = {"client_keys": [ssh["key_file"]], "known_hosts": ssh["known_hosts"], "agent_path": None, "config": None}
    return asyncssh.connect(ssh["host"], ssh["port"], username=ssh["user"], **keys, **options)


def processes_in(folder: Path) -> list[psutil.Process]:
    return [p for p in psutil.process_iter(["cwd"]) if Path(p.info["cwd"] or "/").is_relative_to(folder)]


async def test_a_job_sent_through_a_jump_host_runs_unprivileged_at_home(lab):
    async with connect(lab) as jump, connect(lab, tunnel=jump) as login:
        await login.run("sbatch --wait -o out -c 64 --mem 256000 --wrap 'id -un; echo $HOME'", check=True)
    assert (lab.work_dir / "out").read_text().split() == [lab.user, str(lab.work_dir)]
    assert lab.user != "root"


async def test_only_ssh_sessions_see_a_shim(lab):
    (lab.shim_dir / "sinfo").write_text("#!/bin/sh\necho shim\n")
    (lab.shim_dir / "sinfo").chmod(0o755)
    async with connect(lab) as login:
        assert (await login.run("sinfo")).stdout == "shim\n"
    assert lab.run("sinfo", "-h", "-o", "%P %a").splitlines() == ["batch* up", "closed down"]


async def test_stopping_sshd_cuts_its_sessions(lab):
    async with connect(lab) as login:
        lab.stop("sshd")
        await login.wait_closed()
    lab.start("sshd")
    async with connect(lab) as login:
        await login.run("true", check=True)


def test_nothing_listens_beyond_loopback(lab):
    family = psutil.Process(lab.pid("sshd")).parent().children(recursive=True)
    addresses = set()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            addresses |= {connection.laddr.ip for connection in process.net_connections()}
    assert addresses == {"127.0.0.1"}


def test_queues_outlive_their_daemons(lab):
    cluster = lab.submit(JOB)
    job = lab.run("sbatch", "--parsable", "-p", "closed", "--wrap", "true").strip()
    for name in "collector", "schedd", "negotiator", "slurmctld":
        old = psutil.Process(lab.pid(name))
        lab.stop(name)
        wait_for(lambda old=old: not old.is_running(), f"{name} to be gone")
        lab.start(name)
    assert lab.run("condor_q", "-af", "ClusterId").split() == [str(cluster)]
    assert lab.run("squeue", "-h", "-o", "%i %T").split() == [job, "PENDING"]


def test_each_schedd_has_its_own_queue_which_starts_empty(lab):
    name = lab.add_schedd("second")
    lab.submit(f"{JOB} 2", schedd="second")
    assert lab.run("condor_q", "-name", name, "-allusers", "-af", "ProcId").split() == ["0", "1"]
    assert lab.run("condor_q", "-allusers", "-af", "ProcId") == lab.run("condor_history", "-af", "ProcId") == ""


def test_a_failed_command_raises_with_its_message(lab):
    with pytest.raises(LabError, match="invalid partition"):
        lab.run("sbatch", "-p", "absent", "--wrap", "true")


def test_a_daemon_that_cannot_start_shows_its_log():
    with pytest.raises(LabError, match=r"(?s)negotiator ended.*NEGOTIATOR_INTERVAL"):
        Lab(extra_condor_config="NEGOTIATOR_INTERVAL = soon").__enter__()


@pytest.mark.parametrize("moment", ["starting", "running"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_nothing_is_left_after_a_signal(moment, number):
    with subprocess.Popen([sys.executable, "-c", USER], stdout=subprocess.PIPE, text=True, process_group=0) as user:
        try:
            folder = Path(next(line for line in user.stdout if line.startswith("Starting")).split()[-1])
            wait_for((folder / ("home/started" if moment == "running" else "slurm/munge.socket")).exists, moment)
            family = psutil.Process(user.pid).children(recursive=True)
            # Again and again, like an impatient user.
            wait_for(lambda: os.killpg(user.pid, number) or user.poll() is not None, "the lab's user to end")
        finally:
            user.kill()
    if number == signal.SIGKILL:
        wait_for(lambda: not folder.exists(), "the supervisor to clean up")
    assert not folder.exists()
    assert processes_in(folder) == []
    wait_for(lambda: not any(process.is_running() for process in family), "the last process to be reaped")


@pytest.mark.timeout(60)
def test_ctrl_c_just_before_the_supervisor_is_told_to_end_does_not_hang(monkeypatch):
    def interrupted(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    folder = (supervisor := Supervisor()).folder()
    monkeypatch.setattr(os, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        supervisor.close()
    assert not folder.exists()


def test_waiting_in_vain_names_what_was_awaited():
    with pytest.raises(LabError, match="Godot"):
        wait_for(lambda: None, "Godot", timeout_s=0)
