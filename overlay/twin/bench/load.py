"""Generated loads: batches of jobs from several owners, which arrive at random at a rate that follows a pattern.

Only `Random.random` and plain arithmetic are used: nothing else is the same in every Python and on every platform.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from random import Random
from typing import NamedTuple

from msgspec import Struct

from overlay.config.reader import suggest
from overlay.model.errors import BadInput
from overlay.twin.traces.trace import Trace, TraceJob
from overlay.twin.world import World

HOURS = 24
EPOCH = 1_654_473_600  # Monday, 6 June 2022, 00:00 UTC
SLICES = 48  # of equal length, in each of which the rate is constant


class Load(Struct, frozen=True):
    trace: Trace
    changes_s: tuple[float, ...]  # when the rate jumps


class Owner(NamedTuple):
    name: str
    share: float  # of the core-hours
    widths: tuple[int, ...]
    minutes: tuple[int, int]  # the range of a batch's typical run time; its jobs take 0.5 to 1.5 times that
    largest_batch: int
    declares: bool
    gpus: int = 0


OWNERS = (
    Owner("analysis", 0.15, (1,), (5, 45), 30, declares=False),
    Owner("simulation", 0.30, (1,), (60, 200), 12, declares=True),
    Owner("reconstruction", 0.30, (4, 8), (30, 120), 4, declares=True),
    Owner("genomics", 0.15, (2, 4), (15, 120), 6, declares=False),
    Owner("theory", 0.10, (8, 16), (45, 180), 1, declares=True),
)
DECLARED_HOURS = (1, 2, 3, 4, 5, 6, 8, 10)


def _walk(dice: Random) -> list[float]:
    levels = [1.0]
    for _ in range(7):
        step = (0.1 + 0.2 * dice.random()) * _pick(dice, (-1, 1))
        levels.append(levels[-1] + (step if 0.4 <= levels[-1] + step <= 1.6 else -step))
    return [level for level in levels for _ in range(SLICES // 8)]


def _sine(_: Random) -> list[float]:
    """By Bhaskara's formula, which is within 0.002 of the sine."""
    products = [n * (SLICES / 2 - n) / (SLICES / 2) ** 2 for n in range(SLICES // 2)]
    return [1 + sign * 0.5 * 16 * product / (5 - 4 * product) for sign in (1, -1) for product in products]


# The relative rate in each slice.
PATTERNS: dict[str, Callable[[Random], list[float]]] = {
    "constant": lambda _: [1.0] * SLICES,
    "burst": lambda _: ([1.0] * 12 + [3.0] * 3 + [1.0] * 9) * 2,
    "step": lambda _: [0.6] * 16 + [1.4] * 16 + [1.0] * 16,
    "sine": _sine,
    "random-walk": _walk,
}


def generate(world: World, pattern: str, load: float, seed: int, hours: float = HOURS) -> Load:
    """`load` is the mean share of the sites' core limits that the jobs would keep busy at speed 1."""
    if pattern not in PATTERNS:
        raise BadInput(f'Unknown pattern "{pattern}". {suggest(pattern, PATTERNS)}')
    # No two cells of the matrix share their dice, so that one unlucky draw is not counted fifty times.
    dice = Random(f"{world.setup.config.name} {pattern} {load:g} {seed}")
    rates, slice_s = PATTERNS[pattern](dice), hours * 3600 / SLICES
    offered = list(accumulate(rates, initial=0.0))
    jobs: list[TraceJob] = []
    for owner, cores in _owners(world):
        for batch in _batches(dice, owner, load * cores * hours * 3600):
            point = dice.random() * offered[-1]
            index = bisect_right(offered, point, hi=SLICES) - 1
            submit_s = float(int((index + (point - offered[index]) / rates[index]) * slice_s))
            for runtime_s in batch.runtimes_s:
                job = TraceJob(
                    id=str(len(jobs) + 1),
                    submit_s=submit_s,
                    runtime_s=runtime_s,
                    cores=batch.cores,
                    memory_mb=2048 * batch.cores,
                    gpus=owner.gpus,
                    declared_s=batch.declared_s,
                    owner=owner.name,
                )
                jobs.append(job)
    jobs.sort(key=lambda job: job.submit_s)
    jumps = () if pattern == "sine" else tuple(n * slice_s for n in range(1, SLICES) if rates[n] != rates[n - 1])
    return Load(Trace(EPOCH, jobs, format="generated"), jumps)


def _owners(world: World) -> list[tuple[Owner, float]]:
    """Each with the cores that it would keep busy at a load of 1. Sites with GPUs get their load from GPU jobs."""
    plain = accelerated = 0
    per_gpu: list[int] = []
    for name, site in world.sites.items():
        if (cores := site.config.limits.cores) is None:
            raise BadInput(f"A generated load is a share of the sites' cores. Give {name} a limits.cores")
        if widths := [max(1, shape.cores // shape.gpus) for shape in site.config.shapes.values() if shape.gpus]:
            accelerated, per_gpu = accelerated + cores, per_gpu + widths
        else:
            plain += cores
    owners = [(owner, owner.share * plain) for owner in OWNERS]
    if per_gpu:
        owners.append((Owner("learning", 1, (min(per_gpu),), (20, 120), 2, declares=True, gpus=1), accelerated))
    return owners


class _Batch(NamedTuple):
    cores: int
    declared_s: int | None
    runtimes_s: list[float]


def _batches(dice: Random, owner: Owner, core_seconds: float) -> Iterator[_Batch]:
    least, most = owner.minutes
    while core_seconds > 0:
        cores = _pick(dice, owner.widths)
        # A product of two draws, because most batches are short and a few are long.
        typical_s = 60 * (least + (most - least) * dice.random() * dice.random())
        guess_s = 1.5 * typical_s * (1 + dice.random())
        declared_s = next(3600 * hours for hours in DECLARED_HOURS if 3600 * hours >= guess_s)
        runtimes_s: list[float] = []
        for _ in range(1 + _pick(dice, range(owner.largest_batch))):
            if core_seconds > 0:
                runtimes_s.append(float(int(typical_s * (0.5 + dice.random()))))
                core_seconds -= cores * runtimes_s[-1]
        yield _Batch(cores, declared_s if owner.declares else None, runtimes_s)


def _pick(dice: Random, choices: Sequence[int]) -> int:
    return choices[int(dice.random() * len(choices))]
