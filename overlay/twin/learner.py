"""The daemon's predictors, told what the simulated pool and sites would show. Training takes no simulated time."""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from msgspec.structs import replace

from overlay.model.drone import Drone
from overlay.model.estimate import Estimate
from overlay.model.history import Submission
from overlay.model.job import JobClass, RunningJob
from overlay.model.site import Site
from overlay.model.snapshot import PolicySettings
from overlay.policy.decide import plans_by_ends, predicts
from overlay.predict.predictor import Predictor, train
from overlay.predict.running import due_at, running_job
from overlay.predict.speeds import paced
from overlay.predict.throughput import Throughput
from overlay.predict.waits import StartTimes
from overlay.setup import Setup
from overlay.twin.queue import Line
from overlay.twin.traces.trace import Trace, submission_of
from overlay.twin.transfers import learn

ESTIMATE_LASTS_S = 300
SHAPES_LAST_S = 120


class _Running(NamedTuple):
    drone: str
    shape: str
    started_at: float
    estimate: Estimate | None
    share: float  # of the full run time


class Learner:
    def __init__(self, setup: Setup, trace: Trace, policy: PolicySettings) -> None:
        self._trace, self._default_s, self._hints = trace, setup.default_runtime_s, setup.speed_hints
        learns = predicts(policy) or (policy.prediction and any(job.mode for job in trace.jobs))
        self._predictor = Predictor(setup.speed_hints) if learns else None
        self._told = self._predictor if predicts(policy) else None  # else it only serves the choice of modes
        self._by_ends = plans_by_ends(policy)
        self._times_starts = self._by_ends or any(site.downtimes for site in setup.config.sites.values())
        self._times_starts |= any(job.due_in_s for job in trace.jobs)
        self._start_times, self._throughput, self._config = StartTimes(), Throughput(), setup.config
        self.reads: dict[int, tuple[str, float]] = {}  # by running job: its site, and how long its inputs take
        self._estimates: dict[Submission, tuple[Estimate | None, float]] = {}  # with when each was made
        self._running: dict[int, _Running] = {}
        self._jobs: dict[str, dict[int, RunningJob]] = {}  # by drone
        self._due: list[tuple[float, int, float]] = []  # when, job, and its start
        self._changed: set[str] = set()
        self.ends_at: dict[int, float] = {}  # by running job, as expected
        self._marked: dict[str, tuple[Site, Site, float]] = {}  # as given, as marked, and when

    def started(self, index: int, drone: Drone, at: float, reduced: float | None = None) -> None:
        estimate = None
        if self._predictor:
            submission = submission_of(self._trace.jobs[index])
            as_run = replace(submission, reduced=reduced) if reduced else submission
            self._predictor.started(index, as_run, drone.shape_key, at)
            estimate = self._estimates.get(submission, (None, 0))[0] if self._told else None
        if self._by_ends:
            self._running[index] = _Running(drone.name, drone.shape_key, at, estimate, reduced or 1)
            heappush(self._due, (at, index, at))

    def ended(self, index: int, at: float, *, finished: bool) -> None:
        if self.reads and (read := self.reads.pop(index, None)) and finished:
            learn(self._throughput, self._config, self._trace.jobs[index], *read, at)
            at -= read[1]
        if self._predictor:
            self._predictor.ended(index, at, finished=finished)
        self.ends_at.pop(index, None)
        if (running := self._running.pop(index, None)) and self._jobs.get(running.drone, {}).pop(index, None):
            self._changed.add(running.drone)

    def observe(self, drones: Sequence[Drone], now: float) -> None:
        if self._times_starts:
            self._start_times.observe(drones, now)
        if self._predictor and (lesson := self._predictor.lesson(now)):
            self._predictor.adopt(train(lesson))

    def changed_jobs(self, now: float) -> Iterator[tuple[str, tuple[RunningJob, ...]]]:
        """By drone."""
        while self._due and self._due[0][0] <= now:
            _, index, started_at = heappop(self._due)
            if (running := self._running.get(index)) and running.started_at == started_at:
                job = self._trace.jobs[index]
                self._jobs.setdefault(running.drone, {})[index] = seen = running_job(
                    running.estimate,
                    cores=job.cores,
                    started_at=started_at,
                    plain_s=running.share * (job.declared_s or self._default_s),
                    speed=self._speed(running.shape) / running.share,
                    now=now,
                )
                self.ends_at[index] = seen.ends_at
                heappush(self._due, (due_at(seen, now), index, started_at))
                self._changed.add(running.drone)
        while self._changed:
            jobs = tuple(self._jobs[name := self._changed.pop()].values())
            if not jobs:
                del self._jobs[name]
            yield name, jobs

    def estimates(self, submissions: Sequence[Submission], now: float) -> list[Estimate | None]:
        return self._told.estimates(submissions, now) if self._told else [None] * len(submissions)

    def estimated(self, lines: Sequence[Line], now: float) -> list[JobClass]:
        if self._predictor:
            waiting = [line.submission for line in lines if line.submission]
            kept = self._estimates
            self._estimates = {s: kept[s] for s in waiting if s in kept and now - kept[s][1] < ESTIMATE_LASTS_S}
            if new := [submission for submission in waiting if submission not in self._estimates]:
                self._estimates |= {s: (e, now) for s, e in zip(new, self._predictor.estimates(new, now), strict=True)}
            for line in lines:
                if line.submission and (estimate := self._estimates[line.submission][0]) is not line.view.estimate:
                    if self._told:
                        line.view = replace(line.view, estimate=estimate)
                    elif terms := line.view.reducible:
                        line.view = replace(line.view, reducible=replace(terms, estimate=estimate))
        return [line.view for line in lines]

    def marked(self, site: Site, now: float) -> Site:
        if not self._times_starts:
            return site
        if (last := self._marked.get(site.name)) is None or last[0] is not site or now - last[2] >= SHAPES_LAST_S:
            speeds = self._told.speeds if self._told else {}
            shapes = (paced(self._start_times.marked(shape, now), speeds) for shape in site.shapes)
            link = site.link and self._throughput.marked(site.name, site.link, now)
            last = self._marked[site.name] = site, replace(site, shapes=tuple(shapes), link=link), now
        return last[1]

    def _speed(self, shape_key: str) -> float:
        return (self._told.speeds if self._told else self._hints).get(shape_key, 1.0)
