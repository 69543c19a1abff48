"""What happens to drones and their jobs between two cycles."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Literal

from msgspec.structs import replace

from overlay.model.drone import Drone, Outcome
from overlay.model.lifecycle import Advertised, Listed, Phase, Report, Retire, advance
from overlay.model.plan import Order
from overlay.twin.learner import Learner
from overlay.twin.pilot import Claim, Pilot, Tenant
from overlay.twin.queue import Queue
from overlay.twin.records import Attempt, DroneRecord
from overlay.twin.traces.trace import Trace
from overlay.twin.transfers import true_link
from overlay.twin.world import World

# At one instant: a job that ends with its drone is done, and a drone that starts as it is cancelled has started.
AFTER_JOBS = 2**31
Handler = Callable[[Pilot, float, int], None]


class Cluster:
    def __init__(self, world: World, trace: Trace, queue: Queue, learner: Learner, seed: int) -> None:
        self._learner = learner
        self.pilots: dict[str, Pilot] = {}
        self.running_cores: Counter[str] = Counter()  # by owner
        self.drones: list[DroneRecord] = []
        self.attempts: list[Attempt] = []
        self.starts = 0  # of jobs
        self.freed: list[Claim] = []  # since the last cycle, in order
        self.just_ended: list[Drone] = []  # for the driver to take
        self._world, self._trace, self._queue, self._seed = world, trace, queue, seed
        self._events: list[tuple[float, int, int, Handler, Pilot, int]] = []
        self._order, self._serials = count(), count()
        self._touched: set[Pilot] = set()
        self._killed: set[int] = set()
        self._first_runs = 0
        self._due_s: dict[int, float] = {}  # by running job

    def run_until(self, now: float) -> bool:
        """Returns whether anything that the pool or a site would show has happened."""
        self.freed = []
        while self._events and self._events[0][0] <= now:
            at, _, _, handle, pilot, job = heappop(self._events)
            if pilot.record.name in self.pilots:
                handle(pilot, at, job)
        return bool(self._touched or self.just_ended)

    def in_first_run(self) -> bool:
        """Some job runs that has never been killed: unlike a rerun, that is sure to be progress."""
        return self._first_runs > 0

    def records(self, now: float) -> tuple[Drone, ...]:
        for pilot in self._touched:
            pilot.update_record()
        for name, jobs in self._learner.changed_jobs(self._trace.epoch + now):
            if pilot_of := self.pilots.get(name):
                pilot_of.record = replace(pilot_of.record, jobs=jobs)
        self._touched.clear()
        return tuple([pilot.record for pilot in self.pilots.values()])

    def launch(self, drone: Drone, now: float) -> None:
        pilot = self._add(drone)
        self._report(pilot, Listed("", Phase.PENDING), now)
        self._at(now + self._world.sites[drone.site].queue_wait_s.at(self._trace.epoch + now), self._start, pilot)

    def adopt(self, drone: Drone) -> Pilot:
        """Take over a live drone at time 0."""
        pilot, site = self._add(drone), self._world.sites[drone.site]
        if drone.started_at is None:
            waited_s = self._trace.epoch - drone.requested_at
            self._at(max(0.0, site.queue_wait_s.at(drone.requested_at) - waited_s), self._start, pilot)
        else:
            self._start(pilot, drone.started_at - self._trace.epoch, 0)
            pilot.started_s = 0.0
        return pilot

    def retire(self, name: str, reason: str, now: float, *, reachable: bool = True) -> None:
        """A pending drone at a site that cannot be reached stays, and leaves as soon as it has booted."""
        self._report(pilot := self.pilots[name], Retire(reason), now)
        if pilot.started_s is None and reachable:
            self._end(pilot, now, Outcome.CANCELLED)
        elif pilot.joined:
            self._rest(pilot, now)

    def order(self, orders: Sequence[Order]) -> None:
        by_drone = {order.drone: order for order in orders}
        for name, pilot in self.pilots.items():
            order = by_drone.get(name)
            pilot.routed_only, gap = (order.routed_only, order.gap) if order else (False, None)
            if gap != pilot.gap:
                pilot.gap = gap
                if gap:
                    self._at(gap.ends_at - self._trace.epoch, self._evict_fillers, pilot)

    def start_job(self, index: int, tenant: Tenant, *, speed: float | None = None) -> None:
        claim = tenant.claim
        pilot = claim.pilot
        pilot.jobs[index] = tenant
        self.starts += 1
        pilot.occupy(claim, 1)
        self._first_runs += index not in self._killed
        self.running_cores[claim.owner] += claim.need.cores
        self._touched.add(pilot)
        job, begins_s = self._trace.jobs[index], tenant.start_s
        reduced = job.mode.runtime if job.mode and index in self._queue.reduced else None
        self._learner.started(index, pilot.record, self._trace.epoch + tenant.start_s, reduced)
        if job.inputs:
            site = pilot.record.site
            begins_s += (read_s := true_link(self._world, site).seconds(job.inputs, site))
            self._learner.reads[index] = site, read_s
        self._due_s[index] = end = begins_s + job.runtime_s * (reduced or 1) / (speed or pilot.speed)
        heappush(self._events, (end, claim.turn, next(self._order), self._finish_job, pilot, index))

    def wind_down(self, now: float) -> None:
        """No job is left. Each drone leaves as it would if it were not one that stands ready."""
        for pilot in list(self.pilots.values()):
            idle_exit_s = self._world.setup.designs[pilot.key].shape.idle_exit_s
            if pilot.started_s is None:
                self._end(pilot, now, Outcome.CANCELLED)
            elif pilot.record.idle_exit_s >= pilot.record.walltime_s:
                self._at(max(now, pilot.idle_since + idle_exit_s), self._leave, pilot)
        self.run_until(float("inf"))

    def _add(self, drone: Drone) -> Pilot:
        speed = self._world.sites[drone.site].config.twin.speed
        self.pilots[drone.name] = pilot = Pilot(drone, next(self._serials), speed)
        return pilot

    def _start(self, pilot: Pilot, at: float, _: int) -> None:
        drone, twin = pilot.record, self._world.sites[pilot.record.site].config.twin
        pilot.started_s = at
        pilot.ends_s = at + drone.walltime_s - self._world.setup.designs[pilot.key].exit_margin_s
        if drone.ends_at is not None:
            pilot.ends_s = drone.ends_at - self._trace.epoch
        self._report(pilot, Listed("", Phase.RUNNING, 0), at)
        self._at(max(0.0, pilot.ends_s), self._leave, pilot)
        for down in self._world.sites[drone.site].config.downtimes:
            if down.ends_at - self._trace.epoch > max(0.0, at) and down.starts_at - self._trace.epoch < pilot.ends_s:
                self._at(max(0.0, at, down.starts_at - self._trace.epoch), self._preempt, pilot)
        fails = False
        if twin.boot_failures or twin.preempt_every_s:
            dice = random.Random(f"{self._seed} {drone.name}")
            fails = dice.random() < twin.boot_failures and drone.joined_at is None
            if twin.preempt_every_s:
                self._at(max(0.0, at) + dice.expovariate(1 / twin.preempt_every_s), self._preempt, pilot)
        self._at(0.0 if drone.joined_at else max(0.0, at + twin.boot_s), self._fail if fails else self._join, pilot)

    def _join(self, pilot: Pilot, at: float, _: int) -> None:
        self._report(pilot, Advertised(self._trace.epoch + pilot.ends_s), at)
        pilot.record = replace(pilot.record, kind=pilot.key)
        pilot.joined = True
        self._rest(pilot, at)

    def _finish_job(self, pilot: Pilot, at: float, index: int) -> None:
        if index in pilot.jobs and self._due_s[index] == at:  # else it was evicted
            self.freed.append(self._vacate(pilot, index, at, "done").claim)
            self._queue.finish(index, at)
            self._rest(pilot, at)

    def _evict_fillers(self, pilot: Pilot, at: float, _: int) -> None:
        if (gap := pilot.gap) and gap.ends_at - self._trace.epoch == at:
            fillers = [index for index, tenant in pilot.jobs.items() if tenant.gap == gap]
            for index in fillers:
                self._kill(pilot, index, at)
            if fillers:
                self._rest(pilot, at)

    def _kill(self, pilot: Pilot, index: int, at: float) -> None:
        tenant = self._vacate(pilot, index, at, "killed")
        self._killed.add(index)
        ran_s = at - tenant.start_s
        self._queue.requeue(index, at, ran_s, tenant.routed_s if ran_s >= tenant.routed_s else 0)

    def _vacate(self, pilot: Pilot, index: int, at: float, outcome: Literal["done", "killed"]) -> Tenant:
        claim = (tenant := pilot.jobs.pop(index)).claim
        del self._due_s[index]
        self._first_runs -= index not in self._killed
        pilot.occupy(claim, -1)
        self.running_cores[claim.owner] -= claim.need.cores
        self.attempts.append(Attempt(index, pilot.record.name, tenant.start_s, at, outcome))
        self._learner.ended(index, self._trace.epoch + at, finished=outcome == "done")
        self._touched.add(pilot)
        return tenant

    def _rest(self, pilot: Pilot, at: float) -> None:
        if pilot.jobs:
            return
        pilot.idle_since = at
        if pilot.record.retiring:
            self._end(pilot, at, Outcome.DONE)
        else:
            self._at(self._idle_until(pilot), self._leave_if_idle, pilot)

    def _idle_until(self, pilot: Pilot) -> float:
        """The real negotiator has its own pace, so a long `cycle` must not make a drone miss it."""
        return pilot.idle_since + max(pilot.record.idle_exit_s, self._world.setup.config.cycle_s + 1)

    def _leave_if_idle(self, pilot: Pilot, at: float, _: int) -> None:
        if not pilot.jobs and at >= self._idle_until(pilot):
            self._end(pilot, at, Outcome.DONE)

    def _leave(self, pilot: Pilot, at: float, _: int) -> None:
        self._end(pilot, at, Outcome.DONE)

    def _fail(self, pilot: Pilot, at: float, _: int) -> None:
        self._end(pilot, at, Outcome.FAILED)

    def _preempt(self, pilot: Pilot, at: float, _: int) -> None:
        self._end(pilot, at, Outcome.PREEMPTED)

    def _end(self, pilot: Pilot, at: float, outcome: Outcome) -> None:
        for index in list(pilot.jobs):
            self._kill(pilot, index, at)
        self._report(pilot, Listed("", Phase.ENDED, outcome=outcome), at)
        drone = pilot.record
        requested_s = max(0.0, round(drone.requested_at - self._trace.epoch, 3))
        self.drones.append(DroneRecord(drone.name, drone.site, drone.shape, requested_s, pilot.started_s, at))
        self.just_ended.append(drone)
        pilot.joined = False
        del self.pilots[drone.name]

    def _report(self, pilot: Pilot, report: Report, at: float) -> None:
        pilot.record = advance(pilot.record, report, self._trace.epoch + at)
        self._touched.add(pilot)

    def _at(self, at: float, handle: Handler, pilot: Pilot) -> None:
        heappush(self._events, (at, AFTER_JOBS, next(self._order), handle, pilot, 0))
