"""The default policy's timetable: which classes may be put off, until when at most, and when to book them again."""

import math

from msgspec.structs import replace

from overlay.model.job import JobClass
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Booking, Timetable
from overlay.policy.market import Market

# Jobs are meant to start early by this share of their allowance, within these limits.
MARGIN_SHARE, MOST_MARGIN_S, LEAST_MARGIN_CYCLES = 0.1, 1200, 3
# A job with a deadline and no declared time is given the time that it outruns with this chance.
OUTRUN = 0.01
# Booking is dear, so it is done again only after this long for each class, and at most this long.
CLASS_LASTS_S, LASTS_S = 5, 600
USUAL_OVER_S = 86400
MOST_BOOKED = 2000  # classes; those with the most time left wait for their turn


def timetable(snapshot: Snapshot) -> Timetable | None:
    """None while no job has allowed a delay."""
    now, last = snapshot.now, snapshot.timetable
    jobs = [job for job in snapshot.jobs if job.start_by is not None or job.deadline is not None]
    if last is None and not jobs:
        return None
    next_at = last.made_at + min(LASTS_S, CLASS_LASTS_S * len(jobs)) if last and last.made_at <= now else now
    if last is None or now >= next_at or not (jobs or last.bookings):
        return _remade(snapshot, jobs, last)
    new = {
        job.id: _unbooked(snapshot, job, next_at)
        for job in jobs
        if (known := last.bookings.get(job.id)) is None or (known.aim_at or 0) > (job.start_by or math.inf)
    }
    return replace(last, bookings=last.bookings | new) if new else last


def start_by(snapshot: Snapshot, job: JobClass) -> float:
    limit = math.inf if job.start_by is None else job.start_by
    if job.deadline is None:
        return limit
    time_s = max(job.runtime_s, job.least_s)
    if job.estimate and job.basis != "declared":
        shapes = [shape for site in snapshot.sites for shape in site.shapes if shape.key in job.shapes]
        slowest = min([shape.speed for shape in shapes], default=1)
        time_s = max(job.least_s, job.estimate.bound_s / slowest, job.estimate.time_with_chance(OUTRUN) / slowest)
    return min(limit, job.deadline - time_s)


def _remade(snapshot: Snapshot, jobs: list[JobClass], last: Timetable | None) -> Timetable:
    now, earlier = snapshot.now, last.bookings if last else {}
    usual_cores = float(sum([drone.used.cores for drone in snapshot.drones]))
    if last:
        usual_cores += (last.usual_cores - usual_cores) * math.exp(-abs(now - last.made_at) / USUAL_OVER_S)
    bookings = {job.id: _unbooked(snapshot, job, now + LASTS_S, least_s=0) for job in jobs}
    waiting = sorted((job for job in jobs if bookings[job.id].due_at > now), key=lambda job: bookings[job.id].due_at)
    if waiting:
        from overlay.policy.booking import book  # needs numpy, which most plans can do without

        bookings |= book(Market(replace(snapshot, jobs=()), bookings), waiting[:MOST_BOOKED], usual_cores)
    # Their wait for a drone has begun already.
    for key, booking in bookings.items():
        if (before := earlier.get(key)) and booking.due_at <= now:
            bookings[key] = replace(booking, due_at=min(booking.due_at, before.due_at))
        elif before and booking.is_released(now) and before.is_released(now):
            bookings[key] = replace(booking, release_at=before.release_at)
    return Timetable(made_at=now, bookings=bookings, usual_cores=usual_cores)


def _unbooked(snapshot: Snapshot, job: JobClass, next_at: float, least_s: float = 2 * 3600) -> Booking:
    """It waits for the next booking, if it may be put off and has more than `least_s` to spare."""
    now, cycle_s, limit = snapshot.now, snapshot.policy.cycle_s, start_by(snapshot, job)
    if (allowed_s := limit - job.waiting_since) <= 0:
        return Booking(due_at=job.waiting_since)
    aim_at = limit - max(LEAST_MARGIN_CYCLES * cycle_s, min(MARGIN_SHARE * allowed_s, MOST_MARGIN_S))
    if not job.routable or job.stale or (job.standing and job.standing.critical):
        return Booking(due_at=job.waiting_since, aim_at=aim_at)
    return Booking(
        due_at=max(job.waiting_since, aim_at - least_s),
        aim_at=aim_at,
        release_at=(max(now, next_at) + 2 * cycle_s) // 60 * 60 + 60,
        reason="waiting for a time to be chosen",
    )
