"""What the rivals that follow a carbon signal share. They know one signal, and nothing of deadlines."""

from typing import NamedTuple

from overlay.model.job import JobClass
from overlay.model.signal import HORIZON_S
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Booking
from overlay.policy.allowance import allowances
from overlay.policy.bill import Tariff
from overlay.policy.timetable import start_by

# They do not know for how long a job will wait, so its route is renewed in steps of this length.
HOLD_S = 1800


class Bounds(NamedTuple):
    lowest: float
    now: float
    highest: float

    @property
    def dirt(self) -> float:
        """From 0 at the lowest to 1 at the highest."""
        return (self.now - self.lowest) / (self.highest - self.lowest or 1)


def carbon_bounds(snapshot: Snapshot) -> Bounds:
    """Over two days, at the site where work costs least."""
    tariffs = [
        Tariff(shape, allowance.site, snapshot.policy)
        for allowance in allowances(snapshot).values()
        for shape in allowance.site.shapes
        if allowance.is_worth_waiting_for(shape)
    ]
    if (best := min(tariffs, key=lambda tariff: tariff.rate, default=None)) is None or not best.site.carbon_ahead:
        return Bounds(0, 0, 0)
    values = (best.site.carbon, *best.site.carbon_ahead.between(snapshot.now, snapshot.now + HORIZON_S))
    return Bounds(min(values), best.site.carbon, max(values))


def may_wait(snapshot: Snapshot) -> list[JobClass]:
    """Under any policy, a job is put off only if its owner has allowed it."""
    return [job for job in snapshot.jobs if job.allows_delay and job.routable and not job.stale]


def let_go(snapshot: Snapshot, job: JobClass, count: int) -> Booking:
    """So many of a class may start, and the rest wait for at most as long as they have allowed."""
    now, due_at = snapshot.now, start_by(snapshot, job)
    if count <= 0:
        return Booking(due_at=due_at, release_at=(now // HOLD_S + 2) * HOLD_S, reason="waiting for cleaner power")
    before = snapshot.timetable.bookings.get(job.id) if snapshot.timetable else None
    since = min(before.release_at, before.due_at) if before and (before.count or before.due_at <= now) else now
    if count >= job.count:
        return Booking(due_at=min(since, due_at), release_at=since, count=count)
    sites = tuple([site.name for site in snapshot.sites])
    return Booking(due_at=due_at, release_at=since, count=count, sites=sites, reason="waiting for cleaner power")
