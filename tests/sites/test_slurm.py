"""The back end against the real sshd and Slurm. Where a site must misbehave, a script stands before its command."""

import asyncio
import re

import asyncssh
import pytest
from msgspec.structs import replace

from overlay.lab.waiting import wait_for
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.setup import load_setup
from overlay.sites.backend import DroneSpec, Refused, SiteError, Unsure
from overlay.sites.registry import open_backend

NAME = "lab.hpc.node.{:010x}".format


@pytest.fixture
async def slurm(overlay):
    """Opens the back end as configured at the time of the call."""
    opened = []

    def open_it():
        setup = load_setup(overlay.save())
        opened.append(backend := open_backend(setup.place("hpc", setup.config.sites["hpc"])))
        backend.start = lambda n=0, body="sleep 300", name=NAME: backend.launch(
            DroneSpec(name=name(n), design=setup.designs["hpc/node"], script=f"#!/bin/sh\n{body}\n")
        )
        return backend

    yield open_it
    for backend in opened:
        await backend.close()


def wait_until_slurm_says(overlay, job, state):
    wait_for(lambda: overlay.lab.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").strip() == state, state, 120)


async def test_a_drone_is_launched_listed_cancelled_and_its_log_collected(overlay, slurm):
    backend = slurm()
    job = await backend.start(body="echo hello; touch started; sleep 300")
    await backend.start(name="lab-2.hpc.node.{:010x}".format)
    wait_for((overlay.lab.work_dir / ".overlay/started").exists, "the script to run")
    ((name, row),) = (await backend.survey([])).items()
    assert (name, row.remote_id, row.phase, row.cores) == (NAME(0), job, Phase.RUNNING, 4)
    assert overlay.lab.run("squeue", "-h", "-j", job, "-o", "%l %m %P").split() == ["1:00:00", "8G", "batch"]
    await backend.cancel([job], only_pending=False)
    wait_until_slurm_says(overlay, job, "CANCELLED")
    assert (await backend.survey([job]))[name].outcome is Outcome.CANCELLED
    assert (await backend.collect_logs([name, NAME(9)]))[name].startswith("hello\n")
    assert await backend.collect_logs([name]) == {name: ""}


async def test_cancelling_a_pending_drone_spares_one_that_has_started(overlay, slurm):
    running = await slurm().start(0)
    overlay.shape["options"] = {"partition": "closed"}
    pending = await (backend := slurm()).start(1)
    wait_until_slurm_says(overlay, running, "RUNNING")
    await backend.cancel([running, pending, "999"], only_pending=True)
    rows = await backend.survey([])
    assert (rows[NAME(0)].phase, rows[NAME(1)].outcome) == (Phase.RUNNING, Outcome.CANCELLED)


async def test_a_lost_reply_after_a_full_queue_is_no_refusal(overlay, slurm):
    said = "sbatch: error: job queue is full\\nsbatch: error: Socket timed out on send/recv operation"
    overlay.shim("sbatch", f'real "$@" >/dev/null; printf "{said}" >&2; exit 1')
    with pytest.raises(Unsure):
        await slurm().start()


async def test_the_walltime_is_a_normal_end(overlay, slurm):
    job = await (backend := slurm()).start()
    wait_until_slurm_says(overlay, job, "RUNNING")
    overlay.lab.run("scontrol", "update", f"job={job}", "EndTime=now+10", admin=True)
    wait_until_slurm_says(overlay, job, "TIMEOUT")
    row = (await backend.survey([job]))[NAME(0)]
    assert (row.phase, row.outcome) == (Phase.ENDED, Outcome.WALLTIME)


async def test_the_least_walltime_and_the_sites_own_time_min_work_together(overlay, slurm):
    backend, design = slurm(), load_setup(overlay.save()).designs["hpc/node"]
    for options, walltime_s, least_s, expected in [
        ({}, 1800, None, ("00:30:00", "N/A")),
        ({}, 1800, 601, ("00:30:00", "00:11:00")),
        ({"time-min": "20"}, 3600, None, ("01:00:00", "00:20:00")),
        ({"time-min": "0:20:00"}, 3600, 600, ("01:00:00", "00:20:00")),
        ({"time-mi": "0-0:20"}, 3600, 1800, ("01:00:00", "00:30:00")),
        ({"time-min": "20:00"}, 600, 300, ("00:10:00", "N/A")),
        ({"time-min": "false"}, 3600, 600, ("01:00:00", "N/A")),
    ]:
        own = replace(design, options=options | {"partition": "closed"}).lasting(walltime_s, least_s)
        job = await backend.launch(DroneSpec(name=NAME(0), design=own, script="#!/bin/sh\n"))
        assert re.findall(r"TimeLimit=(\S+) TimeMin=(\S+)", overlay.lab.run("scontrol", "show", "job", job)) == [
            expected
        ]


async def test_energy_is_the_drones_share_of_its_node_from_one_call_to_each_cluster(overlay, slurm):
    backend, ids = slurm(), {NAME(0): "1", NAME(1): "2", NAME(2): "3", NAME(3): "1;far"}
    # The real sacct reads its options before it finds that the lab keeps no accounts.
    with pytest.raises(SiteError, match="accounting storage is disabled"):
        await backend.measure_energy(ids)
    calls = overlay.lab.work_dir / "calls"
    here = [f"1|{NAME(0)}|COMPLETED|4|node1|6400", f"2|{NAME(1)}|TIMEOUT|64|node1|500", f"3|{NAME(2)}|FAILED|4|gone|9"]
    far = f"1|{NAME(3)}|COMPLETED|4|node1|800"
    rows = f"""if [ "$1" = --clusters=far ]; then echo '{far}'; else printf '%s\\n' '{"' '".join(here)}'; fi"""
    overlay.shim("sacct", f'echo "$*" >>{calls}; {rows}')
    overlay.shim("sinfo", """if [ "$1" = --clusters=far ]; then echo 'node|node1|8'; else real "$@"; fi""")
    assert await backend.measure_energy(ids) == {NAME(0): 400, NAME(1): 500, NAME(3): 400}
    assert re.findall("--jobs=(.*)", calls.read_text()) == ["1,2,3", "1"]
    overlay.shim("sacct", f"echo '1|{NAME(0)}|COMPLETED|8|node[1-2]|6400'")
    overlay.shim("sinfo", "echo 'node|node1|16'; echo 'node|node2|48'")
    assert await backend.measure_energy({NAME(0): "1"}) == {NAME(0): 800}


async def test_a_purged_job_is_told_from_an_outage(overlay, slurm):
    backend = slurm()
    assert await backend.survey(["12345"]) == {}
    overlay.lab.stop("slurmctld")
    with pytest.raises(SiteError, match="slurm controller"):
        await backend.survey(["12345"])


async def test_site_messages_and_profile_settings_hide_no_drone(overlay, slurm):
    job = await (backend := slurm()).start()
    noise = 'echo "Maintenance | on | Friday"; printf "no newline"; real "$@"; printf "\\377 1 2 3"; echo oops >&2'
    overlay.shim("squeue", noise)
    overlay.shim("env", 'SQUEUE_PARTITION=closed SQUEUE_NAMES=other exec /usr/bin/env "$@"')
    assert [row.remote_id for row in (await backend.survey([])).values()] == [job]


async def test_every_state_is_read_and_an_unheard_of_one_ends_nothing(overlay, slurm):
    ends = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
    states = dict.fromkeys(ends.split(), Phase.ENDED)
    states |= {
        "COMPLETING": Phase.LEAVING,
        "REQUEUE_HOLD": Phase.PENDING,
        "SUSPENDED": Phase.RUNNING,
        "NEW": Phase.UNKNOWN,
    }
    overlay.shim("squeue", "\n".join(f"echo 'drone|{n}|{s}|1-02:03:04|4|{NAME(n)}|None'" for n, s in enumerate(states)))
    rows = (await slurm().survey([])).values()
    assert [(row.phase, row.elapsed_s) for row in rows] == [(phase, 93784) for phase in states.values()]


async def test_only_a_job_id_is_taken_for_one(overlay, slurm):
    backend = slurm()
    overlay.shim("sbatch", 'echo "Welcome to cluster 42"; echo 99999 >&2; real "$@"')
    assert await backend.start() == (await backend.survey([]))[NAME(0)].remote_id
    overlay.shim("sbatch", "echo bigcluster")
    with pytest.raises(Unsure, match="no job id"):
        await backend.start(1)


async def test_a_refusal_is_told_from_a_lost_reply(overlay, slurm):
    lost = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    shim = overlay.shim("sbatch", f'real "$@" >/dev/null; echo "{lost}" >&2; exit 1')
    with pytest.raises(Unsure):
        await slurm().start()
    shim.unlink()
    for options, cause in [({"partition": "none"}, "[Ii]nvalid partition"), ({"colour": "red"}, "unrecognized option")]:
        overlay.shape["options"] = options
        with pytest.raises(Refused, match=cause):
            await slurm().start(1)
    assert list(await slurm().survey([])) == [NAME(0)]


async def test_a_drone_on_a_second_cluster_is_asked_for_there(overlay, slurm):
    overlay.shim("sbatch", 'echo "$(real "$@");far"')
    calls = overlay.lab.work_dir / "calls"
    for command in ("squeue", "scontrol", "scancel"):
        overlay.shim(command, f'[ "$1" = --clusters=far ] || exit 0; shift; echo {command} >>{calls}; real "$@"')
    overlay.shape["options"] = {"partition": "closed"}
    job = await (backend := slurm()).start()
    assert re.fullmatch("[0-9]+;far", job)
    assert (await backend.survey([job]))[NAME(0)].remote_id == job
    await backend.cancel([job], only_pending=True)
    assert (calls.read_text().split(), overlay.slurm_jobs("CANCELLED")) == (
        ["squeue", "scontrol", "scancel"],
        [NAME(0)],
    )


@pytest.mark.parametrize("over_ssh", [True, False])
async def test_options_and_folders_stay_text(overlay, slurm, monkeypatch, over_ssh):
    nasty = f"a b'c\"d $(touch {overlay.lab.work_dir}/owned) `id`; * é"
    overlay.shape["options"] = {"comment": nasty, "partition": "closed", "exclusive": False}
    overlay.site["work_dir"] = str(overlay.lab.work_dir / "odd $(name) 'here'")
    if not over_ssh:
        del overlay.site["ssh"]
        overlay.site["command_dir"] = str(overlay.lab.bin_dir)
        monkeypatch.setenv("SLURM_CONF", overlay.lab.env["SLURM_CONF"])
    job = await (backend := slurm()).start()
    assert overlay.lab.run("squeue", "-h", "-j", job, "-o", "%k\n%Z").splitlines() == [nasty, overlay.site["work_dir"]]
    assert list(await backend.survey([])) == [NAME(0)]
    assert not (overlay.lab.work_dir / "owned").exists()


async def test_a_dropped_connection_is_an_unknown_outcome_and_is_made_again(overlay, slurm):
    reached = overlay.lab.work_dir / "reached"
    overlay.shim("sbatch", f'real "$@"; touch {reached}; sleep 300')
    launch = asyncio.create_task((backend := slurm()).start())
    await asyncio.to_thread(wait_for, reached.exists, "sbatch to be reached")
    overlay.lab.stop("sshd")
    with pytest.raises(Unsure):
        await launch
    with pytest.raises(Refused):
        await backend.start(1)
    overlay.lab.start("sshd")
    assert list(await backend.survey([])) == [NAME(0)]


async def test_a_command_that_hangs_is_given_up(overlay, slurm):
    overlay.site["timeout"] = "15s"
    overlay.shim("sbatch", "sleep 300")
    with pytest.raises(Unsure, match="no answer in 15s"):
        await slurm().start()


async def test_many_commands_share_one_connection_within_the_channel_limit(overlay, slurm):
    backend = slurm()
    overlay.shim("squeue", 'sleep 0.2; real "$@"')
    for logins in (1, 2):
        assert await asyncio.gather(*(backend.survey([]) for _ in range(25))) == [{}] * 25
        assert overlay.lab.ssh_log.read_text().count("Accepted publickey") == logins
        await asyncio.to_thread(overlay.lab.stop, "sshd")
        await asyncio.to_thread(overlay.lab.start, "sshd")


async def test_a_jump_host_is_used(overlay, slurm):
    overlay.site["ssh"]["jump"] = {"host": "127.0.0.1", "port": overlay.site["ssh"]["port"]}
    assert await slurm().survey([]) == {}
    assert overlay.lab.ssh_log.read_text().count("Accepted publickey") == 2


@pytest.mark.parametrize("hop", ["login node", "jump host"])
async def test_an_unknown_or_changed_host_key_is_refused(overlay, slurm, tmp_path, hop):
    ssh = overlay.site["ssh"]
    if hop == "jump host":
        ssh = ssh.setdefault("jump", {"host": "127.0.0.1", "port": ssh["port"]})
    other_key = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    for content in ("", f"[127.0.0.1]:{ssh['port']} {other_key}"):
        (tmp_path / "known").write_text(content)
        ssh["known_hosts"] = str(tmp_path / "known")
        with pytest.raises(Refused, match="host key"):
            await slurm().survey([])
    assert "Accepted" not in overlay.lab.ssh_log.read_text()
