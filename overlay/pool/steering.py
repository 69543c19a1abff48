"""What we write to the pool: routes on jobs, orders for drones to fetch, and the end of dead drones' ads."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import htcondor2
from classad2 import ClassAd, ExprTree, quote

from overlay.model.plan import Route
from overlay.model.wording import one_line
from overlay.pool import routing
from overlay.pool.messages import Steer
from overlay.pool.orders import Orders, wanted_orders
from overlay.pool.queue import JobId, Queue
from overlay.pool.routing import Change, Lease
from overlay.pool.watcher import Watcher

# A route lasts two to three steps, and is renewed when less than one is left. A step is the longest of these.
SHORTEST_STEP_S, STEP_CYCLES, STEP_PER_JOB_S = 60, 2, 0.003
REFUSED_PAUSE_S = 60
CANNOT_EDIT = "jobs get no routes, and one that a drone's end cut short may land in too short a drone again"
CANNOT_ORDER = "drones keep no room for a job and cannot be drained: they go only when idle or out of time"
CANNOT_WITHDRAW = "the slots of a drone that is killed outright attract jobs until their ads expire"
WITHDRAWN_WITHIN_S = 10


class Steering:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._orders = Orders()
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
        return [
            *self.withdraw(request.dead),
            *self.order(request, cycle_s),
            *self.route(request.routes, cycle_s, deadline),
        ]

    def order(self, request: Steer, cycle_s: float) -> Iterator[str]:
        watcher, orders = self._watcher, wanted_orders(request.orders, request.drains)
        watcher.drained = frozenset(request.drains)
        taken = self._orders.post(watcher.collector, watcher.instance, orders, cycle_s=cycle_s, drones=watcher.drones)
        if orders and not taken:
            yield f"the collector takes no orders, so {CANNOT_ORDER}. Run `overlay check --connect`"

    def route(self, routes: Sequence[Route], cycle_s: float, deadline: float) -> Iterator[str]:
        by_class = {route.job_class: route for route in routes}
        for queue in self._watcher.queues.values():
            if queue.error or time.monotonic() - (queue.refused_at or -math.inf) < REFUSED_PAUSE_S:
                continue
            try:
                if queue.refused_at is None or routing.try_an_edit(queue):
                    queue.refused_at = None
                    routing.write(queue, self._changes(queue, by_class, cycle_s), deadline)
            except PermissionError as error:
                queue.refused_at = time.monotonic()
                cause = f"cannot edit jobs at {queue.name} ({one_line(str(error))})"
                yield f"{cause}, so {CANNOT_EDIT}. `overlay check --connect` names the missing right"
            except htcondor2.HTCondorException:
                queue.rescan()  # which says so if the schedd is still away, and else how far we got

    def _changes(self, queue: Queue, routes: dict[str, Route], cycle_s: float) -> Iterator[Change]:
        instance, now = self._watcher.instance, time.time()
        step_s = max(SHORTEST_STEP_S, STEP_CYCLES * cycle_s, STEP_PER_JOB_S * len(queue.waiting))
        step_s = math.ceil(step_s / SHORTEST_STEP_S) * SHORTEST_STEP_S
        lease = Lease(now, now + step_s, (int(now) // step_s + 3) * step_s)
        for job_class, home, ids in self._watcher.members.values():
            if home is not queue:
                continue
            alike: dict[tuple[object, ...], list[JobId]] = {}
            for job_id in ids:
                if job := queue.waiting.get(job_id):
                    alike.setdefault((job.starts, job.tries, job.marks, job.outrun_s), []).append(job_id)
            for group in alike.values():
                job, route = queue.waiting[group[0]], routes.get(job_class.id)
                ours = routing.written(route, instance, job_class, job) if route and not job.marks.is_owners else None
                marks = routing.wanted(job, ours, instance, self._watcher.matcher.fallback_s(job, job_class), lease)
                if marks != job.marks:
                    yield Change(group, job, marks)

    def withdraw(self, drones: Sequence[str]) -> Iterator[str]:
        """A refusal may be silent here too, and shows as an ad that stays."""
        now = time.monotonic()
        self._withdrawn_at = {name: self._withdrawn_at.get(name, now) for name in drones}
        if now - min(self._withdrawn_at.values(), default=now) > WITHDRAWN_WITHIN_S:
            yield f"the collector lets overlay withdraw no ad, so {CANNOT_WITHDRAW}. Run `overlay check --connect`"
        for name in drones:
            query = {
                "MyType": "Query",
                "TargetType": "Machine",
                "Requirements": ExprTree(f"OverlayDrone =?= {quote(name)}"),
            }
            with suppress(htcondor2.HTCondorException):  # the ad stays, and drains and routes must still be written
                self._watcher.collector.advertise([ClassAd(query)], "INVALIDATE_STARTD_ADS")
