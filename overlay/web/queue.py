"""A cycle's waiting and running jobs, by account and in the order of their ids."""

import asyncio
import heapq
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from overlay.daemon.live import Cycle
from overlay.daemon.notices import reasons
from overlay.model.footprint import Rates
from overlay.model.history import JobRun
from overlay.model.job import JobClass, RunningJob
from overlay.model.plan import Route
from overlay.model.wording import one_line
from overlay.web.rates import Pace
from overlay.web.route import Call

JobKey = tuple[str, int, int]  # schedd, cluster and process
PIECE = 500


class WaitingClass(Struct, frozen=True, gc=False):
    job: JobClass
    route: Route | None
    reason: str
    detail: str  # for admins: it may tell of budgets, of others' work, and of what a site has said


class Started(Struct, frozen=True, gc=False):
    run: JobRun
    expected: RunningJob | None
    rates: Rates | None  # None on a machine that is not ours


Entry = WaitingClass | Started


class _Stretch(NamedTuple):
    last: JobKey
    first_proc: int
    entry: Entry


def key_of(job: str) -> JobKey | None:
    found = re.fullmatch(r"([^#]+)#([0-9]{1,10})\.([0-9]{1,10})(#.*)?", job)
    return (found[1], int(found[2]), int(found[3])) if found else None


class Queue:
    def __init__(self, cycle: Cycle) -> None:
        self.cycle = cycle
        self.schedds: set[str] = set()
        self._lists: dict[tuple[str | None, str], list[_Stretch]] = {}  # by account, or None for all, and state

    @classmethod
    async def of(cls, call: Call) -> Self:
        queue, pace = cls(cycle := call.cycle), call.kept(Pace)
        public = await asyncio.to_thread(reasons, cycle.snapshot, cycle.plan)
        for state, stretches in (("waiting", _waiting(cycle, public)), ("running", _running(cycle))):
            for number, (account, stretch) in enumerate(stretches, 1):
                queue.schedds.add(stretch.last[0])
                for whose in (account, None):
                    queue._lists.setdefault((whose, state), []).append(stretch)
                if number % PIECE == 0:
                    await pace.give_way()
        for its in queue._lists.values():
            its.sort(key=itemgetter(0))
            if len(its) > PIECE:
                await pace.give_way()
        return queue

    def after(self, key: JobKey, account: str | None, state: str | None) -> Iterator[tuple[JobKey, Entry]]:
        lists = (self._lists.get((account, each), []) for each in ([state] if state else ["waiting", "running"]))
        return heapq.merge(*(_following(its, key) for its in lists), key=itemgetter(0))

    def find(self, key: JobKey, account: str | None) -> Entry | None:
        found = next(self.after((key[0], key[1], key[2] - 1), account, None), None)
        return found[1] if found and found[0] == key else None


def _following(stretches: list[_Stretch], key: JobKey) -> Iterator[tuple[JobKey, Entry]]:
    for at in range(bisect_right(stretches, key, key=itemgetter(0)), len(stretches)):
        (schedd, cluster, last_proc), first_proc, entry = stretches[at]
        if (schedd, cluster) == key[:2]:
            first_proc = max(first_proc, key[2] + 1)
        yield from (((schedd, cluster, proc), entry) for proc in range(first_proc, last_proc + 1))


def _waiting(cycle: Cycle, public: dict[str, str]) -> Iterator[tuple[str, _Stretch]]:
    planned = {job.id: job for job in cycle.snapshot.jobs}
    routes = {route.job_class: route for route in cycle.plan.routes}
    entries: dict[str, WaitingClass] = {}
    for seen in cycle.view.jobs:
        members, parts = cycle.view.members[seen.id], cycle.sorted.parts.get(seen.id, {})
        for at in range(0, len(members.stretches), 3):
            cluster, first, last = members.stretches[at : at + 3]
            if (class_id := parts.get(cluster, seen.id)) not in entries:
                entries[class_id] = _explained(cycle, planned.get(class_id, seen), routes.get(class_id), public)
            yield seen.owner, _Stretch((members.schedd, cluster, last), first, entries[class_id])


def _explained(cycle: Cycle, job: JobClass, route: Route | None, public: dict[str, str]) -> WaitingClass:
    if job.stale:
        reason = "its schedd does not answer"
    elif cycle.snapshot.stale:
        reason = "nothing is launched while the pool cannot be seen"
    else:
        reason = public.get(job.id, "its workflow is being read")
    return WaitingClass(job, route, reason, one_line(cycle.plan.waits.get(job.id, ""), 2000))


def _running(cycle: Cycle) -> Iterator[tuple[str, _Stretch]]:
    rates = {shape.key: Rates.at_present(site, shape) for site in cycle.snapshot.sites for shape in site.shapes}
    prices = {drone.name: drone.price for drone in cycle.snapshot.drones}
    counts: Counter[str] = Counter()
    for run in cycle.view.running:
        # The forecast lists a drone's jobs in the order of the view.
        ends, number = cycle.forecast.jobs.get(run.drone, ()), counts[run.drone]
        counts[run.drone] += 1
        if (its := rates.get(run.shape)) and (price := prices.get(run.drone, its.price)) != its.price:
            its = replace(its, price=price)
        if key := key_of(run.job):
            yield run.account or "", _Stretch(key, key[2], Started(run, ends[number] if ends else None, its))
