"""The default policy's timetable: which classes may be put off, until when at most, and when to book them again."""

import math

from msgspec.structs import replace

from overlay.model.job import JobClass
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Booking, Timetable
from overlay.policy.market import QUEUE_DOUBT, Market

# Jobs are meant to start early by this share of their allowance, within these limits.
MARGIN_SHARE, MOST_MARGIN_S, LEAST_MARGIN_CYCLES = 0.1, 1200, 3
# A job with a deadline and no declared time is given the time that it outruns with this chance.
OUTRUN = 0.01
# A workflow's later stages are taken to get this share of the cores that it could use.
WIDTH_SHARE = 0.8
# Booking is dear, so it is done again only after this long for each class, and at most this long.
CLASS_LASTS_S, LASTS_S = 5, 600
# Unless a new class has less than this to spare.
PRESSED_S = 2 * 3600
USUAL_OVER_S = 86400
# Classes beyond these, which have the most time left, wait for their turn. Their routes change in such steps.
MOST_BOOKED, UNBOOKED_STEP_S = 2000, 4 * 3600


def timetable(snapshot: Snapshot) -> Timetable | None:
    """None until a job has allowed a delay."""
    now, last = snapshot.now, snapshot.timetable
    jobs = [job for job in snapshot.jobs if job.allows_delay]
    if last is None:
        return _remade(snapshot, jobs, None) if jobs else None
    next_at = last.made_at + min(LASTS_S, CLASS_LASTS_S * len(jobs))
    if not last.made_at <= now < next_at:
        return _remade(snapshot, jobs, last)
    new = {}
    for job in jobs:
        if (known := last.bookings.get(job.id)) and (known.aim_at or 0) <= (job.start_by or math.inf):
            continue
        if not _may_wait(job) or (limit := start_by(snapshot, job)) <= now:
            new[job.id] = Booking(due_at=job.waiting_since)
        elif limit - now < PRESSED_S:
            return _remade(snapshot, jobs, last)
        else:
            new[job.id] = _unbooked(limit - PRESSED_S / 2, (next_at + 2 * snapshot.policy.cycle_s) // 60 * 60 + 60)
    return replace(last, bookings=last.bookings | new) if new else last


def start_by(snapshot: Snapshot, job: JobClass) -> float:
    limit = math.inf if job.start_by is None else job.start_by
    if job.deadline is None and job.standing is None:
        return limit
    shapes = [shape for site in snapshot.sites for shape in site.shapes if shape.key in job.shapes]
    slowest = min([shape.speed for shape in shapes], default=1)
    if standing := job.standing:
        # Its workflow's times are for speed 1, and for as many cores as it can use.
        names = {shape.site for shape in shapes}
        cores = WIDTH_SHARE * sum([site.most_cores for site in snapshot.sites if site.name in names])
        crowded_s = standing.later_core_s / max(1, cores) + standing.tail_s / max(1, standing.stages)
        limit -= max(0.0, max(standing.tail_s, crowded_s) / min(1, slowest) - standing.tail_s)
    if job.deadline is None:
        return limit
    time_s = max(job.runtime_s, job.least_s)
    if job.estimate and job.basis != "declared":
        time_s = max(job.least_s, job.estimate.bound_s / slowest, job.estimate.time_with_chance(OUTRUN) / slowest)
    return min(limit, job.deadline - time_s)


def _remade(snapshot: Snapshot, jobs: list[JobClass], last: Timetable | None) -> Timetable:
    now, earlier = snapshot.now, last.bookings if last else {}
    usual_cores = float(sum([drone.used.cores for drone in snapshot.drones]))
    if last:
        usual_cores += (last.usual_cores - usual_cores) * math.exp(-abs(now - last.made_at) / USUAL_OVER_S)
    if not jobs:
        return Timetable(made_at=now, usual_cores=usual_cores)
    market = Market(replace(snapshot, jobs=()))
    market.bookings = bookings = {job.id: _aimed(market, job, earlier.get(job.id)) for job in jobs}
    if waiting := sorted((job for job in jobs if bookings[job.id].due_at > now), key=lambda j: bookings[j.id].due_at):
        from overlay.policy.booking import book  # needs numpy, which most plans can do without

        bookings = bookings | book(market, waiting[:MOST_BOOKED], usual_cores)
    # Their wait for a drone has begun already.
    for key, booking in bookings.items():
        if (before := earlier.get(key)) and booking.due_at <= now:
            bookings[key] = replace(booking, due_at=min(booking.due_at, before.due_at))
        elif before and booking.is_released(now) and before.is_released(now):
            bookings[key] = replace(booking, release_at=before.release_at)
    return Timetable(made_at=now, bookings=bookings, usual_cores=usual_cores)


def _aimed(market: Market, job: JobClass, before: Booking | None) -> Booking:
    """An allowance is no claim: a job that leaves no time to choose gets no haste that others would not get."""
    now, since, limit = market.now, job.waiting_since, start_by(market.snapshot, job)
    least_margin_s = LEAST_MARGIN_CYCLES * market.settings.cycle_s
    aim_at = limit - max(least_margin_s, min(MARGIN_SHARE * (limit - since), MOST_MARGIN_S))
    best = min((market.tariffs[key] for key in job.shapes if key in market.tariffs), key=lambda t: t.rate, default=None)
    held = (before is not None and before.aim_at is not None) or now - since > PRESSED_S <= limit - since
    if not _may_wait(job) or best is None or not (held or aim_at - since > QUEUE_DOUBT * best.shape.start_s):
        return Booking(due_at=since)
    booking = _unbooked(max(since, aim_at), (now // UNBOOKED_STEP_S + 2) * UNBOOKED_STEP_S)
    return replace(booking, aim_at=aim_at, since=since)


def _unbooked(due_at: float, until: float) -> Booking:
    return Booking(due_at=due_at, release_at=until, reason="waiting for a time to be chosen")


def _may_wait(job: JobClass) -> bool:
    return job.routable and not job.stale and not (job.standing and job.standing.critical)
