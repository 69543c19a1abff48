"""kill -9 and a restart lose no drone, double none, and harm no job."""

import random
import subprocess
import sys

import pytest

from overlay.lab.waiting import wait_for


def assert_all_is_well(overlay, cluster, jobs, drones):
    overlay.wait_for_starts(jobs)
    wait_for(lambda: len(overlay.drones("serving")) == drones, "the daemon to know its drones")
    listed = overlay.lab.run("squeue", "--noheader", "--states=all", "--format=%j=%A").split()
    assert sorted(listed) == sorted(f"{drone['name']}={drone['remote_id']}" for drone in overlay.drones())
    overlay.open_gate()
    overlay.finished(cluster, jobs)
    overlay.wait_until_empty()
    assert len(overlay.starts()) == jobs


@pytest.mark.parametrize("moment", ["before the reply", "before the job reaches Slurm"])
def test_a_crash_inside_sbatch(overlay, moment):
    reached, go = overlay.lab.work_dir / "reached", overlay.lab.work_dir / "go"
    pause = f"touch {reached}; until [ -e {go} ]; do sleep 0.1; done"
    submit = 'real "$@" script >/dev/null 2>&1'
    steps = [submit, pause] if moment == "before the reply" else [pause, submit]
    shim = overlay.shim("sbatch", "; ".join(["trap '' HUP PIPE", "cat >script", *steps]))
    cluster = overlay.submit_gated(count=4)
    overlay.start()
    wait_for(reached.exists, "sbatch to be called")
    overlay.kill()
    shim.unlink()
    (stored,) = overlay.drones()
    assert (stored["state"], stored["remote_id"]) == ("submitted", None)
    overlay.start()
    overlay.wait_for_surveys(4)
    go.touch()
    assert_all_is_well(overlay, cluster, jobs=4, drones=1)
    assert overlay.slurm_jobs() == [stored["name"]]


def test_a_submission_that_never_arrives_is_replaced_after_its_grace_period(overlay):
    overlay.site["timeout"] = "4s"
    overlay.shim("sbatch", 'rm "$0"; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1')
    cluster = overlay.submit_gated()
    overlay.start()
    overlay.says("ended, lost")
    assert_all_is_well(overlay, cluster, jobs=1, drones=1)


def test_sbatch_times_out_and_yet_the_drone_runs(overlay):
    overlay.shim("sbatch", 'real "$@" >/dev/null; echo "sbatch: error: Socket timed out on send/recv" >&2; exit 1')
    cluster = overlay.submit_gated(count=8)
    overlay.start()
    assert_all_is_well(overlay, cluster, jobs=8, drones=2)


def test_a_crash_after_any_step(overlay):
    overlay.site |= {"limits": {"cores": 12}, "timeout": "10s"}
    cluster = overlay.submit_gated(count=24)
    dice = random.Random(1)
    for _ in range(8):
        command = [sys.executable, "-m", "overlay", "run", "-c", overlay.save()]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            more = overlay.slurm_jobs("R") != [] and len(overlay.starts()) == 12
            for _ in range(1 if more else dice.randint(1, 5)):
                assert "Traceback" not in daemon.stderr.readline()
            daemon.kill()
        assert len(overlay.slurm_jobs()) <= 3
        if len(overlay.slurm_jobs()) == 3:
            break
    overlay.start()
    overlay.wait_for_starts(12)
    overlay.kill()
    overlay.open_gate()
    overlay.finished(cluster, 24)
    overlay.start()
    overlay.wait_until_empty()
    assert (len(overlay.slurm_jobs()), len(overlay.starts())) == (3, 24)


def test_drones_are_adopted_when_the_state_is_lost(overlay):
    cluster = overlay.submit_gated(count=8)
    overlay.start()
    overlay.wait_for_starts(8)
    overlay.stop()
    for file in overlay.lab.dir.glob("state.db*"):
        file.unlink()
    overlay.start()
    overlay.says("adopted")
    assert_all_is_well(overlay, cluster, jobs=8, drones=2)


def test_outages_of_the_collector_and_the_site_end_no_drone(overlay):
    cluster = overlay.submit_gated(count=4)
    overlay.start()
    overlay.wait_for_starts(4)
    overlay.says("serving")
    overlay.lab.stop("collector")
    overlay.says("Nothing is launched until the pool can be seen")
    overlay.lab.start("collector")
    overlay.says("the trouble with the pool is over")
    overlay.wait_for_surveys(3)
    overlay.lab.stop("sshd")
    wait_for(lambda: overlay.json("status")["sites"]["hpc"]["state"] == "unreachable", "the outage to show")
    overlay.lab.start("sshd")
    overlay.says("answers again")
    assert "told to go" not in overlay.log
    assert_all_is_well(overlay, cluster, jobs=4, drones=1)
