"""Downtimes: what is left of a shape before one, and the drones that would run into it."""

from collections.abc import Iterable

from msgspec.structs import replace

from overlay.model.drone import NOT_STARTED
from overlay.model.site import Downtime, Shape
from overlay.model.snapshot import Snapshot

# A new drone may wait in its queue for this share of the time that is left, before a shorter one replaces it.
LEAST_WAIT, MOST_WAIT = 0.1, 0.5
QUEUE_DOUBT = 1.5  # times the expected wait


def before_downtime(shape: Shape, downtimes: Iterable[Downtime], now: float, cycle_s: float) -> Shape:
    """With the walltime that ends before the next one, in whole minutes as sites grant them."""
    if (downtime := min((each for each in downtimes if each.ends_at > now), default=None)) is None:
        return shape
    left_s, queue_s = downtime.starts_at - now, QUEUE_DOUBT * (shape.start_s - shape.boot_s)
    wait_s = max(30 + 3 * cycle_s, LEAST_WAIT * left_s, min(queue_s, MOST_WAIT * left_s))
    walltime_s = min(shape.walltime_s, int(left_s - wait_s) // 60 * 60)
    if (cut_s := shape.walltime_s - walltime_s) >= shape.usable_s:
        return replace(shape, downtime=downtime, paused=f"it has a {downtime}")
    return replace(
        shape,
        downtime=downtime,
        cut_s=cut_s,
        walltime_s=walltime_s,
        usable_s=shape.usable_s - cut_s,
        least_walltime_s=shape.least_walltime_s if (shape.least_walltime_s or 0) < walltime_s else None,
    )


def in_the_way(snapshot: Snapshot) -> dict[str, str]:
    """By drone, why it must go. A pending one goes a cycle before it is too late for it to start."""
    coming = {shape.key: shape.downtime for site in snapshot.sites for shape in site.shapes if shape.downtime}
    reasons = {}
    for drone in snapshot.drones if coming else ():
        if (downtime := coming.get(drone.shape_key)) is None:
            continue
        if drone.state in NOT_STARTED:
            # It may be granted less time, but only Slurm does so, and only before its own reservations.
            if snapshot.now + snapshot.policy.cycle_s + drone.walltime_s > downtime.starts_at:
                reasons[drone.name] = f"it could no longer end before the {downtime}"
        elif drone.ends_at and drone.ends_at > downtime.starts_at:
            reasons[drone.name] = f"its next jobs could run into the {downtime}"
    return reasons
