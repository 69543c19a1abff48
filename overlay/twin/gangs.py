"""Parallel jobs in the twin: the dedicated scheduler, and drones as drones/gang.conf makes them behave.

A trace without such jobs is run without these classes.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from heapq import heappush
from typing import Literal, NamedTuple

from msgspec.structs import replace

from overlay.model.drone import Outcome
from overlay.model.gang import PREFIX, SHUT, Address, Gang
from overlay.model.plan import Order
from overlay.model.resources import NOTHING
from overlay.model.runtime import needed_runtime
from overlay.policy.gangs.fit import misfit, room_in
from overlay.twin.cluster import Cluster
from overlay.twin.pilot import Pilot
from overlay.twin.queue import Queue
from overlay.twin.records import Attempt
from overlay.twin.traces.trace import need_of

TOO_LARGE = "it is a parallel job, and no site has a shape, the time and the limits for all its machines"


class GangQueue(Queue):
    @cached_property
    def parallel(self) -> dict[int, Gang]:
        """Waiting and running, by index in the trace."""
        return {}

    def gangs(self) -> tuple[Gang, ...]:
        return tuple(self.parallel.values())

    def return_gang(self, index: int, at: float, ran_s: float) -> None:
        """At once, unlike other jobs: its drones must not be taken for those of a job that has ended."""
        self._starts[index] += 1
        self._enqueue(index, at, int(ran_s))

    def give_up_all(self, reason: str) -> None:
        super().give_up_all(reason)
        for index in [index for index, gang in self.parallel.items() if gang.runs_on is None]:
            del self.parallel[index]
            self._give_up(index, reason)

    def _enqueue(self, index: int, since: float, ran_s: int) -> None:
        if not (job := self._trace.jobs[index]).machines:
            super()._enqueue(index, since, ran_s)
            return
        setup, now = self._world.setup, self._trace.epoch + since
        shapes, longest_s, _ = self._fit(job, need := need_of(job))
        runtime_s, basis = needed_runtime(
            declared_s=job.declared_s,
            default_s=self._default_runtime_s,
            ran_s=ran_s,
            restarts=self._starts[index],
            routed_s=0,
            longest_s=longest_s,
        )
        gang = Gang(
            id=str(Address("twin", index)),
            count=job.machines,
            need=need,
            runtime_s=runtime_s,
            basis=basis,
            waiting_since=now,
            shapes=tuple(key for key in shapes if not setup.designs[key].command),
        )
        able = (setup.designs[key].shape for key in gang.shapes)
        if all(misfit(gang, setup.site(s.site, (s,), None, None), s, setup.policy, now) for s in able):
            self._give_up(index, TOO_LARGE)
        else:
            self.parallel[index] = gang


class _Run(NamedTuple):
    start_s: float
    end_s: float
    members: Counter[Pilot]


class GangCluster(Cluster):
    """To other jobs, a gang's drone ends with its gap, or has ended. `Pilot.ends_s` says so; its record is true."""

    _queue: GangQueue
    _now = 0.0

    @cached_property
    def _runs(self) -> dict[int, _Run]:
        return {}

    @cached_property
    def _orders(self) -> dict[str, Order]:
        return {}

    def run_until(self, now: float) -> bool:
        changed, self._now = super().run_until(now), now
        teams: dict[str, list[Pilot]] = {}
        for name, pilot in self.pilots.items():
            if _is_member(pilot) and pilot.joined and not pilot.jobs and name not in self._orders:
                teams.setdefault(pilot.record.job_class, []).append(pilot)
        for index, gang in self._queue.parallel.items() if teams else ():
            if gang.runs_on is None:
                changed |= self._start_gang(index, gang, teams.get(gang.id, []), now)
        return changed

    def in_first_run(self) -> bool:
        return super().in_first_run() or not self._killed.issuperset(self._runs)

    def order(self, orders: Sequence[Order]) -> None:
        super().order([order for order in orders if not self._is_kept(order.drone)])
        before = dict(self._orders)
        self._orders.clear()
        self._orders.update({order.drone: order for order in orders if order.gap and self._is_kept(order.drone)})
        for name, pilot in self.pilots.items():
            if pilot.joined and (ends_at := pilot.record.ends_at) and pilot.record.job_class.startswith(PREFIX):
                order = self._orders.get(name)
                if order and order.gap and order.gap.for_cores <= SHUT and order != before.get(name):
                    self._at(max(order.gap.ends_at - self._trace.epoch, self._now), self._give_way, pilot)
                if order and order.gap and not order.gap.for_cores:
                    pilot.routed_only, ends_at = order.routed_only, min(ends_at, order.gap.ends_at)
                elif not pilot.record.retiring:
                    ends_at = 0
                pilot.ends_s = ends_at - self._trace.epoch

    def wind_down(self, now: float) -> None:
        for pilot in [pilot for pilot in self.pilots.values() if _is_member(pilot)]:
            self.retire(pilot.record.name, "no job is left", now)
        super().wind_down(now)

    def _is_kept(self, name: str) -> bool:
        return name in self.pilots and _is_member(self.pilots[name])

    def _start_gang(self, index: int, gang: Gang, team: list[Pilot], now: float) -> bool:
        """As in HTCondor, nothing but the drones' own word keeps the members at one site."""
        members: Counter[Pilot] = Counter()
        for pilot in team:
            if count := min(room_in(pilot.record, gang), gang.count - members.total()):
                members[pilot] = count
        if members.total() < gang.count:
            return False
        job = self._trace.jobs[index]
        self._runs[index] = run = _Run(now, now + job.runtime_s / min(pilot.speed for pilot in members), members)
        self._queue.parallel[index] = replace(gang, runs_on=tuple(pilot.record.name for pilot in members))
        self._occupy(index, run, 1)
        heappush(self._events, (run.end_s, 0, next(self._order), self._finish_gang, team[0], index))
        return True

    def _finish_gang(self, _: Pilot, at: float, index: int) -> None:
        if (run := self._runs.get(index)) and run.end_s == at:
            self._stop(index, at, "done")
            self._queue.finish(index, at)

    def _stop(self, index: int, at: float, outcome: Literal["done", "killed"], ending: Pilot | None = None) -> None:
        self._occupy(index, run := self._runs.pop(index), -1)
        del self._queue.parallel[index]
        self.attempts += [Attempt(index, p.record.name, run.start_s, at, outcome) for p in run.members.elements()]
        for pilot in run.members:
            if pilot is not ending:
                self._rest(pilot, at)

    def _occupy(self, index: int, run: _Run, times: int) -> None:
        job = self._trace.jobs[index]
        self.running_cores[job.owner] += times * job.cores * job.machines
        for pilot, count in run.members.items():
            pilot.free = pilot.free.plus(need_of(job), -times * count)
            pilot.nodes = [NOTHING if times > 0 else pilot.node_size] * len(pilot.nodes)
            pilot.record = replace(pilot.record, worked=True)
            self._touched.add(pilot)

    def _run_on(self, pilot: Pilot) -> int | None:
        is_ours = pilot.record.job_class.startswith(PREFIX)
        return next((index for index, run in self._runs.items() if pilot in run.members), None) if is_ours else None

    def _give_way(self, pilot: Pilot, at: float, _: int) -> None:
        order = self._orders.get(pilot.record.name)
        if pilot.jobs and order and order.gap and order.gap.ends_at - self._trace.epoch <= at:
            for index in list(pilot.jobs):
                self._kill(pilot, index, at)
            self._rest(pilot, at)

    def _join(self, pilot: Pilot, at: float, _: int) -> None:
        super()._join(pilot, at, 0)
        if _is_member(pilot):
            pilot.ends_s = -math.inf

    def _rest(self, pilot: Pilot, at: float) -> None:
        if self._run_on(pilot) is None:
            super()._rest(pilot, at)

    def _leave_if_idle(self, pilot: Pilot, at: float, _: int) -> None:
        if self._run_on(pilot) is None:
            super()._leave_if_idle(pilot, at, 0)

    def _end(self, pilot: Pilot, at: float, outcome: Outcome) -> None:
        if (index := self._run_on(pilot)) is not None:
            ran_s = at - self._runs[index].start_s
            self._stop(index, at, "killed", pilot)
            self._killed.add(index)
            self._queue.return_gang(index, at, ran_s)
        super()._end(pilot, at, outcome)


def _is_member(pilot: Pilot) -> bool:
    return pilot.record.job_class.startswith(PREFIX) and not pilot.record.retiring
