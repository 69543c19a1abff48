"""The search for sick nodes, replayed on a run's records, with jobs that fail and nodes that are made sick.

Each drone has a node to itself, the first that is free at its site. Drones and starts stay as recorded, but a job whose
drone is braked or out of service goes to another, whatever its room, and a black hole gets all that starts at its site.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from heapq import heappop, heappush
from itertools import count

from msgspec import Struct, field

from overlay.model.sickness import SickNode, Symptom, node_key
from overlay.model.site import Shape, shape_key
from overlay.predict.sick import evidence
from overlay.predict.sick.detector import Detector, Verdicts, brake_pause_s
from overlay.predict.sick.evidence import QUICK_S, Life, kind_of
from overlay.twin.records import Attempt, DroneRecord
from overlay.twin.traces.trace import TraceJob, submission_of

SLOWER, KILLS_AFTER_S = 4, 60
# A site has one sick node at a time, which stays sick for this long unless it is found.
PLANTED_SHARE, SICK_FOR_S = 0.1, 2 * 86400
LONGEST_WAIT_S = 3600
LIVES_EVERY_S = 300


class Plant(Struct):
    node: str
    since: float
    harmed: int = 0  # the jobs or drones that it has eaten, slowed or killed
    found_at: float | None = None


class Screened(Struct):
    drones: int = 0
    braked: int = 0  # healthy drones whose brake came on
    suspected: int = 0  # healthy drones that were told to keep it on
    flagged: int = 0  # healthy drones on nodes that were found sick. A verdict on an empty node counts as one
    wronged: list[SickNode] = field(default_factory=list)
    plants: list[Plant] = field(default_factory=list)


class Brake:
    """As drones/brake.sh."""

    def __init__(self, pause_s: float, *, on_trial: bool) -> None:
        self._pause_s = pause_s
        self._streak = [""] * 3 * on_trial
        self._since = self._last = self._until = self._excused_until = 0.0
        self._proof_s = 20.0
        self._pauses = -on_trial
        self._trial_at: float | None = None
        self._tried, self._excused, self.barred = set[str](), set[str](), set[str]()
        self.came_on = self._to_ask = False

    def admits(self, owner: str) -> bool:
        return owner not in self.barred and len(self.barred) < 3 and self._trial_at is None

    def started(self, now: float) -> None:
        if len(self._streak) >= 3:
            self._trial_at = now

    def ended(self, attempt: evidence.Attempt, now: float) -> None:
        owner, start = attempt.owner, attempt.started_at
        if attempt.did_well:
            if start >= self._since:
                self._release(now, excuse=start > self._last)
        elif attempt.result == "failed" and owner in self._excused:
            self._to_ask = True
        elif attempt.result == "failed":
            self._since, self._last = self._since if self._streak else start, max(self._last, start)
            self._streak.append(owner)
            if len(self._streak) >= 3:
                self.barred |= set(self._streak) if len(self._streak) == 3 else {owner}
                self._tried, self._proof_s = self._tried | self.barred, 20 + now - start
                self._until, self._trial_at, self.came_on = now + self._pause_s, None, True

    def tick(self, now: float, *, held: bool) -> None:
        if self._trial_at is not None and now - self._trial_at >= self._proof_s:
            self._streak, self._trial_at = [], None
        if self.barred and now >= self._until and not held:
            self._pauses, self.barred = self._pauses + 1, set()
            if self._pauses >= 3:
                self._release(now, excuse=True)
        if self._excused and (now >= self._excused_until or (held and self._to_ask)):
            self._excused = set()
        self._to_ask = False

    def _release(self, now: float, *, excuse: bool) -> None:
        self._streak, self._trial_at, self.barred = [], None, set()
        if excuse and self._tried:
            self._excused, self._excused_until = self._excused | self._tried, now + 3600
            self._tried, self._pauses = set(), 0


class _Drone(Struct, eq=False):
    record: DroneRecord
    node: str
    cores: int
    started_at: float
    brake: Brake
    owners: set[str] = field(default_factory=set)
    drained: bool = False
    suspected: bool = False
    taken: int = 0  # cores, by the jobs that a black hole has got in this cycle


class Screening:
    def __init__(
        self,
        jobs: Sequence[TraceJob],
        failing: Set[int],
        shapes: Mapping[str, Shape],
        *,
        cycle_s: int,
        plant: Symptom | None = None,
        dying: float = 0.0,
        seed: int = 0,
    ) -> None:
        """`failing` are indexes of jobs. A share `dying` of the drones on healthy nodes fail at their end."""
        self._jobs, self._failing, self._shapes, self._cycle_s = jobs, failing, shapes, cycle_s
        self._symptom, self._dying, self._random = plant, dying, random.Random(seed)
        self._detector, self._verdicts, self._found = Detector(), Verdicts(), Screened()
        self._record: dict[str, SickNode] = {}
        self._live: defaultdict[str, dict[str, _Drone]] = defaultdict(dict)  # by site
        self._plants: dict[str, Plant] = {}  # likewise
        self._events: list[tuple[float, int, Callable[[float], None]]] = []
        self._serials = count()

    def run(self, drones: Iterable[DroneRecord], attempts: Iterable[Attempt]) -> Screened:
        for record in drones:
            if record.started is not None:
                self._at(record.started, partial(self._begin, record))
        for attempt in attempts:
            self._at(attempt.start, partial(self._start, attempt))
        now = self._events[0][0] // self._cycle_s * self._cycle_s if self._events else 0
        while self._events:
            while self._events and self._events[0][0] <= now:
                at, _, happen = heappop(self._events)
                happen(at)
            self._cycle(now)
            now += self._cycle_s
        return self._found

    def _at(self, at: float, happen: Callable[[float], None]) -> None:
        heappush(self._events, (at, next(self._serials), happen))

    def _cycle(self, now: float) -> None:
        live = [drone for its in self._live.values() for drone in its.values()]
        for drone in live if now % LIVES_EVERY_S < self._cycle_s else ():
            self._detector.note_drone(_life(drone, now, "lives"))
        self._verdicts = self._detector.judge(self._record, now, first_pause_s=1800)
        for node in self._verdicts.sick:
            self._record[node.key] = node
            on_it = [drone for drone in live if drone.node == node.key]
            for drone in on_it:
                drone.drained = True
            if plant := self._plant_on(node.key):
                plant.found_at = now
                del self._plants[node.site]
            else:
                self._found.flagged += 1
                self._found.wronged.append(node)
        self._plants = {site: plant for site, plant in self._plants.items() if now - plant.since < SICK_FOR_S}
        for drone in live:
            drone.brake.tick(now, held=(held := drone.node in self._verdicts.braked))
            drone.taken, drone.suspected = 0, drone.suspected or held

    def _plant_on(self, node: str, symptom: Symptom | None = None) -> Plant | None:
        plant = self._plants.get(evidence.site_of(node))
        return plant if plant and plant.node == node and symptom in (None, self._symptom) else None

    def _begin(self, record: DroneRecord, now: float) -> None:
        site, live = record.site, self._live[record.site]
        barred = {drone.node for drone in live.values()} | self._verdicts.avoided
        barred |= {key for key, node in self._record.items() if now < node.until}
        node = next(key for number in count(1) if (key := node_key(site, f"n{number}")) not in barred)
        if self._symptom and site not in self._plants and self._random.random() < PLANTED_SHARE:
            self._plants[site] = Plant(node, now)
            self._found.plants.append(self._plants[site])
        cores = self._shapes[shape_key(site, record.shape)].size.cores
        brake = Brake(brake_pause_s(self._cycle_s), on_trial=node in self._verdicts.doubted)
        live[record.drone] = drone = _Drone(record, node, cores, now, brake)
        self._found.drones += 1
        if plant := self._plant_on(node, "kills drones"):
            plant.harmed, drone.drained = plant.harmed + 1, True
            self._at(now + KILLS_AFTER_S, partial(self._leave, drone, True))
        else:
            self._at(record.ended, partial(self._leave, drone, self._random.random() < self._dying))

    def _leave(self, drone: _Drone, died: bool, now: float) -> None:
        del self._live[drone.record.site][drone.record.drone]
        self._found.braked += drone.brake.came_on and not self._symptom
        self._found.suspected += drone.suspected and not self._symptom
        self._detector.note_drone(_life(drone, now, "died" if died else "left"))

    def _start(self, recorded: Attempt, now: float) -> None:
        job = self._jobs[recorded.job]
        if (drone := self._taker(job, recorded.drone)) is None:
            if now - recorded.start < LONGEST_WAIT_S:
                self._at(now + self._cycle_s, partial(self._start, recorded))
            return
        took_s, failed = recorded.end - recorded.start, recorded.job in self._failing
        result: evidence.Result = "cut" if recorded.outcome == "killed" else "failed" if failed else "done"
        if plant := self._plant_on(drone.node):
            plant.harmed += 1
            took_s, result = (1, "failed") if self._symptom == "eats jobs" else (SLOWER * took_s, result)
        drone.taken += job.cores
        drone.owners.add(job.owner)
        drone.brake.started(now)
        shape = shape_key(drone.record.site, drone.record.shape)
        attempt = evidence.Attempt(drone.node, job.id, job.owner, kind_of(submission_of(job)), shape, now, None)
        if took_s > QUICK_S:
            self._at(now + QUICK_S, lambda _: self._detector.note_job(attempt))
        self._at(now + took_s, partial(self._end, drone, attempt._replace(ended_at=now + took_s, result=result)))

    def _end(self, drone: _Drone, attempt: evidence.Attempt, now: float) -> None:
        drone.brake.ended(attempt, now)
        self._detector.note_job(attempt)

    def _taker(self, job: TraceJob, recorded: str) -> _Drone | None:
        def takes(drone: _Drone) -> bool:
            fits = job.cores <= drone.cores - (drone.taken if self._plant_on(drone.node, "eats jobs") else 0)
            return fits and not drone.drained and drone.brake.admits(job.owner)

        live = self._live[site := recorded.split(".")[1]]
        plant = self._plants.get(site) if self._symptom == "eats jobs" else None
        if plant and (hole := next((each for each in live.values() if each.node == plant.node and takes(each)), None)):
            return hole
        if (own := live.get(recorded)) and takes(own):
            return own
        others = [*filter(takes, live.values())] or [d for its in self._live.values() for d in its.values() if takes(d)]
        return self._random.choice(others) if others else None


def _life(drone: _Drone, now: float, fate: evidence.Fate) -> Life:
    shape = shape_key(drone.record.site, drone.record.shape)
    return Life(drone.node, drone.record.drone, shape, drone.started_at, now, fate, frozenset(drone.owners))
