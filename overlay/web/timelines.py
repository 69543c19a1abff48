"""Drones with the jobs that they ran, for the dashboard's timelines."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from overlay.daemon.live import Cycle
from overlay.model.drone import Drone
from overlay.model.history import JobRun
from overlay.store.browse import Which, dropped_core_s, find_drones, runs_on
from overlay.store.store import Store
from overlay.web.reading import Reader
from overlay.web.route import Call, Refusal, Role, Routes
from overlay.web.tally import Result, result_of

# A drone with more jobs than this is drawn by its busy cores alone: in a list, and on its own page.
MOST_IN_A_LIST, MOST_ALONE = 100, 2000
STEPS = 120

routes = Routes()


class Stay(Struct, frozen=True):
    """A job's time on a drone."""

    job: str
    name: str | None
    owner: str
    cores: int
    started_at: float
    ended_at: float | None
    result: Result


class Timeline(Struct, frozen=True, kw_only=True):
    drone: Drone
    job_count: int
    jobs: list[Stay]  # the latest, if it has very many
    busy: list[float]  # mean cores in equal steps from its start to its end, if `jobs` are not all
    utilisation: float | None
    partial: bool  # some of its runs are no longer stored, and count in `utilisation` alone


class Timelines(Struct, frozen=True):
    at: float
    total: int
    items: list[Timeline]


class Biography(Struct, frozen=True):
    at: float
    timeline: Timeline
    events: list[tuple[float, str]]
    log: str | None


class TimelinesAsked(Struct):
    show: Which = "all"
    site: Annotated[str, Meta(max_length=100)] = ""
    search: Annotated[str, Meta(max_length=200, description="Words of its name, state, id or site's message.")] = ""
    offset: Annotated[int, Meta(ge=0, le=10**7)] = 0
    limit: Annotated[int, Meta(ge=1, le=100)] = 25


class BiographyAsked(Struct):
    name: Annotated[str, Meta(min_length=1, max_length=200)]


@routes.add("GET", "/api/v1/timelines", Role.ADMIN)
async def list_timelines(call: Call, asked: TimelinesAsked) -> Timelines:
    """Drones, live and ended, each with its jobs. The newest come first."""
    cycle, paused, now = call.cycle, _paused(call), time.time()

    def read(store: Store) -> Timelines:
        total, drones = find_drones(store, asked.show, asked.site, asked.search, asked.offset, asked.limit)
        return Timelines(now, total, _timelines(store, cycle, drones, paused, now, alone=False))

    return await call.kept(Reader).read(read)


@routes.add("GET", "/api/v1/timelines/{name}", Role.ADMIN)
async def get_timeline(call: Call, asked: BiographyAsked) -> Biography:
    """One drone with its jobs, its events and the end of its log."""
    cycle, paused, now = call.cycle, _paused(call), time.time()

    def read(store: Store) -> Biography:
        if (story := store.story(asked.name)) is None:
            raise Refusal(404, "No drone has this name. An old one may have been rolled up into the accounts.")
        [timeline] = _timelines(store, cycle, [story.drone], paused, now, alone=True)
        return Biography(now, timeline, story.events, story.log)

    return await call.kept(Reader).read(read)


def _paused(call: Call) -> frozenset[str]:
    return frozenset(call.active.fleet.notes.holds.drones)


def _timelines(
    store: Store, cycle: Cycle, drones: Sequence[Drone], paused: frozenset[str], now: float, *, alone: bool
) -> list[Timeline]:
    runs, dropped = _runs(store, cycle, drones), dropped_core_s(store, [drone.name for drone in drones])
    return [
        _timeline(replace(d, paused=d.name in paused), runs[d.name], dropped.get(d.name, 0), now, alone=alone)
        for d in drones
    ]


def _runs(store: Store, cycle: Cycle, drones: Sequence[Drone]) -> dict[str, list[JobRun]]:
    """By drone, in the order of their starts. The history knows better than the last look at the queue."""
    names = {drone.name for drone in drones}
    found = [*(run for run in cycle.view.running if run.drone in names), *runs_on(store, sorted(names))]
    by_drone = defaultdict(list)
    for _, run in sorted({(run.started_at, run.job): run for run in found}.items()):
        by_drone[run.drone].append(run)
    return by_drone


def _timeline(drone: Drone, runs: Sequence[JobRun], dropped_s: float, now: float, *, alone: bool) -> Timeline:
    start, held_s = drone.started_at or now, drone.held_s(0, now)
    edges, busy_s = np.linspace(start, start + held_s, STEPS + 1), np.zeros(STEPS + 1)
    for run in runs:
        busy_s += run.submission.cores * (edges.clip(run.started_at, run.ended_at or now) - run.started_at)
    whole = len(runs) <= (MOST_ALONE if alone else MOST_IN_A_LIST)
    used_s, whole_s = float(busy_s[-1] - busy_s[0]) + dropped_s, held_s * drone.held_cores
    return Timeline(
        drone=drone,
        job_count=len(runs),
        jobs=[
            Stay(
                run.job,
                run.name,
                run.submission.owner,
                run.submission.cores,
                run.started_at,
                run.ended_at,
                result_of(run),
            )
            for run in (runs[-MOST_ALONE:] if whole or alone else ())
        ],
        busy=[] if whole or not held_s else (np.diff(busy_s) * STEPS / held_s).round(2).tolist(),
        utilisation=min(1.0, used_s / whole_s) if whole_s else None,
        partial=dropped_s > 0,
    )
