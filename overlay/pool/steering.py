"""What we write to the pool: routes on jobs, orders for drones to fetch, and the end of dead drones' ads."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import htcondor2
from classad2 import ClassAd, ExprTree, quote

from overlay.model.plan import Route
from overlay.model.wording import one_line
from overlay.pool import ads
from overlay.pool.messages import Steer
from overlay.pool.watcher import Watcher

# A route lasts two to three such steps, and is renewed when less than one is left.
EXPIRY_STEP_S = 900
REFUSED_PAUSE_S = 300
ORDER_LIFETIME_S = 600
CANNOT_EDIT = "a job that a drone's end cut short may land in too short a drone again"
CANNOT_DRAIN = "drones cannot be drained, and go only when idle or out of time"
CANNOT_WITHDRAW = "the slots of a drone that is killed outright attract jobs until their ads expire"
WITHDRAWN_WITHIN_S = 10


class Steering:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._refused_at: dict[str, float] = {}
        self._ordered: set[str] = set()
        self._withdrawn_at: dict[str, float] = {}

    def apply(self, request: Steer) -> list[str]:
        """Returns what could not be done."""
        return [*self.withdraw(request.dead), *self.drain(request.drains), *self.route(request.routes)]

    def route(self, routes: Sequence[Route]) -> Iterator[str]:
        """Write what differs from the jobs' present routes. Yields what could not be done."""
        now = time.time()
        expires_at = (int(now) // EXPIRY_STEP_S + 3) * EXPIRY_STEP_S
        for route in routes:
            if route.job_class not in self._watcher.members:
                continue
            _, queue, ids = self._watcher.members[route.job_class]
            if now - self._refused_at.get(queue.name, 0) < REFUSED_PAUSE_S:
                continue
            due = sorted(
                job_id
                for job_id in ids
                if (job := queue.waiting[job_id]).marks.runtime_s != route.runtime_s
                or (job.marks.expires_at or 0) < now + EXPIRY_STEP_S
            )
            try:
                for cluster, jobs in groupby(due, key=lambda job_id: job_id[0]):
                    chosen = f"ClusterId == {cluster} && member(ProcId, {{{', '.join(str(proc) for _, proc in jobs)}}})"
                    # The expiry goes first: a route without one would hold for ever.
                    _edit(queue.schedd, chosen, OverlayRouteExpires=expires_at, OverlayRuntime=route.runtime_s)
            except htcondor2.HTCondorException as error:
                self._refused_at[queue.name] = now
                cause = f"cannot edit jobs at {queue.name} ({one_line(str(error))})"
                yield f"{cause}, so {CANNOT_EDIT}. `overlay check --connect` names the missing right"
                continue
            for job_id in due:
                queue.waiting[job_id] = queue.waiting[job_id]._replace(
                    marks=queue.waiting[job_id].marks._replace(runtime_s=route.runtime_s, expires_at=expires_at)
                )

    def drain(self, drones: Sequence[str]) -> Iterator[str]:
        """Keep an order in the collector for each. A refusal is silent, and shows as an order that never arrives."""
        if not drones:
            return
        posted = posted_orders(self._watcher.collector)
        if self._ordered and not self._ordered & posted.keys():
            yield f"the collector takes no orders, so {CANNOT_DRAIN}. Run `overlay check --connect`"
        due = {name for name in drones if time.time() - posted.get(name, 0) > ORDER_LIFETIME_S / 2}
        self._ordered = due
        if due:
            post_orders(self._watcher.collector, sorted(due), ORDER_LIFETIME_S)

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


def _edit(schedd: htcondor2.Schedd, constraint: str, **values: int) -> None:
    try:
        for name, value in values.items():
            schedd.edit(constraint, name, str(value))
    except htcondor2.HTCondorException:
        # The error is the same for jobs that have just left the queue as for a missing right.
        if schedd.query(constraint, ["ProcId"], limit=1):
            raise


def post_orders(collector: htcondor2.Collector, drones: Sequence[str], lifetime_s: int) -> None:
    order = {"MyType": "OverlayOrder", "OverlayDrain": True, "ClassAdLifetime": lifetime_s}
    collector.advertise([ClassAd({**order, "Name": name}) for name in drones])


def posted_orders(collector: htcondor2.Collector) -> dict[str, float]:
    found = collector.query(htcondor2.AdType.Any, 'MyType == "OverlayOrder"', ["Name", "LastHeardFrom"])
    return {ads.text(ad, "Name"): ads.number(ad, "LastHeardFrom") or 0 for ad in found}
