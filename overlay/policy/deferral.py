"""Keeping to a timetable: which classes a plan provides for, and the routes that hold the others back."""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from overlay.model.job import JobClass
from overlay.model.plan import Plan, Route
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Booking, Timetable

# Of the classes that are put off and would fit some free room, a plan prices this many of the most pressed,
# and as many of the others in turn.
MOST_TRIED = 6


def in_play(snapshot: Snapshot, bookings: Mapping[str, Booking]) -> tuple[JobClass, ...]:
    """The classes that may start now. The time for which they were put off does not count as waiting."""
    now, jobs, held = snapshot.now, [], []
    for job in snapshot.jobs:
        if (booking := bookings.get(job.id)) is None:
            jobs.append(job)
        elif booking.due_at <= now or booking.is_released(now):
            since = booking.due_at if booking.due_at <= now else booking.release_at
            # Without a price for room, nothing else would keep the rest of the class from it.
            count = job.count if booking.due_at <= now or booking.worth is not None else min(job.count, booking.count)
            jobs.append(replace(job, waiting_since=max(since, job.waiting_since), count=count))
        elif booking.rooms:
            held.append((job, booking))
    return (*jobs, *(replace(job, waiting_since=now) for job in _worth_trying(snapshot, held)))


def hold_back(snapshot: Snapshot, timetable: Timetable, plan: Plan) -> Plan:
    """Add a route for each class that is put off and has been given no room."""
    now, routed, routes, waits = snapshot.now, {route.job_class for route in plan.routes}, [], {}
    for job in snapshot.jobs:
        if (booking := timetable.bookings.get(job.id)) is None or booking.due_at <= now or job.id in routed:
            continue
        waits[job.id] = booking.reason
        routes.append(
            Route(
                job_class=job.id,
                runtime_s=math.ceil(max(booking.least_s, job.least_s, job.runtime_s)),
                sites=booking.sites if snapshot.policy.routing else (),
                not_before=round(min(booking.release_at, booking.due_at)),
                reason=booking.reason,
            )
        )
    return replace(plan, routes=(*plan.routes, *routes), waits=plan.waits | waits, timetable=timetable)


def _worth_trying(snapshot: Snapshot, held: list[tuple[JobClass, Booking]]) -> list[JobClass]:
    if not held:
        return []
    free = [
        (drone.size.cores - drone.used.cores, drone.ends_at - snapshot.now, drone.site)
        for drone in snapshot.drones
        if drone.kind and drone.ends_at and not (drone.retiring or drone.paused) and drone.used.cores < drone.size.cores
    ]
    free.sort(reverse=True)
    able: list[tuple[float, int, JobClass]] = []
    for job, booking in held:
        for cores, left_s, site in free:
            if cores < job.need.cores:
                break
            if booking.least_s <= left_s and site in booking.rooms:
                able.append((booking.due_at, len(able), job))
                break
    able.sort()
    first, others = able[:MOST_TRIED], able[MOST_TRIED:]
    turn = int(snapshot.now / snapshot.policy.cycle_s) * MOST_TRIED % (len(others) or 1)
    return [job for *_, job in first + (others[turn:] + others[:turn])[:MOST_TRIED]]
