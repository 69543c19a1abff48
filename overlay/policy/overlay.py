"""The default policy: every job goes where its bill is lowest."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from msgspec.structs import replace

from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Timetable
from overlay.policy.bill import Bill
from overlay.policy.common import take_first_steps
from overlay.policy.deferral import hold_back, in_play
from overlay.policy.draining import drain_dear_drones, drain_sparse_drones
from overlay.policy.gaps import remembered
from overlay.policy.launching import launch_best_first
from overlay.policy.market import OPTIONS
from overlay.policy.placement import Placement
from overlay.policy.reservations import reserve_for_wide_jobs
from overlay.policy.routing import steer
from overlay.policy.spare import hesitation, keep_spare_room
from overlay.policy.stages import expected_jobs
from overlay.policy.timetable import timetable


class OverlayPolicy:
    options: ClassVar[Mapping[str, float]] = OPTIONS

    def plan(self, snapshot: Snapshot) -> Plan:
        return keep_to(snapshot, timetable(snapshot))


def keep_to(
    snapshot: Snapshot, times: Timetable | None, improve: Callable[[Placement], Placement] | None = None
) -> Plan:
    """Provide for the jobs that are not put off, and for the stages that are about to come."""
    bookings = times.bookings if times else {}
    jobs = in_play(snapshot, bookings) if bookings else snapshot.jobs
    if expected := expected_jobs(snapshot):
        jobs, bookings = (*jobs, *(job for job, _ in expected)), bookings | {job.id: its for job, its in expected}
    provision(placement := Placement(snapshot if jobs is snapshot.jobs else replace(snapshot, jobs=jobs), bookings))
    placement = improve(placement) if improve else placement
    reserve_for_wide_jobs(placement)
    plan = finish(placement)
    if expected:
        plan = replace(plan, waits={job.id: plan.waits[job.id] for job in snapshot.jobs if job.id in plan.waits})
    return hold_back(snapshot, times, plan) if times else plan


def provision(placement: Placement) -> None:
    take_first_steps(placement)
    launch_best_first(placement, hesitation=hesitation(placement))


def finish(placement: Placement) -> Plan:
    memory = drain_sparse_drones(placement) | drain_dear_drones(placement)
    memory |= keep_spare_room(placement) | placement.rush()
    routes, orders, steered = steer(placement)
    plan = placement.plan(memory=memory | steered | remembered(placement.gaps))
    placement.prospects.clear()  # they point back at it, so it would stay until a full collection of garbage
    return replace(plan, routes=routes, orders=orders)


def bills(snapshot: Snapshot, job_class: str) -> list[Bill]:
    """For one job of a class, on each shape that fits it, the lowest first."""
    placement = Placement(snapshot)
    if (job := next((job for job in placement.jobs if job.id == job_class), None)) is None:
        return []
    placement.waiting[job.id] = max(1, placement.waiting[job.id])
    prospects = placement.reconsider(job)
    made = []
    for shape in placement.shapes_for(job):
        quote = placement.quotes_for(job)[shape.key]
        note = placement.refusal(shape) or ("" if quote.fresh_s else "a new drone could kill it after too long a run")
        made.append(quote.bill(job, snapshot.policy, placement.wait_price(job), prospects.wait_s(quote), note))
    return sorted(made, key=lambda bill: bill.total)
