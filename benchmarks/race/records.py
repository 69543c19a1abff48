"""A run's figures, from the records of Slurm and HTCondor alone."""

import re
from typing import NamedTuple

from msgspec import Struct

from overlay.lab.lab import Lab

# Three idle exits, so that both tools have let go of what the jobs needed.
TAIL_S = 30
# What slurmd tells the controller, and our own question.
NOT_THE_TOOLS = re.compile(r"MESSAGE_|REQUEST_(COMPLETE_|STEP_COMPLETE|STATS_INFO)")


class Ran(NamedTuple):
    """A finished job, with its last attempt."""

    submitted: int
    began: int
    ended: int
    cores: int
    starts: int
    startd: str


class Drone(NamedTuple):
    id: str
    name: str
    began: int
    ended: int  # its time limit, while it runs
    cores: int

    def core_s(self, since: int, until: int) -> int:
        return max(0, min(self.ended, until) - max(self.began, since)) * self.cores

    def ran(self, job: Ran) -> bool:
        return job.startd in (self.name, f"slurm-{self.id}")

    def serving_core_s(self, jobs: list[Ran]) -> int:
        own = list(filter(self.ran, jobs))
        return self.core_s(min(job.began for job in own), max(job.ended for job in own)) if own else 0


class Figures(Struct, frozen=True, kw_only=True):
    jobs: int
    restarts: int
    allocated: int  # core-seconds
    wasted: int
    empty: int  # of the waste, what lies before a drone's first job or after its last
    wasted_before: int  # between the tool's start and the first submission; in no other figure
    drones: int
    unused: int
    first_job_s: int
    makespan_s: int


def figures(jobs: list[Ran], drones: list[Drone], tool_started: int) -> Figures:
    first, last = min(job.submitted for job in jobs), max(job.ended for job in jobs)
    counted = [drone for drone in drones if drone.core_s(first, last + TAIL_S)]
    allocated = sum(drone.core_s(first, last + TAIL_S) for drone in counted)
    if stray := [job for job in jobs if not any(drone.ran(job) for drone in counted)]:
        raise ValueError(f"Slurm has no record of {stray[0].startd}, which ran a job")
    return Figures(
        jobs=len(jobs),
        restarts=sum(job.starts - 1 for job in jobs),
        allocated=allocated,
        wasted=allocated - sum((job.ended - job.began) * job.cores for job in jobs),
        empty=allocated - sum(drone.serving_core_s(jobs) for drone in counted),
        wasted_before=sum(drone.core_s(tool_started, first) for drone in drones),
        drones=len(counted),
        unused=sum(not any(map(drone.ran, jobs)) for drone in counted),
        first_job_s=min(job.began for job in jobs) - first,
        makespan_s=last - first,
    )


def finished_jobs(lab: Lab, first_cluster: int) -> list[Ran]:
    # The start of the program itself, so that the starter's work counts as waste.
    columns = "QDate JobCurrentStartExecutingDate CompletionDate RequestCpus NumJobStarts LastRemoteHost"
    chosen = f"ClusterId >= {first_cluster} && JobStatus == 4 && ExitCode == 0"
    rows = map(str.split, lab.run("condor_history", "-constraint", chosen, "-af", *columns.split()).splitlines())
    return [Ran(*map(int, numbers), slot.split("@")[1]) for *numbers, slot in rows]


def started_drones(lab: Lab) -> list[Drone]:
    listing = lab.run("env", "SLURM_TIME_FORMAT=%s", "squeue", "-h", "--states=all", "--format=%A|%j|%S|%e|%C|%N")
    rows = (line.split("|") for line in listing.splitlines())
    return [Drone(number, name, *map(int, numbers)) for number, name, *numbers, node in rows if node]


def slurm_requests(sdiag: str) -> int:
    """How many the controller has had from clients since it started."""
    by_type = sdiag.partition("by message type")[2].partition("by user")[0]
    counts = re.findall(r"(\w+) +\( *\d+\) count:(\d+)", by_type)
    return sum(int(count) for kind, count in counts if not NOT_THE_TOOLS.match(kind))
