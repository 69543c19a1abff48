"""Gathering a drone's cores for a wide job, which narrower ones would otherwise take one by one."""

from overlay.model.drone import Drone
from overlay.model.job import JobClass
from overlay.model.plan import Gap
from overlay.policy.placement import Placement

MOST_RESERVATIONS = 8  # that one plan looks for
# While every site is full and waiting has a price: a job first waits for this many times `ageing`,
# and at most this share of the busy cores, and one job's, is gathered at a time.
CROWDED_AGEING, MOST_GATHERED = 2, 0.02


def reserve_for_wide_jobs(placement: Placement, *, always: bool = False) -> None:
    """Gather cores where that starts a job sooner by more than the idle cores cost, or `always` for the first job."""
    rooms = [room for room in placement.serving if room.drone and room.drone.jobs and not room.laid]
    made = 0
    for job in placement.jobs:
        if job.need.cores < 2 or job.stale or made == MOST_RESERVATIONS:
            continue
        if job.id in placement.patient and not (job.routable and placement.shapes_for(job)):
            continue
        if (short := placement.unserved(job)) <= 0:
            continue
        young = placement.now - job.waiting_since < placement.settings.patience_s
        if not always and ((young and not _is_stuck(placement, job)) or _is_crowded_out(placement, job)):
            continue
        if sum(gap.for_cores == job.need.cores for gap in placement.gaps.values()) < short:
            made += 1
            if best := _best_reservation(placement, job, [room.drone for room in rooms if room.drone], always):
                placement.gaps[best[0]] = Gap(began_at=placement.now, ends_at=best[1], for_cores=job.need.cores)
        if always:
            return


def _is_crowded_out(placement: Placement, job: JobClass) -> bool:
    """Where no more can be launched, a core that idles is work undone, which every later job waits for too."""
    if not placement.settings.thrifty or job.id in placement.bookings or not _is_stuck(placement, job):
        return False
    gathered = sum(gap.for_cores for gap in placement.gaps.values())
    young = placement.now - job.waiting_since < CROWDED_AGEING * placement.settings.ageing_s
    return young or gathered > MOST_GATHERED * placement.busy_cores


def _is_stuck(placement: Placement, job: JobClass) -> bool:
    """No drone is on its way for it, and none could be launched."""
    return placement.waiting[job.id] > 0 and placement.is_refused(job)


def _best_reservation(placement: Placement, job: JobClass, drones: list[Drone], always: bool) -> tuple[str, int] | None:
    now, wait_price, quotes = placement.now, placement.wait_price(job), placement.quotes_for(job)
    stuck = _is_stuck(placement, job)
    otherwise_s = _otherwise_s(placement, job)
    offers = []
    for drone in drones:
        quote = quotes.get(drone.shape_key)
        if quote is None or drone.name in placement.gaps or drone.kind not in job.kinds or drone.ends_at is None:
            continue
        if job.id in placement.patient and quote.shape not in placement.shapes_for(job):
            continue
        widest = max(free.cores for free in drone.free_by_node or (drone.size.plus(drone.used, -1),))
        if not drone.size.holds(job.need) or widest >= job.need.cores:
            continue
        if (gathered := placement.outlook.gathered_at(drone, drone.sure_to_hold(job.need.cores))) is None:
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


def _otherwise_s(placement: Placement, job: JobClass) -> float:
    """Until it would start without a reservation."""
    quotes = placement.quotes_for(job)
    coming = [
        placement.outlook.arrival_s(room.drone, placement.shapes[room.key])
        for room, _ in placement.placed[job.id]
        if room.drone and not room.drone.kind
    ]
    if placement.waiting[job.id]:
        # Narrower jobs take cores as they come free, so it may wait as long again, and more.
        prospects = placement.prospects.get(job.id)  # a solver's placement has none
        waits_s = [prospects.wait_s(quote) for quote in quotes.values() if prospects and quote.key in prospects.full]
        return 2 * max([placement.now - job.waiting_since, *waits_s])
    return min([*coming, *(quotes[key].shape.start_s for key in placement.launched_for.get(job.id, ()))], default=0)
