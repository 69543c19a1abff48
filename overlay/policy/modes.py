"""Reduced modes, chosen around any policy.

The choice is made afresh in every plan and binds only when a job starts. So it need not foresee the queue: it asks
whether the full mode would be late if the job started as soon as a drone can be there.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from overlay.model.drone import NOT_STARTED
from overlay.model.estimate import Estimate
from overlay.model.job import JobClass
from overlay.model.mode import Reduction
from overlay.model.plan import Plan, Route
from overlay.model.snapshot import Snapshot
from overlay.model.wording import moment
from overlay.policy.guessing import is_declared_truly, unguessed_s

# A poorer result is certain, so a predicted miss must have at least this chance.
LIKELY = 0.8
TOO_LONG = "in full they are too long for every shape"


def with_modes(snapshot: Snapshot, policy: Callable[[Snapshot], Plan]) -> Plan:
    """The policy sees a class as shorter if it is late wherever it goes. Others may be late where it sends them."""
    outlook = _Outlook(snapshot)
    ends = {job.id: list(outlook.ends(job)) for job in snapshot.jobs if job.reducible and _may_be_told(job)}
    earliest = {job.id: outlook.earliest(job, ends[job.id]) for job in snapshot.jobs if job.id in ends}
    shortened = {
        job.id: _shortened(job, job.reducible.runtime)
        for job in snapshot.jobs
        if job.reducible and job.routable and job.reducible.last_deadline < earliest.get(job.id, 0)
    }
    plan = policy(replace(snapshot, jobs=tuple([shortened.get(job.id, job) for job in snapshot.jobs])))
    routes, reductions = {route.job_class: route for route in plan.routes}, []
    for job in snapshot.jobs:
        if not (job.reducible and job.id in ends):
            continue
        route = routes.get(job.id)
        end_at = max([earliest[job.id], *(end.at for end in ends[job.id] if end.is_open(route))])
        if job.reducible.first_deadline < end_at:
            reason = TOO_LONG if end_at == math.inf else f"in full they would end at about {moment(end_at)}"
            due_before = min(end_at, job.reducible.last_deadline + 1)
            reductions.append(Reduction(job_class=job.id, due_before=due_before, reason=reason))
        if short := shortened.get(job.id):
            routes[job.id] = _telling_its_time(route, short, outlook.longest_s(job))
    return replace(plan, routes=tuple(routes.values()) if shortened else plan.routes, reductions=tuple(reductions))


class _End(NamedTuple):
    """Of a job in full."""

    at: float
    site: str = ""
    drone: str = ""  # if one has started there

    def is_open(self, route: Route | None) -> bool:
        if not self.drone or route is None:
            return bool(self.drone)
        return self.site in (route.sites or [self.site]) and self.drone in (route.drones or [self.drone])


class _Outlook:
    def __init__(self, snapshot: Snapshot) -> None:
        # A choice stands until the next plan, and the job may start just before that.
        self._now = snapshot.now + snapshot.policy.cycle_s
        self._shapes = {shape.key: shape for site in snapshot.sites for shape in site.shapes}
        self._sites = {site.name: site for site in snapshot.sites}
        self._foreign = snapshot.foreign
        self._started: dict[str, list[tuple[str, float]]] = {}  # by shape key: drones, with their ends
        self._new_at = {key: self._now + shape.start_s for key, shape in self._shapes.items()}
        self._coming: set[str] = set()
        for drone in snapshot.drones:
            if (shape := self._shapes.get(key := drone.shape_key)) is None or drone.retiring or drone.paused:
                continue
            if drone.state in NOT_STARTED:
                self._coming.add(key)
                self._new_at[key] = min(self._new_at[key], max(self._now, drone.requested_at + shape.start_s))
            else:
                self._started.setdefault(key, []).append((drone.name, drone.ends_at or math.inf))

    def ends(self, job: JobClass) -> Iterator[_End]:
        """A busy drone counts too: one of its jobs may end at any moment."""
        if self._has_foreign_room(job):
            yield _End(self._now + _times_s(job, 1)[1])
        for shape in (self._shapes[key] for key in job.shapes if key in self._shapes):
            site, (own_s, all_s) = self._sites[shape.site], _times_s(job, shape.speed)
            read_s = site.link.seconds(job.inputs, site.name) if site.link and job.inputs else 0
            for name, ends_at in self._started.get(shape.key, ()):
                if self._now + own_s <= ends_at:
                    yield _End(self._now + read_s + all_s, site.name, name)
            if own_s <= shape.usable_s and (shape.key in self._coming or not (site.closed or shape.paused)):
                yield _End(self._new_at[shape.key] + read_s + all_s, site.name)

    def earliest(self, job: JobClass, ends: list[_End]) -> float:
        """Infinite if only the reduced mode can run at all."""
        assert job.reducible
        fits_reduced = job.runtime_s * job.reducible.runtime <= self.longest_s(job) < job.runtime_s
        if job.basis == "declared" and fits_reduced and not self._has_foreign_room(job):
            return math.inf
        return min([end.at for end in ends], default=self._now + _times_s(job, 1)[1])

    def longest_s(self, job: JobClass) -> int:
        shapes = (self._shapes[key] for key in job.shapes if key in self._shapes)
        return max((shape.usable_s + shape.cut_s for shape in shapes), default=0)

    def _has_foreign_room(self, job: JobClass) -> bool:
        return any(slot.kind in job.kinds and slot.free.holds(job.need) for slot in self._foreign)


def _may_be_told(job: JobClass) -> bool:
    return (job.routable or job.own_route) and not job.stale


def _times_s(job: JobClass, speed: float) -> tuple[float, float]:
    """Its own, and that to the end of its workflow. A default time is no ground for a poorer result."""
    if estimate := job.estimate or (job.reducible and job.reducible.estimate):
        own_s = estimate.time_with_chance(LIKELY) / speed
        own_s = min(own_s, job.runtime_s) if is_declared_truly(job, estimate) else own_s
    elif job.basis == "assumed":
        return 0, 0
    else:
        own_s = job.runtime_s
    return own_s, max(own_s, job.standing.tail_s / speed if job.standing else 0)


def _shortened(job: JobClass, share: float) -> JobClass:
    """The time that this gains is not for putting it off."""
    return replace(
        job,
        runtime_s=math.ceil(share * job.runtime_s) if job.basis == "declared" else job.runtime_s,
        estimate=job.estimate and _scaled(job.estimate, share),
        start_by=None,
        deadline=None,
    )


def _scaled(estimate: Estimate, share: float) -> Estimate:
    return replace(
        estimate,
        expected_s=share * estimate.expected_s,
        bound_s=share * estimate.bound_s,
        times_s=tuple([share * time_s for time_s in estimate.times_s]),
        areas_s=tuple([share * area_s for area_s in estimate.areas_s]),
        joules=tuple([(shape, share * joules) for shape, joules in estimate.joules]),
    )


def _telling_its_time(route: Route | None, job: JobClass, longest_s: int) -> Route:
    """Wherever a route is silent, a drone goes by the time that is declared for the full mode."""
    if route is None:
        return Route(job_class=job.id, runtime_s=math.ceil(unguessed_s(job, longest_s)), reason="they run reduced")
    return replace(route, safe_s=dict.fromkeys(route.guess_within_s, math.ceil(job.runtime_s)) | route.safe_s)
