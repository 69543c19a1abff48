"""The default policy: one packing pass, the best utility per cost first."""

import heapq
from collections.abc import Mapping
from typing import ClassVar

from overlay.model.drone import NOT_STARTED, Drone
from overlay.model.job import JobClass
from overlay.model.plan import Plan
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot
from overlay.model.wording import span
from overlay.policy.common import begin_plan
from overlay.policy.packing import Load, Packing, Room, cores_of, describe, fill, fits

# What a free core-hour is taken to cost, so that among free shapes the one that is filled best still wins.
LEAST_PRICE = 1e-9
SPARSE_SHARE = 0.25
SPARSE_FOR_S = 600


class OverlayPolicy:
    options: ClassVar[Mapping[str, float]] = {}

    def plan(self, snapshot: Snapshot) -> Plan:
        packing = begin_plan(snapshot)
        queue_waits = _queue_waits(packing)
        _launch_best_first(packing, queue_waits)
        _back_up_slow_drones(packing, queue_waits)
        packing.cancel_unneeded()
        return packing.plan(memory=_drain_sparse_drones(packing))


def _queue_waits(packing: Packing) -> dict[str, float]:
    """By shape: how long its oldest pending drone has waited, where that is beyond our patience."""
    waits: dict[str, float] = {}
    for room in packing.coming:
        if (drone := room.drone) and drone.state in NOT_STARTED:
            waited_s = packing.now - drone.requested_at
            if waited_s > waits.get(drone.shape_key, packing.snapshot.policy.patience_s):
                waits[drone.shape_key] = waited_s
    return waits


def _bill(packing: Packing, shape: Shape, load: Load, queue_wait_s: float) -> float:
    """What running this load on a new drone costs: the drone, from boot to idle exit, and the jobs' wait for it."""
    held_s = max(job.runtime_s for job, _ in load) + shape.walltime_s - shape.usable_s + shape.idle_exit_s
    money = shape.size.cores * max(shape.price, LEAST_PRICE) * min(held_s, shape.walltime_s)
    return (money + packing.snapshot.policy.wait_price * _utility(packing, load) * queue_wait_s) / 3600


def _utility(packing: Packing, load: Load) -> float:
    return sum(job.need.cores * count * packing.urgency(job) for job, count in load)


def _launch_best_first(packing: Packing, queue_waits: dict[str, float]) -> None:
    def offer(shape: Shape) -> tuple[float, int, int, str, Load] | None:
        if not packing.takers(shape) or packing.refusal(shape) or not (load := packing.fill(shape)):
            return None
        utility = _utility(packing, load)
        waiting = packing.snapshot.policy.wait_price * utility * queue_waits.get(shape.key, 0)
        cost = shape.size.cores * max(shape.price, LEAST_PRICE) + waiting / max(job.runtime_s for job, _ in load)
        # Between equals, fewer and shorter drones are kinder to the site and to the budget.
        return -float(f"{utility / cost:.6g}"), -shape.size.cores, shape.walltime_s, shape.key, load

    offers = [made for shape in packing.shapes.values() if (made := offer(shape))]
    heapq.heapify(offers)
    while offers:
        # An offer only gets worse as jobs are provided for, so just the best one needs to be made again.
        shape = packing.shapes[heapq.heappop(offers)[3]]
        if (made := offer(shape)) is None:
            continue
        if not offers or made[:4] <= offers[0][:4]:
            packing.launch(shape, made[4], describe(made[4], shape, packing.now))
        heapq.heappush(offers, made)


def _back_up_slow_drones(packing: Packing, queue_waits: dict[str, float]) -> None:
    """Launch elsewhere for jobs whose drone is stuck in a queue, once their wait costs more than the other drone.

    The stuck drone keeps its place, and whichever starts second is cancelled. A drone that has been pending for some
    time is expected to need as long again.
    """
    if not queue_waits:
        return
    # Drones on their way that no job was laid on are the backups of earlier cycles.
    spare = [room for room in packing.coming if room.drone and room.drone.shape_key not in queue_waits]
    late = [room for room in packing.coming if room.drone and room.drone.shape_key in queue_waits]
    stuck: dict[str, Load] = {}
    for room in late:
        for job, count in list(room.laid):
            assert room.drone
            for other in spare:
                if count and other.drone and other.drone.shape_key in job.shapes:
                    count -= other.take(job, count)
            if count and not job.stale:
                stuck.setdefault(room.drone.shape_key, []).append((job, count))
    for room in late:
        # A backup that has become late in its turn must not be cancelled, or none would ever reach a queue's head.
        if not room.laid and (drone := room.drone):
            for job, count in (pair for key, load in stuck.items() if key != drone.shape_key for pair in load):
                if drone.shape_key in job.shapes:
                    room.take(job, count)
    for key, load in stuck.items():
        _back_up(packing, packing.shapes[key], load, queue_waits)


def _back_up(packing: Packing, slow: Shape, stuck: Load, queue_waits: dict[str, float]) -> None:
    left: dict[JobClass, int] = {}
    for job, count in stuck:
        left[job] = left.get(job, 0) + count
    while True:
        offers = []
        for shape in packing.shapes.values():
            if shape.key in queue_waits or packing.refusal(shape):
                continue
            if load := fill(shape, ((j, n) for j, n in left.items() if shape.key in j.shapes and fits(j, shape))):
                share = max(1.0, cores_of(load) / slow.size.cores)
                staying = _bill(packing, slow, load, queue_waits[slow.key] / share) * share
                if (bill := _bill(packing, shape, load, 0)) < staying:
                    offers.append((bill / cores_of(load), shape.key, load))
        if not offers:
            return
        _, key, load = min(offers, key=lambda offer: offer[:2])
        shape = packing.shapes[key]
        waited = f"{slow.key} has kept a drone pending for {span(queue_waits[slow.key])}"
        packing.launch(shape, load, f"{waited}; {describe(load, shape, packing.now)}")
        for job, count in load:
            left[job] -= count


def _drain_sparse_drones(packing: Packing) -> dict[str, float]:
    """Drain a drone that stays nearly empty while others have room for as much. Returns since when each has been."""
    sparse_since = {}
    sparse: list[tuple[Drone, Room]] = []
    for room in packing.serving:
        drone = room.drone
        if drone and not room.laid and not drone.standing and 0 < drone.used.cores <= SPARSE_SHARE * drone.size.cores:
            since = sparse_since[drone.name] = packing.snapshot.memory.get(drone.name, packing.now)
            if packing.now - since >= SPARSE_FOR_S:
                sparse.append((drone, room))
    if sparse:
        busy = [room for room in packing.serving if room.drone and room.drone.used.cores]
        spare_cores = sum(room.free.cores for room in busy)
        for drone, room in sorted(sparse, key=lambda pair: (-pair[0].price * pair[0].size.cores, pair[0].name)):
            if spare_cores - room.free.cores >= drone.used.cores:
                spare_cores -= room.free.cores + drone.used.cores
                use = f"{drone.used.cores} of its {drone.size.cores} cores"
                packing.retirements[drone.name] = f"it uses {use}, and other drones have room for such work"
    return sparse_since
