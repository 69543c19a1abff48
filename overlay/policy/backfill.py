"""Gaps: the time that a draining drone has to wait anyway, and cores that are being gathered for a wide job.

A gap goes out in the plan's memory and comes back unchanged, so its end never moves.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from overlay.model.drone import Drone
from overlay.model.job import JobClass
from overlay.model.plan import Gap
from overlay.policy.market import Market

if TYPE_CHECKING:
    from overlay.policy.placement import Placement

# If the jobs that were to end by a gap's end have not after this long, the reservation has failed.
GRACE_S = 1800
SHORTEST_GAP_S = 10
MOST_RESERVATIONS = 8  # new ones in a plan
GAP_KEYS = ("gap began", "gap ends", "gap cores")


def standing_gaps(market: Market) -> dict[str, Gap]:
    """By drone: those of earlier plans that still serve, and new ones for the drones that have begun to drain."""
    memory, gaps = market.snapshot.memory, {}
    for drone in market.snapshot.drones:
        if drone.kind is None:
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


def reserve_for_wide_jobs(placement: "Placement", *, always: bool = False) -> None:
    """Gather cores where that starts a job sooner by more than the idle cores cost, or `always` for the first job."""
    rooms = [room for room in placement.serving if room.drone and room.drone.jobs and not room.laid]
    made = 0
    for job in placement.jobs:
        if job.need.cores < 2 or job.stale or made == MOST_RESERVATIONS:
            continue
        placed = placement.placed[job.id]
        provided = sum(count for room, count in placed if not room.drone or room.drone.kind)
        if (short := job.count - provided) <= 0:
            continue
        if (
            not always
            and placement.now - job.waiting_since < placement.settings.patience_s
            and not _is_stuck(placement, job)
        ):
            continue
        if sum(gap.for_cores == job.need.cores for gap in placement.gaps.values()) < short:
            made += 1
            if best := _best_reservation(placement, job, [room.drone for room in rooms if room.drone], always):
                placement.gaps[best[0]] = Gap(began_at=placement.now, ends_at=best[1], for_cores=job.need.cores)
        if always:
            return


def _is_stuck(placement: "Placement", job: JobClass) -> bool:
    """No drone is on its way for it, and none could be launched."""
    return placement.waiting[job.id] > 0 and all(map(placement.refusal, placement.shapes_for(job)))


def _best_reservation(
    placement: "Placement", job: JobClass, drones: list[Drone], always: bool
) -> tuple[str, int] | None:
    now, wait_price, quotes = placement.now, placement.wait_price(job), placement.quotes_for(job)
    stuck = _is_stuck(placement, job)
    otherwise_s = _otherwise_s(placement, job)
    offers = []
    for drone in drones:
        quote = quotes.get(drone.shape_key)
        if quote is None or drone.name in placement.gaps or drone.kind not in job.kinds or drone.ends_at is None:
            continue
        if not drone.size.holds(job.need) or drone.size.cores - drone.used.cores >= job.need.cores:
            continue
        if (gathered := placement.outlook.gathered_at(drone, job.need.cores)) is None:
            continue
        at, idle_s = gathered
        left_s = drone.ends_at - at
        if left_s < quote.needs_s or (left_s < quote.safe_s and drone.ends_at - now > placement.guess_within_s(job)):
            continue
        price = quote.own + quote.risk(left_s) + wait_price * (at - now)
        gain = job.need.cores * (wait_price * (otherwise_s - (at - now)) - quote.risk(left_s))
        if always or stuck or (price <= placement.ceilings[job.id] and gain > idle_s * quote.tariff.held):
            offers.append((at if always else price + idle_s * quote.tariff.held / job.need.cores, drone.name, at))
    if not offers:
        return None
    _, name, at = min(offers)
    return name, int(at) + 1


def _otherwise_s(placement: "Placement", job: JobClass) -> float:
    """Until it would start without a reservation."""
    quotes = placement.quotes_for(job)
    coming = [
        placement.outlook.arrival_s(room.drone, placement.shapes[room.key])
        for room, _ in placement.placed[job.id]
        if room.drone and not room.drone.kind
    ]
    if placement.waiting[job.id]:
        # Narrower jobs take cores as they come free, so it may wait as long again, and more.
        return max([2 * (placement.now - job.waiting_since), *(2 * q.wait_s for q in quotes.values() if q.full)])
    return min([*coming, *(quotes[key].shape.start_s for key in placement.launched_for.get(job.id, ()))], default=0)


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
