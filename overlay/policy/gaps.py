"""Gaps: the time that a draining drone has to wait anyway, and cores that are being gathered for a wide job.

A gap goes out in the plan's memory and comes back unchanged, so its end never moves.
"""

from collections.abc import Mapping

from overlay.model.drone import Drone
from overlay.model.plan import Gap
from overlay.policy.market import Market

# If the jobs that were to end by a gap's end have not after this long, the reservation has failed.
GRACE_S = 1800
SHORTEST_GAP_S = 10
GAP_KEYS = ("gap began", "gap ends", "gap cores")


def standing_gaps(market: Market) -> dict[str, Gap]:
    """By drone: those of earlier plans that still serve, and new ones for the drones that have begun to drain."""
    memory, gaps = market.snapshot.memory, {}
    for drone in market.snapshot.drones:
        if drone.kind is None or drone.name in market.closed:
            continue
        gap = None
        if memory and (ends_at := memory.get(f"{drone.name} gap ends")) is not None:
            began_at, cores = memory.get(f"{drone.name} gap began", 0), int(memory.get(f"{drone.name} gap cores", 0))
            gap = Gap(began_at=began_at, ends_at=ends_at, for_cores=cores)
        if not drone.retiring:
            gap = gap if gap and _is_awaited(market, drone, gap) else None
        elif gap is None or gap.for_cores:
            gap = _while_draining(market, drone)
        if gap:
            gaps[drone.name] = gap
    return gaps


def remembered(gaps: Mapping[str, Gap]) -> dict[str, float]:
    return {
        f"{name} {key}": value
        for name, gap in gaps.items()
        for key, value in zip(GAP_KEYS, (gap.began_at, gap.ends_at, gap.for_cores), strict=True)
    }


def _is_awaited(market: Market, drone: Drone, gap: Gap) -> bool:
    if market.now > gap.ends_at + GRACE_S:
        return False
    if any(job.cores >= gap.for_cores and job.started_at >= gap.began_at for job in drone.jobs):
        return False
    return any(job.need.cores == gap.for_cores and drone.kind in job.kinds for job in market.jobs)


def _while_draining(market: Market, drone: Drone) -> Gap | None:
    """None where the drone goes to meet a limit or budget: a filler could outlast a job that ends early."""
    horizon_s = market.outlook.horizon_s(drone)
    if not market.settings.backfill or horizon_s < SHORTEST_GAP_S or drone.shape_key not in market.shapes:
        return None
    if market.allowances[drone.site].excess(drone):
        return None
    return Gap(began_at=market.now, ends_at=int(market.now + horizon_s))
