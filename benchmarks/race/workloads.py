"""The jobs of a run. They sleep, and declare no run time."""

import random
from typing import NamedTuple

NAMES = ("burst", "stream", "mix")


class Job(NamedTuple):
    at_s: int  # after the first submission
    cores: int
    seconds: int


class Workload(NamedTuple):
    quiet_s: int  # from the tool's start to the first submission
    shapes: tuple[int, ...]  # in cores
    jobs: list[Job]


def workload(name: str, seed: int) -> Workload:
    dice = random.Random(f"{name} {seed}")
    if name == "burst":
        shapes, arrivals = (4,), [(0, 1)] * 80
    elif name == "stream":
        shapes, arrivals = (4,), [(at_s, 1) for at_s in range(0, 90, 2)]
    else:
        widths = dice.sample([1, 2, 4, 8], counts=[16, 8, 6, 3], k=33)
        shapes, arrivals = (4, 8), [(number // 11 * 25, cores) for number, cores in enumerate(widths)]
    # TARDIS's drones come and go while the queue is empty, so a fixed wait would always meet the same phase.
    return Workload(dice.randint(25, 45), shapes, [Job(*arrival, dice.randint(20, 40)) for arrival in arrivals])


def description(jobs: list[Job]) -> str:
    rows = "".join(f"{job.cores} {job.seconds}\n" for job in jobs)
    return (
        "executable = /bin/sleep\narguments = $(seconds)\nrequest_cpus = $(cores)\nrequest_memory = 128\n"
        f"queue cores, seconds from (\n{rows})\n"
    )
