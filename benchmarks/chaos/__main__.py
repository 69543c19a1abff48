"""Kill and freeze the daemon, the collector, the schedd, sshd and slurmctld of a lab, while jobs keep arriving."""

import json
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import click

from benchmarks.chaos.faults import Fault, Saboteur, resume_node, schedule
from benchmarks.chaos.records import keep_records, read_records
from overlay.lab.errors import LabError
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from tests.harness import Overlay

# The node is one drone short of the limit, so that drones also wait, and are cancelled.
LIMIT, NODE_CPUS = 24, 20
# A slurmctld that is killed just after a drone's end may list it as running until its walltime of an hour is up.
RECOVERY_S = 3600 + 300
# A schedd waits this long for a drone that died in its absence. The default is 40 minutes.
JOB_LEASE_S = 240


def submit_jobs(lab: Lab, seed: int, over: threading.Event) -> list[str]:
    """Returns the ids that condor_submit confirmed. The gaps are long enough for drones to leave."""
    dice, accepted = random.Random(f"{seed} jobs"), []
    while not over.is_set():
        count, cores = dice.randint(1, 20), dice.choice((1, 1, 2, 4))
        jobs = "".join(f"arguments = {dice.randint(2, 25)}\nqueue\n" for _ in range(count))
        while not over.is_set():
            try:
                cluster = lab.submit(f"executable = /bin/sleep\nrequest_cpus = {cores}\n{jobs}")
            except LabError:
                over.wait(3)
            else:
                accepted += [f"{cluster}.{proc}" for proc in range(count)]
                break
        over.wait(dice.uniform(10, 80))
    return accepted


def tend_node(lab: Lab, done: threading.Event) -> int:
    resumed = 0
    while not done.wait(20):
        resumed += resume_node(lab)
    return resumed


def inflict(overlay: Overlay, faults: list[Fault], length_s: float) -> None:
    saboteur, began, killed = Saboteur(overlay), time.monotonic(), False
    steps = [(f.begins_s, False, f) for f in faults] + [(f.ends_s, True, f) for f in faults]
    for at_s, is_end, fault in sorted(steps):
        time.sleep(max(0, began + at_s - time.monotonic()))
        if not killed and overlay.process.poll() is not None:
            raise LabError(f"the daemon ended by itself, with status {overlay.process.returncode}")
        if (fault.target, fault.kind) == ("daemon", "kill"):
            killed = not is_end
        if is_end:
            saboteur.end(fault)
        else:
            click.echo(f"{time.strftime('%X')} {fault.kind} {fault.target} for {fault.ends_s - at_s:.0f} s", err=True)
            saboteur.begin(fault)
    time.sleep(max(0, began + length_s - time.monotonic()))


def leftovers(overlay: Overlay) -> list[str]:
    try:
        jobs = overlay.lab.run("condor_q", "-allusers", "-af", "GlobalJobId").split()
        queue = overlay.lab.run("squeue", "--noheader", "--format=%j").split()
    except LabError as error:
        return [str(error)]
    found = {"HTCondor's queue": jobs, "Slurm's queue": queue}
    if not jobs and not queue:
        found["overlay's state"] = [drone["name"] for drone in overlay.drones()]
    return [f"{place} still holds {' '.join(names)}" for place, names in found.items() if names]


def run(overlay: Overlay, seed: int, length_s: float) -> list[str]:
    """Prints the figures, and returns what went wrong."""
    lab, faults = overlay.lab, list(schedule(seed, length_s))
    over, done = threading.Event(), threading.Event()
    keep_records(lab, NODE_CPUS)
    overlay.config["cycle"], overlay.config["drone"]["idle_exit"] = "2s", "8s"
    # Shorter than the longer faults, so that calls both time out and come back late.
    overlay.config["pool"]["timeout"] = "30s"
    overlay.site |= {"limits": {"cores": LIMIT}, "timeout": "15s"}
    overlay.start()
    with ThreadPoolExecutor(2) as people:
        submitting, tending = people.submit(submit_jobs, lab, seed, over), people.submit(tend_node, lab, done)
        try:
            inflict(overlay, faults, length_s)
            over.set()
            calm_at = time.monotonic()
            submitting.result()
            with suppress(LabError):
                wait_for(lambda: time.sleep(2) or not leftovers(overlay), "the queues to empty", RECOVERY_S)
        finally:
            over.set()
            done.set()
    recovery_s, problems = time.monotonic() - calm_at, leftovers(overlay)
    records = read_records(lab)
    figures = {
        "faults": Counter(f"{fault.kind} {fault.target}" for fault in faults),
        "share_of_time_with_a_fault": round(
            sum(any(f.begins_s <= at < f.ends_s for f in faults) for at in range(int(length_s))) / length_s, 2
        ),
        "jobs_accepted": len(submitting.result()),
        "jobs_completed": sum(job.succeeded for job in records.jobs),
        "jobs_started_twice": sum(job.starts > 1 for job in records.jobs),
        "drones_submitted": len(records.submissions),
        "drones_by_end": Counter(job.state for job in records.drones),
        "drones_forgotten_by_slurm": len(records.forgotten),
        "node_resumed": tending.result(),
        "jobs_blamed_for_an_idle_drone": overlay.log.count("the negotiator gave it none"),
        "most_cores": records.most_cores,
        "limit": LIMIT,
        "empty_after_s": None if problems else round(recovery_s),
    }
    click.echo(json.dumps(figures, indent=2))
    if overlay.process.poll() is not None:
        problems.append(f"the daemon ended by itself, with status {overlay.process.returncode}")
    if "Traceback" in overlay.log:
        problems.append("the daemon logged a traceback")
    return [*problems, *records.violations(submitting.result(), LIMIT)]


@click.command(help=__doc__)
@click.option("--minutes", type=click.FloatRange(min=0.1), default=30, show_default=True, help="How long faults go on.")
@click.option("--seed", default=1, show_default=True, help="Fixes the faults and the jobs, but not the lab's timing.")
def main(minutes: float, seed: int) -> None:
    with Lab(extra_condor_config=f"JOB_DEFAULT_LEASE_DURATION = {JOB_LEASE_S}") as lab:
        overlay = Overlay(lab)
        try:
            problems = run(overlay, seed, 60 * minutes)
        except LabError as error:
            problems = [str(error)]
        finally:
            overlay.kill()
            logs = shutil.copytree(lab.log_dir, tempfile.mkdtemp(prefix="overlay-chaos-"), dirs_exist_ok=True)
            click.echo(f"The logs are in {logs}", err=True)
    if problems:
        sys.exit("\n".join(f"FAILED: {problem}" for problem in problems))


if __name__ == "__main__":
    main()
