"""What we write to the pool: routes and reasons on jobs, orders for drones, the board, and dead drones' end."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import htcondor2
from classad2 import ClassAd, ExprTree, quote

from overlay.model.plan import Route
from overlay.model.wording import one_line
from overlay.pool import routing
from overlay.pool.board import board_ad
from overlay.pool.messages import CANNOT_ORDER, REFUSES_EDITS, Screening, Steer
from overlay.pool.orders import Orders, wanted_orders
from overlay.pool.queue import Queue, Waiting
from overlay.pool.reasons import Reasons
from overlay.pool.routing import Change, Lease
from overlay.pool.scan import JobId
from overlay.pool.watcher import Watcher

# A route lasts two to three steps, and is renewed when less than one is left. A step is the longest of these.
SHORTEST_STEP_S, STEP_CYCLES, STEP_PER_JOB_S = 60, 2, 0.003
REFUSED_PAUSE_S = 60
CANNOT_EDIT = "jobs get no routes and are not put off, and one that was cut short may land in too short a drone again"
CANNOT_WITHDRAW = "the slots of a drone that is killed outright attract jobs until their ads expire"
WITHDRAWN_WITHIN_S = 10


class Steering:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._orders = Orders()
        self._reasons = Reasons(watcher)
        self._applied_at = math.inf
        self._withdrawn_at: dict[str, float] = {}

    def apply(self, request: Steer) -> list[str]:
        """Returns what could not be done."""
        if not self._watcher.instance:  # a new process, which has seen nothing yet
            return []
        now = time.monotonic()
        # A daemon that is slower than it means to be is not dead.
        cycle_s, self._applied_at = max(request.cycle_s, min(now - self._applied_at, 120)), now
        deadline = now + min(10, max(2, request.cycle_s / 3))
        problems = [
            *self.withdraw(request.dead),
            *self.order(request, cycle_s),
            *self.route(request, cycle_s, deadline),
        ]
        self.inform(request, cycle_s, deadline)
        return problems

    def inform(self, request: Steer, cycle_s: float, deadline: float) -> None:
        """What is only for people to read comes last."""
        if request.board is not None:
            with suppress(htcondor2.HTCondorException):  # the next one is due in a few cycles
                self._watcher.collector.advertise([board_ad(self._watcher.instance, request.board)])
        for queue in self._watcher.queues.values():
            if not queue.error and queue.refused_at is None:
                self._reasons.write(queue, request, _lease(queue, cycle_s), deadline)

    def order(self, request: Steer, cycle_s: float) -> Iterator[str]:
        watcher, orders = self._watcher, wanted_orders(request.orders, request.drains, request.braked)
        watcher.drained, watcher.braked = frozenset(request.drains), frozenset(request.braked)
        # A job that we cannot see or edit would wait for its route for ever. An unreadable one spoils it for no other.
        blind = any(q.error or q.refused_at is not None for q in watcher.queues.values())
        screening = Screening.NONE if blind or not watcher.queues else request.screening
        taken = self._orders.post(
            watcher.collector, watcher.instance, orders, cycle_s=cycle_s, drones=watcher.drones, screening=screening
        )
        if orders and not taken:
            yield f"the collector takes no orders, so {CANNOT_ORDER}. Run `overlay check --connect`"

    def route(self, request: Steer, cycle_s: float, deadline: float) -> Iterator[str]:
        for queue in self._watcher.queues.values():
            if queue.error or time.monotonic() - (queue.refused_at or -math.inf) < REFUSED_PAUSE_S:
                continue
            try:
                if queue.refused_at is None or routing.try_an_edit(queue):
                    queue.refused_at = None
                    routing.write(queue, self._changes(queue, request, cycle_s), deadline)
            except PermissionError as error:
                queue.refused_at = time.monotonic()
                cause = f"{REFUSES_EDITS.format(queue.name)} ({one_line(str(error))})"
                yield f"{cause}, so {CANNOT_EDIT}. `overlay check --connect` names the missing right"
            except htcondor2.HTCondorException:
                queue.rescan()  # which says so if the schedd is still away, and else how far we got

    def _changes(self, queue: Queue, request: Steer, cycle_s: float) -> Iterator[Change]:
        instance, lease = self._watcher.instance, _lease(queue, cycle_s)
        routes, unjudged = {route.job_class: route for route in request.routes}, set(request.unjudged)
        due_before = {step.job_class: step.due_before for step in request.reductions}
        for job_class, home, ids in self._watcher.members.values():
            if home is not queue or (job_class.inputs and job_class.inputs.awaited):
                continue
            parts = request.parts.get(job_class.id, {})
            alike: dict[tuple[str, bool, bool, tuple[object, ...]], list[JobId]] = {}
            for job, group in queue.alike(ids):
                if (job_class.id, cluster := group[0][0]) not in unjudged:
                    part, state = parts.get(cluster, job_class.id), (job.starts, job.tries, job.marks, job.outrun_s)
                    reduced = job.marks.reduced and job.keeps_its_mode
                    if part in due_before and (terms := self._watcher.reducible(queue, job)):
                        reduced = terms.first_deadline < due_before[part]
                    alike.setdefault((part, _is_screened(job, request.screening), reduced, state), []).extend(group)
            for (part, screened, reduced, _), group in alike.items():
                job, route = queue.waiting[group[0]], routes.get(part)
                fallback_s = self._watcher.matcher.fallback_s(job, job_class)
                if screened and route is None:
                    # It gets past the screening by a route that asks what a drone would ask of it without one.
                    plain_s = job.profile.declared_s or self._watcher.matcher.interest.default_runtime_s
                    route = Route(job_class=part, runtime_s=max(plain_s, fallback_s), reason="")
                ours = routing.written(route, instance, job_class, job) if route and not job.marks.is_owners else None
                marks = routing.wanted(job, ours, instance, fallback_s, lease, reduced=reduced)
                if marks != job.marks:
                    yield Change(group, job, marks, route.reason if route else "")

    def withdraw(self, drones: Sequence[str]) -> Iterator[str]:
        """A refusal may be silent here too, and shows as an ad that stays."""
        now = time.monotonic()
        self._withdrawn_at = {name: self._withdrawn_at.get(name, now) for name in drones}
        if now - min(self._withdrawn_at.values(), default=now) > WITHDRAWN_WITHIN_S:
            yield f"the collector lets overlay withdraw no ad, so {CANNOT_WITHDRAW}. Run `overlay check --connect`"
        for name in drones:
            drone, _, node = name.partition("@")
            its = f"OverlayDrone =?= {quote(drone)}" + (f" && OverlayNode =?= {quote(node)}" if node else "")
            query = {"MyType": "Query", "TargetType": "Machine", "Requirements": ExprTree(its)}
            with suppress(htcondor2.HTCondorException):  # the ad stays, and drains and routes must still be written
                self._watcher.collector.advertise([ClassAd(query)], "INVALIDATE_STARTD_ADS")


def _lease(queue: Queue, cycle_s: float) -> Lease:
    now, step_s = time.time(), max(SHORTEST_STEP_S, STEP_CYCLES * cycle_s, STEP_PER_JOB_S * len(queue.waiting))
    step_s = math.ceil(step_s / SHORTEST_STEP_S) * SHORTEST_STEP_S
    return Lease(now, now + step_s, (int(now) // step_s + 3) * step_s)


def _is_screened(job: Waiting, screening: Screening) -> bool:
    """True of at least those jobs that the drones screen."""
    return bool(screening and (job.leeway or job.link or (screening is Screening.GROUPS and job.profile.in_group)))
