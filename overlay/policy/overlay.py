"""The default policy: every job goes where its bill is lowest."""

from collections.abc import Mapping
from typing import ClassVar

from msgspec.structs import replace

from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.policy.bill import Bill
from overlay.policy.common import take_first_steps
from overlay.policy.draining import drain_dear_drones, drain_sparse_drones
from overlay.policy.gaps import remembered
from overlay.policy.launching import launch_best_first
from overlay.policy.placement import Placement
from overlay.policy.reservations import reserve_for_wide_jobs
from overlay.policy.routing import steer
from overlay.policy.spare import hesitation, keep_spare_room


class OverlayPolicy:
    options: ClassVar[Mapping[str, float]] = {}

    def plan(self, snapshot: Snapshot) -> Plan:
        provision(placement := Placement(snapshot))
        reserve_for_wide_jobs(placement)
        return finish(placement)


def provision(placement: Placement) -> None:
    take_first_steps(placement)
    launch_best_first(placement, hesitation=hesitation(placement))


def finish(placement: Placement) -> Plan:
    memory = drain_sparse_drones(placement) | drain_dear_drones(placement)
    memory |= keep_spare_room(placement)
    routes, orders, steered = steer(placement)
    plan = placement.plan(memory=memory | steered | remembered(placement.gaps))
    return replace(plan, routes=routes, orders=orders)


def bills(snapshot: Snapshot, job_class: str) -> list[Bill]:
    """For one job of a class, on each shape that fits it, the lowest first."""
    placement = Placement(snapshot)
    if (job := next((job for job in placement.jobs if job.id == job_class), None)) is None:
        return []
    placement.waiting[job.id] = max(1, placement.waiting[job.id])
    placement.new_drones(job)
    made = []
    for shape in placement.shapes_for(job):
        quote = placement.quotes_for(job)[shape.key]
        note = placement.refusal(shape) or ("" if quote.fresh_s else "a new drone could kill it after too long a run")
        made.append(quote.bill(job, snapshot.policy, placement.wait_price(job), note))
    return sorted(made, key=lambda bill: bill.total)
