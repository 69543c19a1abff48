"""How much room to have beyond what waiting jobs need: what to launch ahead, keep pending, cancel or let go."""

import math

from overlay.model.drone import NOT_STARTED, Drone
from overlay.model.wording import span
from overlay.policy.bill import Tariff
from overlay.policy.packing import Room
from overlay.policy.placement import Placement

# Shares of the busy cores: with less than these free or on their way, a drone is launched ahead, or kept pending.
# They are for a site that takes this long to start one, and fall with the root of that time.
LAUNCH_BELOW, KEEP_BELOW, SLOW_S = 0.2, 0.4, 2400
# A drone with less time left than this share of its walltime is no reserve.
WORN_SHARE = 1 / 8
GOOD_RATIO, DEAR_RATIO = 1.25, 1.6  # to the lowest price of work
# A drone that nobody needs keeps its place in a queue for this share of the wait, for the next job that comes.
KEEP_PLACE = 0.8
# The share of the last hundred or so launches that were not needed; above it, launching gets more careful.
FUTILE, MOST_FUTILE, MEMORY = "futile share", 0.33, 0.01
HESITATION = 3  # for each point above, jobs wait this many points of a drone's time to come before it is launched


def hesitation(placement: Placement) -> float:
    return HESITATION * max(0.0, placement.snapshot.memory.get(FUTILE, 0) - MOST_FUTILE)


def keep_spare_room(placement: Placement) -> dict[str, float]:
    """Returns what it must remember."""
    unneeded = [room for room in placement.coming if not room.laid and room.drone and room.drone.state in NOT_STARTED]
    empty = [room for room in placement.serving if not room.laid and room.drone and not room.drone.used.cores]
    futile = placement.snapshot.memory.get(FUTILE, 0)
    if unneeded or empty or placement.jobs:
        busy = placement.busy_cores
        spare = _in_busy_drones(placement)
        for room in empty:
            spare += 0 if room.drone is None or _let_go(placement, room.drone, spare) else room.free.cores
        spare += sum(room.free.cores for room in placement.coming) - sum(room.free.cores for room in unneeded)
        spare += placement.launched_spare
        backed_up = _backed_up(placement, unneeded)
        for room in sorted(unneeded, key=lambda room: room.drone.requested_at if room.drone else 0):
            if room.drone and not room.drone.standing and room not in backed_up:
                if _is_worth_keeping(placement, room.drone, spare, busy):
                    spare += room.free.cores
                else:
                    placement.retirements[room.drone.name] = "no waiting job needs it"
        if placement.settings.thrifty and placement.jobs and futile <= MOST_FUTILE:
            _launch_ahead(placement, spare, busy)
    if placement.settings.thrifty and (placement.launches or placement.retirements):
        wasted = sum(not drone.worked for drone in placement.snapshot.drones if drone.name in placement.retirements)
        futile = round(min(1.0, futile * (1 - MEMORY) ** len(placement.launches) + wasted * MEMORY), 5)
    return {FUTILE: futile} if futile else {}


def _backed_up(placement: Placement, unneeded: list[Room]) -> set[Room]:
    """Slow drones whose jobs now count on others that have not come either. Whichever starts first will serve."""
    kept, jobs = set(), {job.id: job for job in placement.jobs} if unneeded else {}
    unserved: dict[str, int] = {}
    for room in unneeded:
        if (drone := room.drone) and (job := jobs.get(drone.job_class)):
            slow = placement.now - drone.requested_at > placement.settings.patience_s
            if slow and unserved.setdefault(job.id, placement.unserved(job)) > 0:
                unserved[job.id] -= room.holds(job.need)
                kept.add(room)
    return kept


def _in_busy_drones(placement: Placement) -> int:
    return sum(
        room.free.cores
        for room in placement.serving
        if (drone := room.drone)
        and drone.used.cores
        and room.left_s > WORN_SHARE * drone.walltime_s
        and not _is_dear(placement, placement.tariffs[room.key])
    )


def _is_dear(placement: Placement, tariff: Tariff, ratio: float = DEAR_RATIO) -> bool:
    gpus = tariff.shape.size.gpus
    return tariff.rate_of(gpus) > ratio * placement.lowest_rate(gpus)


def _let_go(placement: Placement, drone: Drone, spare: int) -> bool:
    """Drain an empty drone, rather than pay for its `idle_exit`."""
    if drone.standing or drone.name in placement.gaps:
        return False
    if spare >= drone.size.cores:
        placement.retirements[drone.name] = f"it is empty, and busy drones have {spare} cores free"
    elif _is_dear(placement, placement.tariffs[drone.shape_key]) and drone.worked:
        placement.retirements[drone.name] = "it is empty, and too dear to keep waiting for jobs"
    return drone.name in placement.retirements


def _is_worth_keeping(placement: Placement, drone: Drone, spare: int, busy: int) -> bool:
    tariff = placement.tariffs[drone.shape_key]
    if _is_dear(placement, tariff):
        return False
    queue_s = tariff.shape.start_s - tariff.shape.boot_s
    early = placement.now - drone.requested_at < KEEP_PLACE * queue_s
    share = 1 if early else KEEP_BELOW * min(1.0, math.sqrt(queue_s / SLOW_S))
    return spare < placement.options["spare"] * share * busy


def _launch_ahead(placement: Placement, spare: int, busy: int) -> None:
    """At the slowest of the good sites, before the others have run out of room.

    A site that is a little dearer may be faster, which only a drone there can show.
    """
    good = [
        tariff
        for tariff in placement.tariffs.values()
        if not tariff.shape.size.gpus
        and not _is_dear(placement, tariff, DEAR_RATIO if tariff.shape.untried else GOOD_RATIO)
    ]
    best = min(good, key=lambda t: (not t.shape.untried, -t.shape.start_s, t.rate, t.shape.held_cores), default=None)
    if best is None or not (
        others := {t.site.name: t.site for t in good if t.site is not best.site and not t.shape.untried}
    ):
        return
    for name, site in others.items():
        spare += busy if site.limits.cores is None else site.limits.cores - placement.allowances[name].cores
    shape = best.shape
    if shape.untried and any(drone.site == shape.site for drone in placement.snapshot.drones):
        return
    share = LAUNCH_BELOW * (2 if shape.untried else math.sqrt(shape.start_s / SLOW_S))
    if spare >= placement.options["spare"] * share * busy:
        return
    usable = any(shape in placement.shapes_for(job) for job in placement.jobs if not job.stale)
    if usable and not (placement.refusal(shape) or placement.allowances[shape.site].refusal(shape)):
        why = "this site is untried" if shape.untried else f"this one takes {span(shape.start_s)} to come"
        placement.launch(shape, [], f"{busy} cores are busy, only {spare} more are at hand, and {why}")
