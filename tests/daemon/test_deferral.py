"""The default policy under signals from a file, from `condor_submit` and `condor_submit_dag` to each job's start."""

import json
import time

from overlay.daemon.loop import FIRST_SURVEYS_S
from overlay.lab.waiting import wait_for

SHOWN = ("OverlayNotBefore", "OverlayWaitReason")


def write_signal(overlay, name, *steps):
    """Each step is a time and the value from then on. Returns the signal's configuration."""
    now, path = int(time.time()), overlay.lab.dir / f"{name}.csv"
    rows = [(now - 3600, steps[0][1]), *steps, (now + 3 * 86400, steps[-1][1])]
    path.with_suffix(".new").write_text(f"utc,{name}\n" + "".join(f"{at:.0f},{value}\n" for at, value in rows))
    path.with_suffix(".new").rename(path)
    return {"file": str(path), "column": name}


def dirty_until(overlay, clean_at):
    overlay.config["policy"] = {"prices": {"carbon": 5}}
    overlay.shape["watts"] = {"idle": 2, "busy": 30}
    overlay.site["carbon"] = write_signal(overlay, "carbon", (time.time() - 60, 900), (clean_at, 20))


def started_at(overlay, constraint):
    """By node or cluster, of the jobs that have ended."""
    rows = overlay.lab.run(
        "condor_history", "-constraint", constraint, "-af", "DAGNodeName ?: ClusterId", "JobCurrentStartDate"
    )
    return {name: int(at) for name, at in map(str.split, rows.splitlines())}


def test_the_critical_path_runs_at_once_and_the_slack_waits_for_clean_power(overlay):
    lab = overlay.lab
    dirty_until(overlay, time.time() + 3 * 3600)
    overlay.config["cycle"] = "4s"  # so that a stall does not end the drone's lease
    overlay.site["min_drones"] = 1
    overlay.start()
    wait_for(lambda: overlay.drones("serving"), "a free drone, onto which a node could slip")
    dirty_until(overlay, clean_at := int(time.time()) + 90)
    (lab.work_dir / "node.sub").write_text("executable = /bin/sleep\narguments = 1\n+MaxRuntime = 10\nqueue\n")
    (lab.work_dir / "inner.dag").write_text("JOB hushed_inner node.sub\n")
    (lab.work_dir / "hushed.dag").write_text(
        "SET_JOB_ATTR OverlayMaxDelay = 43200\nJOB hushed_slack node.sub\nJOB hushed_first node.sub\n"
        "JOB hushed_second node.sub\nSUBDAG EXTERNAL hushed_sub inner.dag\nPARENT hushed_first CHILD hushed_second\n"
    )
    lab.run("condor_submit_dag", "hushed.dag")

    def put_off():
        rows = lab.run("condor_q", "-constraint", "OverlayNotBefore > 0", "-af:t", "DAGNodeName", "ClusterId", *SHOWN)
        return {name: rest for name, *rest in (row.split("\t") for row in rows.splitlines())}

    wait_for(lambda: sum("cleaner power at hpc" in row[2] for row in put_off().values()) == 2, "the slack to wait")
    waiting = put_off()
    assert waiting.keys() == {"hushed_slack", "hushed_inner"}
    plain = overlay.submit()
    told = overlay.command("explain", waiting["hushed_inner"][0])
    assert all(words in told for words in ("put off until", "workflow allows a delay of 12h", "off the critical path"))
    assert overlay.json("status")["deferred"]["jobs"] == 2
    assert "Put off: 2 jobs" in overlay.command("status")
    seen = told + overlay.command("snapshot") + overlay.command("plan")

    wait_for(lambda: not lab.run("condor_q", "-af", "ClusterId"), "the workflow to end", 180)
    starts = started_at(overlay, "JobUniverse == 5")
    assert max(starts["hushed_first"], starts["hushed_second"], starts[str(plain)]) < clean_at
    assert min(starts["hushed_slack"], starts["hushed_inner"]) >= clean_at - 1
    assert overlay.read(plain, "OverlayWaitReason", "OverlayRoute.NotBefore ?: 0") == ["undefined", "0"]
    assert "hushed" not in seen + overlay.log
    assert "WARNING" not in overlay.log


def test_no_drone_waits_for_a_job_that_is_put_off_and_a_dead_daemon_does_not_hold_it(overlay):
    dirty_until(overlay, time.time() + 3 * 3600)
    overlay.config["jobs"] = {"max_delay": {"cms": "12h"}}
    patient = overlay.submit("accounting_group = cms.prod\n+MaxRuntime = 10")
    overlay.shim("squeue", f'sleep {FIRST_SURVEYS_S + 2}; real "$@"')  # the pool answers long before the site
    overlay.start()
    wait_for(lambda: "cleaner" in overlay.read(patient, *SHOWN)[1], "the job to be put off")
    overlay.shim("squeue", 'real "$@"')
    overlay.wait_for_surveys(4)
    assert overlay.every_drone() == []
    assert "group's default allows a delay of 12h" in overlay.command("explain", patient)

    # No cleaner hour comes within the first one's allowance, and the second one's is a mistake.
    overlay.lab.run("scontrol", "update", "partitionname=batch", "state=down", admin=True)
    hasty = overlay.submit_gated('+OverlayMaxDelay = "2m"\n+MaxRuntime = 10')
    odd = overlay.submit_gated("+OverlayMaxDelay = 43200000")
    wait_for(lambda: overlay.read(odd, "JobStatus") == ["1"] and overlay.slurm_jobs(), "a launch")
    assert "never put off, as its OverlayMaxDelay is more than 30 days" in overlay.command("explain", odd)
    overlay.lab.run("scontrol", "update", "partitionname=batch", "state=up", admin=True)
    overlay.wait_for_starts(2)
    assert overlay.read(hasty, "JobCurrentStartDate - QDate <= 120") == ["true"]
    assert overlay.read(patient, "JobStatus", "OverlayNotBefore > time() + 3600") == ["1", "true"]

    overlay.kill()
    overlay.finished(patient)
    assert "WARNING" not in overlay.log


def test_a_power_cap_bounds_launches_and_drains_drones_as_it_falls(overlay):
    overlay.shape["watts"] = {"idle": 5, "busy": 25}
    overlay.site["power"] = write_signal(overlay, "power", (time.time() - 60, 250)) | {"unit": "W"}
    cluster = overlay.submit_gated(count=16)
    overlay.start()
    overlay.wait_for_starts(8)
    overlay.wait_for_surveys(3)
    assert (len(overlay.slurm_jobs()), len(overlay.starts())) == (2, 8)
    assert "cap of 250 W" in overlay.command("explain", f"{cluster}.15")

    write_signal(overlay, "power", (time.time() - 60, 120))
    (draining,) = wait_for(lambda: overlay.drones("draining"), "a drain")
    assert "120 W" in draining["retiring"]
    wait_for(lambda: "true" in overlay.lab.run("condor_status", "-af", "OverlayDraining"), "the drone to hear of it")
    overlay.open_gate()
    slots = overlay.finished(cluster, 16)
    assert sum(draining["name"] in slot for slot in slots) == 4
    assert len(overlay.slurm_jobs()) == 2


def test_drones_are_started_ahead_of_a_wide_stage(overlay):
    lab, wide = overlay.lab, [f"wide{n}" for n in range(12)]
    overlay.config["drone"]["idle_exit"] = "30s"
    (lab.work_dir / "node.sub").write_text("executable = /bin/sleep\narguments = $(s)\n+MaxRuntime = $(s)\nqueue\n")
    nodes = "".join(
        f'JOB {name} node.sub\nVARS {name} s="{15 if name == "first" else 5}"\n' for name in ("first", *wide)
    )
    (lab.work_dir / "fan.dag").write_text(f"{nodes}PARENT first CHILD {' '.join(wide)}\n")
    overlay.shim("sbatch", 'real --begin=now+10 "$@"')  # a drone is launched as long ahead as its site takes
    overlay.start("--record", record := lab.dir / "snapshots.jsonl")
    lab.run("condor_submit_dag", "fan.dag")
    wait_for(lambda: len(started_at(overlay, "JobUniverse == 5")) == 13, "the workflow to end", 180)
    overlay.stop()
    stage, *_ = (stage for line in record.read_text().splitlines() for stage in json.loads(line).get("stages", ()))
    assert (stage["count"], stage["shapes"]) == (12, ["hpc/node"])
    queued_at = min(map(int, lab.run("condor_history", "-constraint", "MaxRuntime == 5", "-af", "QDate").split()))
    assert any(drone.job_class == stage["id"] and drone.requested_at < queued_at for drone in overlay.every_drone())
    assert "WARNING" not in overlay.log
