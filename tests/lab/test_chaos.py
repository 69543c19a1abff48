"""The chaos run's verdict can fail, and its faults are what they are called."""

from collections import Counter
from itertools import pairwise

import psutil

from benchmarks.chaos.faults import TARGETS, Fault, Saboteur, resume_node, schedule
from benchmarks.chaos.records import keep_records, read_records
from overlay.lab.waiting import wait_for


def test_a_seed_fixes_the_faults_and_every_target_gets_both_kinds_one_at_a_time():
    faults = list(schedule(1, 1800))
    assert faults == list(schedule(1, 1800)) != list(schedule(2, 1800))
    assert len(Counter((fault.target, fault.kind) for fault in faults)) == 2 * len(TARGETS)
    assert all(one.ends_s < other.begins_s for one, other in pairwise(faults) if one.target == other.target)


def test_twins_a_passed_limit_a_cancelled_drone_and_a_lost_job_are_found_in_real_records(overlay):
    lab, saboteur = overlay.lab, Saboteur(overlay)
    keep_records(lab, cpus=4)
    slurmctld = psutil.Process(lab.pid("slurmctld"))
    saboteur.begin(fault := Fault(0, 1, "slurmctld", "freeze"))
    wait_for(lambda: slurmctld.status() == psutil.STATUS_STOPPED, "it to freeze")
    saboteur.end(fault)
    saboteur.begin(fault := Fault(0, 1, "slurmctld", "kill"))
    saboteur.end(fault)
    assert not slurmctld.is_running()

    for name in "twin", "twin", "waiting":
        lab.run("sbatch", f"--job-name={name}", "--cpus-per-task=4", "--wrap=sleep 600")
    wait_for(lambda: lab.run("squeue", "--noheader", "--format=%M").split().count("0:00") == 2, "one to run a while")
    submitted = lab.run("date", "+%s")
    wait_for(lambda: lab.run("date", "+%s") != submitted, "the next second")
    lab.run("scancel", "--state=PENDING", "--me")
    lab.run("scancel", "--me")
    lab.run("condor_rm", str(removed := overlay.submit()))
    wait_for(lambda: len((found := read_records(lab)).drones) == 3 and found.jobs, "the records")
    assert list(read_records(lab).violations(["99.0"], limit=8)) == [
        f"jobs did not complete: {removed}.0 99.0",
        "drones were submitted twice: twin",
        "drones held 12 cores, with a limit of 8",
        "running drones were cancelled: twin",
    ]


def test_only_a_node_that_slurm_drained_over_a_forgotten_job_is_resumed(lab):
    for reason, state in ("a broken fan", "drain"), ("Duplicate jobid", "idle"):
        lab.run("scontrol", "update", "nodename=node1", "state=drain", f"reason={reason}", admin=True)
        assert resume_node(lab) is (state == "idle")
        assert lab.run("sinfo", "--noheader", "--partition=batch", "--format=%t").startswith(state)
