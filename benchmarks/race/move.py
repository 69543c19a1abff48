"""Moves a site from a running TARDIS to overlay, by the steps in docs/tardis.md."""

import fcntl
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import yaml

from benchmarks.race import tools
from benchmarks.race.records import finished_jobs, started_drones
from overlay.lab.errors import LabError
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for

JOBS, CORES = 32, 12
AS_SHIPPED = tools.Tuning(
    ["!LinearController {rate: 1}", f"!Limiter {{minimum: {CORES}, maximum: {CORES}}}"],
    pool_interval_s=None,
    idle_exit=False,
)
OLD_SLOTS = ("-constraint", "PartitionableSlot && TardisDroneUuid =!= undefined && OverlayDrone =?= undefined")
PILOTS = ("--me", "--name=pilot.sh")


def move(cobald: Path, keep_pilot: bool, say: Callable[[str], object]) -> None:
    with Lab() as lab, (lab.dir / "gate").open("w") as gate:
        # The jobs run until this lock is let go, so they are sure to be running through every step.
        fcntl.flock(gate, fcntl.LOCK_EX)
        cluster = lab.submit(f"executable = /usr/bin/flock\narguments = --shared {gate.name} /bin/true\nqueue {JOBS}")
        (folder := lab.dir / "move").mkdir()
        with tools.tardis(lab, cobald, pipeline := tools.write_tardis(lab, folder, (4,), AS_SHIPPED)):
            wait_for(lambda: _running(lab) == CORES, "TARDIS to fill its limit", 180)
            say(f"TARDIS runs {CORES} jobs, and {JOBS - CORES} wait")
            config = _import(lab, pipeline, keep_pilot)
            say(_overlay("check", "-c", config, "--connect"))
        lab.run("scancel", *PILOTS, "--state=PENDING")
        for slot in lab.run("condor_status", *OLD_SLOTS, "-af", "Name").split():
            lab.run("condor_drain", "-graceful", "-exit-on-completion", slot)
        say(f"TARDIS is stopped, its drones drain, and {_running(lab)} jobs run")
        with tools.overlay(config):
            wait_for(lambda: _running(lab) == 2 * CORES, "overlay to fill its limit", 180)
            say(f"Overlay runs {CORES} more")
            fcntl.flock(gate, fcntl.LOCK_UN)
            wait_for(lambda: len(finished_jobs(lab, cluster)) == JOBS, "the jobs to finish", 180)
            wait_for(lambda: not lab.run("squeue", "--noheader"), "the drones of both to go", 180)
        jobs, drones = finished_jobs(lab, cluster), started_drones(lab)
    old = sum(any(drone.ran(job) for drone in drones if drone.name == "pilot.sh") for job in jobs)
    restarts = sum(job.starts - 1 for job in jobs)
    peak = max(sum(other.cores for other in drones if other.began <= drone.began < other.ended) for drone in drones)
    say(f"{len(jobs)} jobs are done, {old} of them on TARDIS's drones, with {restarts} restarts")
    say(f"Slurm's queue is empty. It lent {peak} cores at most, where each tool's limit was {CORES}")
    if restarts or old != CORES:
        raise LabError("the move must restart no job, and a drained drone must take no new one")


def _import(lab: Lab, pipeline: Path, keep_pilot: bool) -> Path:
    config, ours = yaml.safe_load(_overlay("import", "tardis", pipeline)), lab.config()
    config["pool"]["token_file"] = ours["pool"]["token_file"]
    config |= {key: ours[key] for key in ("state", "cycle")}
    if keep_pilot:
        (lab.work_dir / "pilot.sh").chmod(0o755)
        config["drone"] = {"idle_exit": ours["drone"]["idle_exit"]}
    else:
        config["drone"] = ours["drone"]
        del config["sites"]["hpc"]["shapes"]["cores4"]["drone"]
    (file := pipeline.with_name("overlay.yaml")).write_text(yaml.safe_dump(config))
    return file


def _overlay(*arguments: str | Path) -> str:
    return subprocess.check_output([sys.executable, "-m", "overlay", *arguments], text=True).rstrip()


def _running(lab: Lab) -> int:
    return lab.run("condor_q", "-af", "JobStatus").split().count("2")
