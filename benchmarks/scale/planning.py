"""The default policy on large snapshots, with the guard."""

import tracemalloc
from collections.abc import Iterator
from functools import cache
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.scale import pools, work
from benchmarks.scale.figure import Figure
from benchmarks.scale.timing import Took, median_of
from overlay.model.snapshot import PolicySettings, Snapshot
from overlay.policy.decide import decide
from overlay.policy.overlay import provision
from overlay.policy.placement import Placement

MOST_GROWTH = 12


class Case(NamedTuple):
    jobs: int
    classes: int
    drones: int
    sites: int
    headroom: float = 0.1
    thrifty: bool = False


LARGE, DIFFERENT = Case(100_000, 1000, 10_000, 50), Case(5000, 5000, 5000, 5)


def large() -> Iterator[Figure]:
    what = "plan 100,000 jobs in 1,000 classes, 10,000 drones, 50 sites"
    yield _planned(what, LARGE)
    yield _planned("  every site full", LARGE._replace(headroom=0))
    yield _planned("  waiting priced", LARGE._replace(thrifty=True))
    yield _planned("  every site full, waiting priced", LARGE._replace(headroom=0, thrifty=True))


def different() -> Iterator[Figure]:
    yield _planned("plan 5,000 all-different jobs on 5,000 drones, 5 sites", DIFFERENT)
    yield _planned("  waiting priced", DIFFERENT._replace(thrifty=True))
    yield _planned("  50 sites", DIFFERENT._replace(sites=50))._replace(target=None)


def growth() -> Iterator[Figure]:
    for name, case in ("100,000 jobs", LARGE), ("5,000 all-different", DIFFERENT):
        fewer_jobs = case._replace(jobs=case.jobs // 10, classes=case.classes // 10)
        for grown, small in (
            ("jobs", fewer_jobs),
            ("drones", case._replace(drones=case.drones // 10)),
            ("jobs and drones", fewer_jobs._replace(drones=case.drones // 10)),
        ):
            before, after = _took(small), _took(case)
            note = f"CPU {after.cpu_s / before.cpu_s:.1f} x; {before.wall_s:.2f} to {after.wall_s:.2f} s"
            target = None if small.jobs < case.jobs and small.drones < case.drones else MOST_GROWTH  # it is for either
            yield Figure(f"ten times the {grown}, to {name}: time", after.wall_s / before.wall_s, "x", target, note)
            least, most = _peak_mb(small), _peak_mb(case)
            yield Figure("  memory", most / least, "x", target, f"{least:.1f} to {most:.1f} MB")


def snapshot_of(case: Case) -> Snapshot:
    pool = pools.pool(sites=case.sites, drones=case.drones, headroom=case.headroom)
    kinds = work.submissions(case.classes, Random("kinds"))
    estimates = work.trained_predictor().estimates(kinds, pool.now)
    jobs = pools.waiting(pool, kinds, estimates, work.counts(case.jobs, case.classes))
    # As a configuration would set it: unless an admin prices waiting, it costs twice the dearest shape.
    dearest = max(shape.price for site in pool.sites for shape in site.shapes)
    policy = PolicySettings(wait_price=0.02 if case.thrifty else 2 * dearest, thrifty=case.thrifty, carbon_price=0.3)
    return replace(pool, jobs=jobs, policy=policy)


def _planned(what: str, case: Case) -> Figure:
    took, snapshot = _took(case), snapshot_of(case)
    provision(placement := Placement(snapshot))
    laid = sum(count for places in placement.placed.values() for _, count in places)
    provided = case.jobs - sum(placement.waiting.values())
    done = f"{laid:,} jobs laid on drones, {len(placement.launches):,} launches, {provided:,} jobs provided for"
    return Figure(what, took.wall_s, "s", 1, f"CPU {took.cpu_s:.2f} s; {done}")


@cache
def _took(case: Case) -> Took:
    snapshot = snapshot_of(case)
    return median_of(lambda: decide(snapshot))


@cache
def _peak_mb(case: Case) -> float:
    """That a plan takes beyond its snapshot."""
    snapshot = snapshot_of(case)
    tracemalloc.start()
    decide(snapshot)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6
