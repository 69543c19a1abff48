"""Launching elsewhere for jobs whose drone is stuck in a site's queue.

The stuck drone keeps its place, and whichever starts second is cancelled.
"""

from collections import Counter
from collections.abc import Mapping

from overlay.model.drone import NOT_STARTED
from overlay.model.job import JobClass
from overlay.model.wording import span
from overlay.policy.bill import drone_cost, waiting_cost
from overlay.policy.packing import Packing, cores_of, describe, fill, fits


def queue_waits(packing: Packing) -> dict[str, float]:
    """By shape: how long its oldest pending drone has waited, if beyond our patience. As long again is expected."""
    waits: dict[str, float] = {}
    for room in packing.coming:
        if (drone := room.drone) and drone.state in NOT_STARTED:
            waited_s = packing.now - drone.requested_at
            if waited_s > waits.get(drone.shape_key, packing.snapshot.policy.patience_s):
                waits[drone.shape_key] = waited_s
    return waits


def back_up_slow_drones(packing: Packing, waits: Mapping[str, float]) -> None:
    if not waits:
        return
    rooms = [(room, room.drone.shape_key, room.drone.requested_at) for room in packing.coming if room.drone]
    # Room on its way at other shapes holds the backups of earlier cycles. Laying the jobs there too keeps those from
    # being cancelled, also when they have become slow in their turn: else none would reach the head of a queue.
    laid = [(key, packing.now - at, job, count) for room, key, at in rooms if key in waits for job, count in room.laid]
    stuck: dict[str, Counter[JobClass]] = {}
    for key, pending_s, job, count in laid:
        for room, other, _ in rooms:
            if count and other != key and other in job.shapes:
                count -= room.take(job, count)
        if count and not job.stale and pending_s > packing.snapshot.policy.patience_s:
            stuck.setdefault(key, Counter())[job] += count
    for key, jobs in stuck.items():
        while _back_up(packing, key, jobs, waits):
            pass


def _back_up(packing: Packing, slow: str, jobs: Counter[JobClass], waits: Mapping[str, float]) -> bool:
    """Both drones may start, so the wait must cost more than the whole backup."""
    offers = []
    for key, shape in packing.shapes.items():
        if key not in waits and not packing.refusal(shape):
            load = fill(shape, ((job, count) for job, count in jobs.items() if key in job.shapes and fits(job, shape)))
            if load and (cost := drone_cost(shape, load)) < waiting_cost(packing, load, waits[slow]):
                offers.append((cost / cores_of(load), key, load))
    if not offers:
        return False
    _, key, load = min(offers, key=lambda offer: offer[:2])
    shape = packing.shapes[key]
    packing.launch(
        shape, load, f"{slow} has kept a drone pending for {span(waits[slow])}; {describe(load, shape, packing.now)}"
    )
    jobs.subtract(dict(load))
    return True
