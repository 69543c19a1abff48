"""What the daemon tells everyone who can read the pool: its board, and why each class of jobs waits.

Neither holds a budget, another job, or anything that a site has said, which may name hosts and accounts.
"""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping
from itertools import pairwise

from msgspec.structs import replace

from overlay.config.schema import PoolConfig
from overlay.daemon.gangs import gang_reasons
from overlay.model.drone import State
from overlay.model.job import JobClass
from overlay.model.plan import Plan, Route
from overlay.model.signal import HORIZON_S, Curve
from overlay.model.site import Shape, Site, shape_key
from overlay.model.snapshot import Snapshot
from overlay.policy.allowance import Allowance, allowances, drones_by_site
from overlay.pool.board import EVERY_CYCLES, Board, Crowd, packed
from overlay.pool.messages import NO_SHAPE, Interest
from overlay.store.rates import read_rates
from overlay.store.store import Store

PAST_S = 14 * 86400
AHEAD_STEP_S, PAST_STEP_S = 1800, 3600
MOST_NAMED = 3
TOO_LARGE = "the sites are too many to publish, so researchers cannot use `overlay estimate`"


class Notices:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._due_at = -math.inf
        self._in_service: list[tuple[str, bool]] = []
        self._withdrawn = False
        self.trouble: str | None = None

    async def make(
        self, snapshot: Snapshot, plan: Plan, interest: Interest, pool: PoolConfig
    ) -> tuple[str | None, dict[str, str] | None]:
        """The board and the reasons, as in `Steer`. A failure here must not keep routes and orders from the pool."""
        if not pool.publish:
            self._withdrawn, withdrawn, self.trouble = True, self._withdrawn, None
            return None if withdrawn else "", None
        if snapshot.stale:
            return None, None
        try:
            return await asyncio.to_thread(lambda: (self._board(snapshot, interest), reasons(snapshot, plan)))
        except Exception as error:
            self.trouble = f"nothing is published for researchers: {error!r}"
            return None, None

    def _board(self, snapshot: Snapshot, interest: Interest) -> str | None:
        in_service = [
            (shape.key, not (site.closed or shape.paused)) for site in snapshot.sites for shape in site.shapes
        ]
        if time.monotonic() < self._due_at and in_service == self._in_service:
            return None
        self._due_at = time.monotonic() + (EVERY_CYCLES - 0.5) * snapshot.policy.cycle_s
        self._in_service, self._withdrawn = in_service, False
        text = packed(board_of(snapshot, interest, self._past(snapshot)))
        self.trouble = None if text else TOO_LARGE
        return text

    def _past(self, snapshot: Snapshot) -> dict[str, Curve]:
        book = read_rates(self._store, since := snapshot.now - PAST_S)
        return {site.name: curve for site in snapshot.sites if (curve := book.curve(site.name, "carbon", since))}


def board_of(snapshot: Snapshot, interest: Interest, past_carbon: Mapping[str, Curve]) -> Board:
    now, held = snapshot.now, allowances(snapshot)
    offers = {key: replace(offer, shape=replace(offer.shape, paused=None)) for key, offer in interest.offers.items()}
    return Board(
        made_at=now,
        interest=replace(interest, offers=offers),
        policy=snapshot.policy,
        sites=tuple(_public(site, held[site.name], now) for site in snapshot.sites),
        crowds=_crowds(snapshot),
        past_carbon={site: _coarse(curve, now - PAST_S, now, PAST_STEP_S) for site, curve in past_carbon.items()},
        foreign_cores=sum(slot.free.cores for slot in snapshot.foreign),
    )


def reasons(snapshot: Snapshot, plan: Plan) -> dict[str, str]:
    """By class. They hold no count or time, because each change costs an edit."""
    shapes, held = {shape.key: shape for site in snapshot.sites for shape in site.shapes}, allowances(snapshot)
    coming = {d.shape_key for d in snapshot.drones if d.state not in (State.SERVING, State.DRAINING) and not d.retiring}
    for launch in plan.launches:
        held[launch.site].take(shapes[key := shape_key(launch.site, launch.shape)])
        coming.add(key)
    states = {key: _state(shape, held[shape.site], snapshot.now) for key, shape in shapes.items()}
    routes = {route.job_class: route for route in plan.routes}

    def reason(job: JobClass, route: Route | None) -> str:
        if route and (route.not_before or 0) > snapshot.now:
            return f"put off: {route.reason}"
        if job.inputs and job.inputs.awaited:
            return "the storage is being asked where its inputs are"
        its = [shapes[key] for key in job.shapes if key in shapes]
        if job.id not in plan.waits:
            sites = [s.site for s in its if s.key in coming and (not route or s.site in (route.sites or [s.site]))]
            return f"a drone is on its way at {_named(sites)}" if sites else "there is room: the negotiator decides"
        guess_s = min(job.runtime_s, job.estimate.bound_s) if job.estimate and route else job.runtime_s
        if not (its := [s for s in its if s.usable_s + s.cut_s >= (route.runtime_on(s.key) if route else guess_s)]):
            return NO_SHAPE
        if not all(
            states[shape.key] or shape.usable_s < job.runtime_s <= shape.usable_s + shape.cut_s for shape in its
        ):
            return "waiting for room, as a new drone is not worth its price yet"
        return _named(f"{shape.site} {states[shape.key] or 'is about to go down'}" for shape in its)

    told = {job.id: reason(job, routes.get(job.id)) for job in snapshot.jobs if not job.stale}
    return told | gang_reasons(snapshot, plan)


def _named(texts: Iterable[str]) -> str:
    found = sorted(set(texts))
    return ", ".join(found[:MOST_NAMED]) + (", ..." if len(found) > MOST_NAMED else "")


def _state(shape: Shape, held: Allowance, now: float) -> str | None:
    if barred := _barred(shape, held, now):
        return barred
    return "is full" if held.lack_of_room(shape) else held.refusal(shape) and "takes no more drones until some start"


def _barred(shape: Shape, held: Allowance, now: float) -> str | None:
    if shape.paused and shape.downtime and shape.downtime.starts_at < now + shape.walltime_s + shape.cut_s:
        return "is down" if shape.downtime.starts_at <= now else "is about to go down"
    if held.site.closed or shape.paused:
        return "is out of service" if held.site.closed else "is paused"
    return "is at the end of its budget" if held.lack_of_budget(shape) else None


def _public(site: Site, held: Allowance, now: float) -> Site:
    def ahead(curve: Curve | None) -> Curve | None:
        return curve and _coarse(curve, now, now + HORIZON_S, AHEAD_STEP_S)

    return replace(
        site,
        shapes=tuple(replace(shape, paused=_barred(shape, held, now)) for shape in site.shapes),
        budget=None,
        closed=None,
        carbon_ahead=ahead(site.carbon_ahead),
        electricity_ahead=ahead(site.electricity_ahead),
        power_w=ahead(site.power_w),
    )


def _coarse(curve: Curve, start: float, end: float, step_s: int) -> Curve:
    """With at most one value for each step."""
    first = int(max(start, min(curve.times[0], end)) // step_s)
    steps: dict[float, float] = {}
    last = None
    for a, b in pairwise(range(first * step_s, int(end) + 2 * step_s, step_s)):
        if (value := float(f"{curve.mean(a, b):.4g}")) != last:
            steps[a] = last = value
    return Curve(tuple(steps), tuple(steps.values()))


def _crowds(snapshot: Snapshot) -> dict[str, Crowd]:
    """Waiting jobs are shared among the sites that they fit, by size. Those that can be put off are in nobody's way."""
    now, sizes = snapshot.now, {site.name: min(site.most_cores, 1e9) for site in snapshot.sites}
    usable = {
        shape.key: shape for site in snapshot.sites if not site.closed for shape in site.shapes if not shape.paused
    }
    cores, work_s = dict.fromkeys(sizes, 0.0), dict.fromkeys(sizes, 0.0)
    for job in (job for job in snapshot.jobs if not job.allows_delay):
        time_s = job.estimate.mean_s if job.estimate else job.runtime_s
        sites = {usable[key].site for key in job.shapes if key in usable and usable[key].usable_s >= time_s}
        total = sum(sizes[site] for site in sites) or 1
        for site in sites:
            cores[site] += (share := job.count * job.need.cores * sizes[site] / total)
            work_s[site] += share * time_s
    crowds = {}
    for site, drones in drones_by_site(snapshot).items():
        free: dict[str, int] = {}
        busy_core_s = 0.0
        for drone in drones:
            if drone.kind and not drone.retiring:
                free[drone.shape_key] = free.get(drone.shape_key, 0) + max(0, drone.size.cores - drone.used.cores)
            ends = [(job.cores, job.ends_at) for job in drone.jobs] or [(drone.used.cores, drone.ends_at or now)]
            busy_core_s += sum(its * max(0.0, ends_at - now) for its, ends_at in ends)
        busy, waiting = sum(drone.used.cores for drone in drones), cores.get(site, 0.0)
        waiting_s = work_s.get(site, 0.0) / (waiting or 1)
        crowds[site] = Crowd(
            free=free, busy=busy, busy_s=busy_core_s / (busy or 1), waiting=waiting, waiting_s=waiting_s
        )
    return crowds
