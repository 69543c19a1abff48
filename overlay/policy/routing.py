"""From a placement to the routes and orders that make the negotiator follow it."""

import math
from collections.abc import Mapping

from overlay.model.drone import Drone
from overlay.model.job import JobClass
from overlay.model.plan import Order, Route
from overlay.model.runtime import most_to_ask
from overlay.model.wording import counted
from overlay.policy.guessing import step_up, was_cut_short
from overlay.policy.placement import Placement

MOST_DRONES = 16  # in a route
# Each different route costs a schedd a pass over its queue, so only the first classes in turn are given drones.
MOST_PINNED = 64
# When there was last an estimate, or a job that cannot be routed, in steps of the time for which that is remembered.
PREDICTED, UNROUTED, REMEMBER_S = "predicted at", "unrouted at", 3600


def steer(placement: Placement) -> tuple[tuple[Route, ...], tuple[Order, ...], dict[str, float]]:
    """The routes, the orders, and what must be remembered."""
    settings, jobs, now = placement.settings, placement.jobs, placement.now
    memory = {
        key: at
        for key in (PREDICTED, UNROUTED)
        if now - (at := placement.snapshot.memory.get(key, -math.inf)) < REMEMBER_S
    }
    if settings.prediction and any(job.estimate for job in jobs):
        memory[PREDICTED] = now - now % (REMEMBER_S / 4)
    if any(job.stale or not (job.routable or job.own_route) for job in jobs):
        memory[UNROUTED] = now - now % (REMEMBER_S / 4)
    # With one shape and nothing known of the jobs, the negotiator needs no advice.
    advised = PREDICTED in memory or bool(placement.gaps) or (settings.routing and len(placement.shapes) > 1)
    # Where jobs are put off, a new one must not slip onto a drone before it has been seen.
    advised |= bool(placement.bookings) or placement.snapshot.timetable is not None
    gathering = _gathering(placement)
    routes = tuple(
        _route(placement, job, gathering.get(job.need.cores, {}), may_pin=turn < MOST_PINNED)
        for turn, job in enumerate(jobs)
        if job.routable and not job.stale and (advised or job.inputs or was_cut_short(job))
        if placement.shapes_for(job) or any(room.drone for room, _ in placement.placed[job.id])
    )
    routed_only = advised and settings.routing and UNROUTED not in memory
    orders = []
    for drone in placement.snapshot.drones if advised else ():
        if gap := placement.gaps.get(drone.name):
            reason = f"it gathers {gap.for_cores} cores" if gap.for_cores else "its last jobs leave time for short ones"
            orders.append(Order(drone=drone.name, reason=reason, routed_only=routed_only, gap=gap))
        elif routed_only and drone.started_at is not None and not drone.retiring:
            orders.append(Order(drone=drone.name, reason="jobs are placed by price", routed_only=True))
    return routes, tuple(orders), memory


def _gathering(placement: Placement) -> dict[int, dict[str, float]]:
    """By the width that cores are gathered for, and shape key: the least time that such a drone will have left."""
    found: dict[int, dict[str, float]] = {}
    for drone in placement.snapshot.drones if placement.gaps else ():
        if gap := placement.gaps.get(drone.name):
            left_s, key = found.setdefault(gap.for_cores, {}), drone.shape_key
            left_s[key] = min(left_s.get(key, math.inf), (drone.ends_at or 0) - gap.ends_at)
    return found


def _route(placement: Placement, job: JobClass, gathering: Mapping[str, float], *, may_pin: bool) -> Route:
    placed = placement.placed[job.id]
    drones = [room.drone for room, _ in placed if room.drone]
    fills = tuple([key for key, quote in placement.quotes_for(job).items() if quote.fills])
    # The rest of a class that is put off must not follow the few that have found room.
    early = (booking := placement.patient.get(job.id)) and not booking.is_released(placement.now)
    whole = may_pin and sum(count for _, count in placed) == job.count
    if not early and not (whole and _can_pin(placement, job, drones)):
        return _open_route(placement, job, gathering, fills)
    times_s = {drone.shape_key: math.ceil(placement.needs_s(job, drone.shape_key)) for drone in drones}
    return Route(
        job_class=job.id,
        runtime_s=max(times_s.values()),
        runtimes_s=times_s,
        sites=tuple(sorted({drone.site for drone in drones})),
        drones=tuple(sorted(drone.name for drone in drones)),
        fills=fills,
        reason=f"their bill is lowest on {drones[0].name if len(drones) == 1 else counted(len(drones), 'drone')}",
    )


def _can_pin(placement: Placement, job: JobClass, drones: list[Drone]) -> bool:
    """Only where all of a class has room, so that fair share still decides whenever jobs must compete."""
    if not placement.steers(job) or not 0 < len(drones) <= MOST_DRONES:
        return False
    # Jobs that have not taken their drones by now may be unable to, for a reason that we cannot see.
    since = max([job.waiting_since, *(drone.joined_at or placement.now for drone in drones)])
    return placement.now - since < placement.settings.patience_s


def _open_route(placement: Placement, job: JobClass, gathering: Mapping[str, float], fills: tuple[str, ...]) -> Route:
    """To every site that is worth its price, with the time from which on a drone there is safe enough."""
    quotes, ceiling = placement.quotes_for(job), placement.ceilings[job.id]
    # By shape key: the least time left in the drones that are meant for it.
    meant = dict(placement.launched_for.get(job.id, {}))
    for room, _ in placement.placed[job.id]:
        if room.drone:
            gap = placement.gaps.get(room.drone.name)
            filling = gap and not gap.is_for(job.need.cores)
            meant[room.key] = min(meant.get(room.key, math.inf), 0 if filling else room.left_s)
    for key, left_s in gathering.items():
        if key in quotes:
            meant[key] = min(meant.get(key, math.inf), left_s)
    times_s = {key: math.ceil(placement.needs_s(job, key)) for key in meant}
    sites = {placement.shapes[key].site for key in meant}
    fitting = placement.fitting_quotes(job)
    if job.id in placement.patient:
        sites |= {quote.shape.site for quote in fitting}
    sites |= {quote.shape.site for quote in fitting if quote.fresh_s and quote.bare <= ceiling}
    if placement.locality:
        laid = {room.drone.site for room, _ in placement.placed[job.id] if room.drone}
        sites = placement.locality.sites(job, sites) | laid or sites
    if not placement.steers(job) or len(sites) == len(placement.sites):
        sites.clear()
    within_s, guesses = int(placement.guess_within_s(job)), {}
    for quote in [quote for quote in fitting if quote.shape.site in sites] if sites else fitting:
        key, own, usable_s = quote.key, quote.own, quote.shape.usable_s
        saved = own if own < ceiling - own else ceiling - own
        time_s = quote.least_left_s((saved if saved > 0 else 0.0) + own / 10)
        if time_s > quote.needs_s:
            most_s = most_to_ask(int(meant.get(key, usable_s)))
            time_s = max(quote.needs_s, min(step_up(time_s), max(time_s, job.runtime_s), most_s))
        times_s[key] = math.ceil(time_s)
        if time_s < quote.safe_s > within_s < usable_s:
            guesses[key] = within_s
    reason = "an earlier run was cut short" if was_cut_short(job) else "their bill is low enough there"
    return Route(
        job_class=job.id,
        runtime_s=max(times_s.values()),
        runtimes_s=times_s,
        sites=tuple(sorted(sites)),
        fills=fills,
        guess_within_s=guesses,
        safe_s={key: int(quotes[key].safe_s) for key in guesses if quotes[key].safe_s < job.runtime_s},
        reason=reason,
    )
