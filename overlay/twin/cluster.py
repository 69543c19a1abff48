"""What happens to drones and their jobs between two cycles."""

import random
from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from msgspec.structs import replace

from overlay.model.drone import Drone, Outcome
from overlay.model.lifecycle import Advertised, Listed, Phase, Report, Retire, advance
from overlay.twin.pilot import Claim, Pilot
from overlay.twin.queue import Queue
from overlay.twin.records import Attempt, DroneRecord
from overlay.twin.traces.trace import Trace
from overlay.twin.world import World

# At one instant: a job that ends with its drone is done, and a drone that starts as it is cancelled has started.
AFTER_JOBS = 2**31
Handler = Callable[[Pilot, float, int], None]


class Cluster:
    def __init__(self, world: World, trace: Trace, queue: Queue, seed: int) -> None:
        self.pilots: dict[str, Pilot] = {}
        self.running_cores: Counter[str] = Counter()  # by owner
        self.drones: list[DroneRecord] = []
        self.attempts: list[Attempt] = []
        self.freed: list[Claim] = []  # since the last cycle, in order
        self.just_ended: list[Drone] = []  # for the driver to take
        self._world, self._trace, self._queue, self._seed = world, trace, queue, seed
        self._events: list[tuple[float, int, int, Handler, Pilot, int]] = []
        self._order, self._serials = count(), count()
        self._touched: set[Pilot] = set()
        self._killed: set[int] = set()
        self._first_runs = 0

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

    def records(self) -> tuple[Drone, ...]:
        for pilot in self._touched:
            pilot.update_record()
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
        elif pilot.accepting:
            pilot.accepting = False
            self._rest(pilot, now)

    def start_job(self, claim: Claim, index: int, now: float, *, speed: float | None = None) -> None:
        pilot = claim.pilot
        pilot.jobs[index] = now, claim
        pilot.free = pilot.free.plus(claim.need, -1)
        self._first_runs += index not in self._killed
        self.running_cores[claim.owner] += claim.need.cores
        self._touched.add(pilot)
        end = now + self._trace.jobs[index].runtime_s / (speed or pilot.speed)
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
        pilot.accepting = not pilot.record.retiring
        self._rest(pilot, at)

    def _finish_job(self, pilot: Pilot, at: float, index: int) -> None:
        start, claim = pilot.jobs.pop(index)
        self.freed.append(claim)
        self._first_runs -= index not in self._killed
        pilot.free = pilot.free.plus(claim.need)
        self.running_cores[claim.owner] -= claim.need.cores
        self.attempts.append(Attempt(index, pilot.record.name, start, at, "done"))
        self._queue.finish(index, at)
        self._touched.add(pilot)
        self._rest(pilot, at)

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
        for index, (start, claim) in pilot.jobs.items():
            self.running_cores[claim.owner] -= claim.need.cores
            self.attempts.append(Attempt(index, pilot.record.name, start, at, "killed"))
            self._first_runs -= index not in self._killed
            self._killed.add(index)
            self._queue.requeue(index, at, at - start)
        self._report(pilot, Listed("", Phase.ENDED, outcome=outcome), at)
        drone = pilot.record
        requested_s = max(0.0, round(drone.requested_at - self._trace.epoch, 3))
        self.drones.append(DroneRecord(drone.name, drone.site, drone.shape, requested_s, pilot.started_s, at))
        self.just_ended.append(drone)
        pilot.accepting = False
        del self.pilots[drone.name]

    def _report(self, pilot: Pilot, report: Report, at: float) -> None:
        pilot.record = advance(pilot.record, report, self._trace.epoch + at)
        self._touched.add(pilot)

    def _at(self, at: float, handle: Handler, pilot: Pilot) -> None:
        heappush(self._events, (at, AFTER_JOBS, next(self._order), handle, pilot, 0))
