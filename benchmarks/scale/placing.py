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
    dice = Random("placing")
    for size in BATCHES:
        pool = pools.pool(sites=5, drones=max(7, size // 10), headroom=0)
        pool = replace(pool, sites=tuple(replace(site, limits=Limits(), budget=None) for site in pool.sites))
        batches = [work.submissions(size, dice) for _ in range(1 + JOBS // size)]
        snapshots = [replace(pool, jobs=pools.waiting(pool, kinds, [None] * size, [1] * size)) for kinds in batches]
        placed = list[int]()
        times = [once(partial(_place, *pair, placed)) for pair in zip(snapshots, batches, strict=True)]
        del times[0], placed[0]  # the first may have had to train and to import
        wall_ms, cpu_ms = (1000 * sum(column) / sum(placed) for column in zip(*times, strict=True))
        note = f"CPU {cpu_ms:.3f} ms; {sum(placed):,} of {JOBS:,} placed"
        yield Figure(f"predict and place a job, {size:,} all-different at once", wall_ms, "ms", 0.16, note)


def _place(snapshot: Snapshot, kinds: list[Submission], placed: list[int]) -> None:
    estimates = work.trained_predictor().estimates(kinds, snapshot.now)
    jobs = tuple([replace(job, estimate=estimate) for job, estimate in zip(snapshot.jobs, estimates, strict=True)])
    placed.append(len(jobs) - len(decide(replace(snapshot, jobs=jobs)).waits))
