"""Predicting and planning for batches of new jobs, of which no two are alike."""

from collections.abc import Iterator
from functools import partial
from random import Random

from msgspec.structs import replace

from benchmarks.scale import pools, work
from benchmarks.scale.figure import Figure
from benchmarks.scale.timing import once
from overlay.model.history import Submission
from overlay.model.site import Limits
from overlay.model.snapshot import Snapshot
from overlay.policy.decide import decide

JOBS, BATCHES = 3000, (10, 100, 1000)


def placing() -> Iterator[Figure]:
    dice, placed = Random("placing"), list[int]()
    for size in BATCHES:
        pool = pools.pool(sites=5, drones=max(7, size // 10), headroom=0)
        pool = replace(pool, sites=tuple(replace(site, limits=Limits(), budget=None) for site in pool.sites))
        kinds = work.submissions(JOBS, dice)
        _place(pool, work.submissions(size, dice), placed)  # the first has to train and import
        placed.clear()
        times = [once(partial(_place, pool, kinds[n : n + size], placed)) for n in range(0, JOBS, size)]
        wall_ms, cpu_ms = (1000 * sum(column) / sum(placed) for column in zip(*times, strict=True))
        note = f"CPU {cpu_ms:.3f} ms; {sum(placed):,} of {JOBS:,} placed"
        yield Figure(f"predict and place a job, {size:,} all-different at once", wall_ms, "ms", 0.16, note)


def _place(pool: Snapshot, kinds: list[Submission], placed: list[int]) -> None:
    jobs = pools.waiting(pool, kinds, work.trained_predictor().estimates(kinds, pool.now), [1] * len(kinds))
    placed.append(len(jobs) - len(decide(replace(pool, jobs=jobs)).waits))
