"""Runs of one workload on one lab, one tool at a time."""

import os
import shutil
import time
from itertools import groupby
from pathlib import Path

import msgspec

from benchmarks.race import tools
from benchmarks.race.records import TAIL_S, Figures, figures, finished_jobs, slurm_requests, started_drones
from benchmarks.race.workloads import description, workload
from overlay.lab.errors import LabError
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for

OVERLAY = "overlay"
LONGEST_S = 600


class Result(msgspec.Struct, frozen=True, kw_only=True):
    workload: str
    tool: str  # overlay, or a tuning of TARDIS
    seed: int
    figures: Figures
    ssh_commands: int
    slurm_requests: int
    load: float  # the machine's, over the run's last minutes


def heat(name: str, turns: list[tuple[str, int]], cobald: Path, out: Path) -> list[Result]:
    """Each turn is a tool and a seed. Its configuration, log and result are kept under `out`."""
    results = []
    with Lab() as lab:
        _keep_records(lab)
        for tool, seed in turns:
            (folder := lab.dir / f"{name}-{tool}-{seed}").mkdir()
            try:
                results.append(_run(lab, name, tool, seed, cobald, folder))
                (folder / "result.json").write_bytes(msgspec.json.encode(results[-1]))
            finally:
                kept = shutil.ignore_patterns("tokens", "state.db*", "__pycache__")
                shutil.copytree(folder, out / folder.name, ignore=kept, dirs_exist_ok=True)
            print(f"{folder.name}: {results[-1].figures}", flush=True)
            _clear(lab)
    return results


def _keep_records(lab: Lab) -> None:
    # Slurm would forget a drone five minutes after its end.
    lab.stop("slurmctld")
    with Path(lab.env["SLURM_CONF"]).open("a") as settings:
        settings.write("MinJobAge=86400\n")
    lab.start("slurmctld")
    # sshd runs this before each command.
    lab.run("sh", "-c", "mkdir -p .ssh && touch commands && echo 'echo >>commands' >.ssh/rc")


def _calls(lab: Lab) -> tuple[int, int]:
    return (lab.work_dir / "commands").stat().st_size, slurm_requests(lab.run("sdiag"))


def _run(lab: Lab, name: str, tool: str, seed: int, cobald: Path, folder: Path) -> Result:
    load = workload(name, seed)
    if tool == OVERLAY:
        daemon = tools.overlay(tools.write_overlay(lab, folder, load.shapes))
    else:
        daemon = tools.tardis(lab, cobald, tools.write_tardis(lab, folder, load.shapes, tools.TUNINGS[tool]))
    started, clusters = time.time(), []
    with daemon as process:
        time.sleep(load.quiet_s)
        before, first = _calls(lab), time.time()
        for at_s, batch in groupby(load.jobs, lambda job: job.at_s):
            time.sleep(max(0, first + at_s - time.time()))
            clusters.append(lab.submit(description(list(batch))))
        # Seldom, since the times come from the records and the machine has better things to do.
        while lab.run("condor_q", "-af", "ProcId") and process.poll() is None and time.time() < first + LONGEST_S:
            time.sleep(5)
        jobs = finished_jobs(lab, clusters[0])
        time.sleep(max(0, max((job.ended for job in jobs), default=0) + TAIL_S - time.time()))
        after, drones = _calls(lab), started_drones(lab)
    (folder / "records.json").write_bytes(msgspec.json.encode({"jobs": jobs, "drones": drones}))
    if len(jobs) != len(load.jobs):
        raise LabError(f"{folder.name}: only {len(jobs)} of {len(load.jobs)} jobs were done after {LONGEST_S} s")
    return Result(
        workload=name,
        tool=tool,
        seed=seed,
        figures=figures(jobs, drones, int(started)),
        ssh_commands=after[0] - before[0],
        slurm_requests=after[1] - before[1],
        load=round(os.getloadavg()[1], 1),
    )


def _clear(lab: Lab) -> None:
    """The next tool must find no drone, and no ad of one."""
    lab.run("scancel", "--me")
    wait_for(lambda: not lab.run("squeue", "--noheader"), "the last drones to end")
    query = 'MyType = "Query"\nTargetType = "Machine"\nRequirements = true\n'
    lab.run("condor_advertise", "INVALIDATE_STARTD_ADS", input=query)
    wait_for(lambda: not lab.run("condor_status", "-af", "Name"), "the pool to be empty")
