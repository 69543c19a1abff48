"""The default policy: one packing pass, the best utility per cost first."""

import heapq
from collections.abc import Mapping
from typing import ClassVar

from overlay.model.plan import Plan
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot
from overlay.policy.backups import back_up_slow_drones, queue_waits
from overlay.policy.bill import LEAST_PRICE, drone_cost, waiting_cost, work_s
from overlay.policy.common import begin_plan
from overlay.policy.draining import drain_dear_drones, drain_sparse_drones
from overlay.policy.packing import Load, Packing, describe

# However dear the only free site is, no job waits longer for a cheaper one.
LONGEST_PATIENCE_S = 12 * 3600


class OverlayPolicy:
    options: ClassVar[Mapping[str, float]] = {}

    def plan(self, snapshot: Snapshot) -> Plan:
        packing = begin_plan(snapshot)
        waits = queue_waits(packing)
        _launch_best_first(packing, waits)
        back_up_slow_drones(packing, waits)
        packing.cancel_unneeded()
        return packing.plan(memory=drain_sparse_drones(packing) | drain_dear_drones(packing))


def _launch_best_first(packing: Packing, waits: Mapping[str, float]) -> None:
    if not any(packing.waiting.values()):
        return
    busy_cores = sum(drone.used.cores for drone in packing.snapshot.drones)

    def offer(shape: Shape) -> tuple[float, int, int, str, Load] | None:
        if not packing.takers(shape) or packing.refusal(shape) or not (load := packing.fill(shape)):
            return None
        utility = sum(job.need.cores * count * job.runtime_s * packing.urgency(job) for job, count in load)
        # The drone is held for its longest job. Other jobs will take up what these leave, the more so in a busy pool.
        unused_s = shape.size.cores * max(job.runtime_s for job, _ in load) - work_s(load)
        paid_s = work_s(load) + unused_s * shape.size.cores / (shape.size.cores + busy_cores)
        money = max(shape.price, LEAST_PRICE) * paid_s / 3600
        cost = money + waiting_cost(packing, load, waits.get(shape.key, 0))
        # Between equals a small drone wins, since one straggler holds less of it, unless drones are what is limited.
        size = shape.size.cores if packing.sites[shape.site].limits.drones is None else -shape.size.cores
        return -float(f"{utility / cost:.6g}"), size, shape.walltime_s, shape.key, load

    offers = [made for shape in packing.shapes.values() if (made := offer(shape))]
    heapq.heapify(offers)
    while offers:
        # An offer tends to get worse as jobs are provided for, so just the best one is made again.
        shape = packing.shapes[heapq.heappop(offers)[3]]
        if (made := offer(shape)) is None:
            continue
        if not offers or made[:4] <= offers[0][:4]:
            if packing.snapshot.policy.thrifty and (reason := _reason_to_wait(packing, shape, made[4])):
                packing.passed_over[shape.key] = reason
                continue
            packing.launch(shape, made[4], describe(made[4], shape, packing.now))
        heapq.heappush(offers, made)


def _reason_to_wait(packing: Packing, shape: Shape, load: Load) -> str | None:
    """Jobs wait for room at a cheaper site that is full, while that costs less than this drone's premium."""
    lead = load[0][0]
    cheaper = [
        s for s in packing.shapes_for(lead) if s.price < shape.price and packing.allowances[s.site].is_only_full(s)
    ]
    if not cheaper or (waited_s := packing.now - lead.waiting_since) >= LONGEST_PATIENCE_S:
        return None
    cheapest = min(cheaper, key=lambda other: other.price)
    backlog = [(job, packing.waiting[job.id]) for job in packing.takers(shape)]
    backlog_s = work_s(backlog) / sum(packing.allowances[site].cores for site in {other.site for other in cheaper})
    # Launching spares this load the whole backlog. The time already waited stands for what cannot be foreseen.
    waiting = waiting_cost(packing, load, backlog_s + waited_s)
    premium = drone_cost(shape, load) - cheapest.price * work_s(load) / 3600
    if waiting >= premium:
        return None
    return f"it would cost {premium:.3g} more than {cheapest.key}, and waiting for room there only {waiting:.3g}"
