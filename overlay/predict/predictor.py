"""Learns from jobs as they start and end, and says what to expect of others. It does no I/O and reads no clock."""

import math
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from msgspec import Struct

from overlay.model.estimate import Estimate, EstimateSource
from overlay.model.history import JobRun, Submission
from overlay.predict import kin
from overlay.predict.bounds import MISSES, Calibration
from overlay.predict.curves import Curves
from overlay.predict.kin import Lineage, Register
from overlay.predict.models import Models
from overlay.predict.speeds import Speed, Speeds
from overlay.predict.training import BATCH, FEWEST_RUNS, Lesson, Measurement, Verdict, train

__all__ = ["Accuracy", "Lesson", "Models", "Predictor", "Report", "Verdict", "train"]

WINDOW = 40_000  # runs that have ended
MOST_MEASUREMENTS = 10_000
MOST_SUBMISSIONS = 20_000
FEWEST_TO_ESTIMATE = 3
RUNS_TO_REPORT_ON, MOST_PAIRS = 1000, 250
SHORTEST_S = 0.01
FRESH_S = 3600
DAY_S = 86400
SIBLINGS_FOR_S, MOST_NEIGHBOURS = 2 * DAY_S, 5  # for comparing speeds


class Report(Struct, frozen=True, kw_only=True):
    runs: int  # that have ended and are remembered
    running: int
    source: EstimateSource
    trained_at: float | None
    trained_rows: int
    # On the latest finished runs that the model was not fitted on.
    recent_runs: int
    error_s: float | None
    baseline_error_s: float | None  # of the mean of the owner's last two
    coverage: float | None
    speeds: list[Speed]
    measured_runs: int
    energy_shapes: list[str]  # that the energy model covers; none without one
    energy_trained_at: float | None


class Accuracy(Struct, frozen=True):
    report: Report
    pairs_s: list[tuple[float, float]]  # the expected and the true time, of some of the report's recent runs


class _Run(Struct, gc=False):
    job: Hashable
    facts: bytes
    shape: str
    started_at: float
    wall_s: float = math.nan
    finished: bool = False
    measured: bool = False


class _Siblings(Struct, gc=False):
    """The run that started last on each shape, to compare the next with."""

    latest: "dict[str, _Running]"
    spread: float = 0.7


class _Running(Struct, gc=False):
    run: _Run
    lineage: Lineage
    cores: int
    neighbours: list[_Run]  # siblings that started shortly before or after
    submission: Submission


class _View(Struct, gc=False):
    """A submission as it was last looked at. Most jobs come in long rows of alike ones, which share one."""

    lineage: Lineage
    gist: tuple[int, int, int]
    at: float
    facts: bytes
    estimate: Estimate | None = None


class Predictor:
    def __init__(self, speed_hints: Mapping[str, float] = {}, models: Models | None = None) -> None:
        self.models = models
        self._speeds = Speeds(speed_hints)
        self._calibration = Calibration(models.bound_chance if models else MISSES)
        self._register = Register()
        self._waiting: dict[Hashable, tuple[bytes, float]] = {}
        self._running: dict[Hashable, _Running] = {}
        self._ended: deque[_Run] = deque()
        self._ended_by_job: dict[Hashable, _Run] = {}
        self._since = -math.inf
        self._measurements: deque[Measurement] = deque(maxlen=MOST_MEASUREMENTS)
        self._siblings: dict[Submission, _Siblings] = {}
        self._views: dict[Submission, _View] = {}
        self._bounds_s: dict[Submission, float] = {}  # as last told
        self._taught_at = -math.inf
        self._new_runs = self._new_measurements = 0

    @property
    def speeds(self) -> Mapping[str, float]:
        return self._speeds.by_shape

    def submitted(self, job: Hashable, submission: Submission, at: float) -> Estimate:
        """Fixes what is known of this job as of now, rather than at its start."""
        (view,), (estimate,) = self._estimated([submission], at)
        self._waiting[job] = view.facts, estimate.bound_s
        return estimate

    def started(self, job: Hashable, submission: Submission, shape: str, at: float) -> None:
        waiting = self._waiting.pop(job, None)
        if job in self._running:
            self.forget(job)
        if submission.reduced:  # its time says nothing sure of the full job's, so it is as if it had never run
            return
        facts, bound_s = waiting or (self._view(submission, at).facts, self._bounds_s.get(submission))
        lineage = self._register.lineage(submission, at)
        lineage.start(at)
        running = self._running[job] = _Running(_Run(job, facts, shape, at), lineage, submission.cores, [], submission)
        if bound_s is not None:
            self._calibration.watch(job, at + bound_s / self.speeds.get(shape, 1))
        if not shape:
            return
        self._speeds.meet(shape)
        if (siblings := self._siblings.get(submission)) is None:
            siblings = self._siblings[submission] = _Siblings({})
            _trim(self._siblings)
        for other, previous in siblings.latest.items():
            recent = at - previous.run.started_at < (DAY_S / 2 if other == shape else SIBLINGS_FOR_S)
            if recent and len(previous.neighbours) < MOST_NEIGHBOURS:
                previous.neighbours.append(running.run)
                running.neighbours.append(previous.run)
        siblings.latest[shape] = running

    def ended(
        self, job: Hashable, at: float, *, finished: bool, cpu_s: float | None = None, joules: float | None = None
    ) -> None:
        """If it has not `finished`, it was killed and would have taken at least this long."""
        if (running := self._running.pop(job, None)) is None:
            return
        run, lineage = running.run, running.lineage
        run.wall_s = wall_s = max(at - run.started_at, SHORTEST_S)
        # A job that is stopped at its own limit held its slot for just as long as its siblings will.
        at_limit = lineage.declared_s and 0.99 <= wall_s / lineage.declared_s <= kin.GRACE + kin.GRACE_S / wall_s
        run.finished = finished or bool(at_limit)
        share = min(cpu_s / wall_s / max(running.cores, 1), 1.0) if cpu_s is not None and cpu_s >= 0 else None
        lineage.leave(run.started_at)
        lineage.learn(self._time_s(run, wall_s), at, finished=run.finished, cpu_share=share)
        self._calibration.ended(job, at, finished=run.finished)
        if finished and (siblings := self._siblings.get(running.submission)):
            for other in running.neighbours:
                if other.finished:
                    pair = (run.shape, other.shape), (wall_s, other.wall_s)
                    siblings.spread = self._speeds.compare(*pair, siblings.spread)
        self._remember(run)
        if joules is not None:
            self.measured(job, joules)

    def measured(self, job: Hashable, joules: float) -> None:
        run = self._ended_by_job.get(job)
        if run and run.finished and run.shape and not run.measured and 0 < joules < 1e18:
            run.measured = True
            self._measurements.append(
                Measurement(run.facts, run.shape, run.started_at + run.wall_s, run.wall_s, joules)
            )
            self._new_measurements += 1

    def forget(self, job: Hashable) -> None:
        """Its end will never be known."""
        self._waiting.pop(job, None)
        if running := self._running.pop(job, None):
            running.lineage.leave(running.run.started_at)
            self._calibration.forget(job)

    def replay(self, runs: Iterable[JobRun]) -> None:
        ordered = sorted(runs, key=lambda run: run.started_at)
        # At one instant, earlier runs end before later ones start, which may be of the same job.
        events = [(run.started_at, n, False) for n, run in enumerate(ordered)]
        events += [
            (max(r.worked_until, r.started_at), n, True) for n, r in enumerate(ordered) if r.ended_at is not None
        ]
        attempts: dict[str, int] = {}
        for at, n, is_end in sorted(events):
            run = ordered[n]
            if not is_end:
                attempts[run.job] = n
                self.started(run.job, run.submission, run.shape, at)
            elif attempts[run.job] == n:
                joules = None if run.energy_source in (None, "modelled") else run.joules
                self.ended(run.job, at, finished=run.finished, cpu_s=run.cpu_s, joules=joules)

    def estimates(self, submissions: Sequence[Submission], now: float) -> list[Estimate | None]:
        if len(self._ended) < FEWEST_TO_ESTIMATE and not self.models:
            return [None] * len(submissions)
        _, estimates = self._estimated(submissions, now)
        _trim(self._bounds_s)
        self._bounds_s.update((s, estimate.bound_s) for s, estimate in zip(submissions, estimates, strict=True))
        return list(estimates)

    def lesson(self, now: float, *, force: bool = False) -> Lesson | None:
        """What to `train` on, if that is due. Forced, it is None only if no run has ended."""
        if not (self._ended if force else self._is_due(now)):
            return None
        self._taught_at, self._new_runs, self._new_measurements = now, 0, 0
        runs = [*self._ended, *(running.run for running in islice(self._running.values(), WINDOW * 3))]
        speeds = dict(self.speeds)
        speed = [speeds.get(run.shape, 1.0) for run in runs]
        walls_s = np.array([run.wall_s for run in runs])
        started_at = [run.started_at for run in runs]
        walls_s = np.where(np.isnan(walls_s), now - np.array(started_at), walls_s)
        return Lesson(
            now=now,
            since=self._since,
            facts=[run.facts for run in runs],
            started_at=started_at,
            time_s=(walls_s * speed).clip(0, kin.LONGEST_S).tolist(),
            speed=speed,
            finished=[run.finished for run in runs],
            measurements=list(self._measurements),
            speeds=speeds,
            models=self.models,
            bound_chance=self._calibration.chance,
        )

    def adopt(self, verdict: Verdict) -> None:
        self.models, self._views = verdict.models, {}

    def report(self) -> Report:
        return self.accuracy().report

    def accuracy(self) -> Accuracy:
        runtime, energy = (self.models.runtime, self.models.energy) if self.models else (None, None)
        unseen = (
            run
            for run in reversed(self._ended)
            if run.finished and (not runtime or run.started_at > runtime.fitted_until)
        )
        error_s = baseline_error_s = coverage = None
        pairs_s = []
        if runs := list(islice(unseen, RUNS_TO_REPORT_ON)):
            facts, times_s = [run.facts for run in runs], np.array([self._time_s(run, run.wall_s) for run in runs])
            expected_s, bounds_s = Curves(facts, runtime).marks_s(self._calibration.chance).T
            error_s, coverage = float(np.abs(expected_s - times_s).mean()), float((times_s <= bounds_s).mean())
            baseline_error_s = float(np.abs(kin.last_two(facts) - times_s).mean())
            pairs_s = [(e, t) for e, t in np.c_[expected_s, times_s][:: -(-len(runs) // MOST_PAIRS)].round(1).tolist()]
        report = Report(
            runs=len(self._ended),
            running=len(self._running),
            source="model" if runtime else "rules",
            trained_at=runtime.trained_at if runtime else None,
            trained_rows=runtime.rows if runtime else 0,
            recent_runs=len(runs),
            error_s=error_s,
            baseline_error_s=baseline_error_s,
            coverage=coverage,
            speeds=self._speeds.evidence(),
            measured_runs=len(self._measurements),
            energy_shapes=sorted(energy.watts) if energy else [],
            energy_trained_at=energy.trained_at if energy else None,
        )
        return Accuracy(report, pairs_s)

    def _is_due(self, now: float) -> bool:
        """Often while the history doubles, then daily, or weekly if few jobs run."""
        waited_s = now - self._taught_at
        share = 0.5 if waited_s < DAY_S else 0.1 if waited_s < 7 * DAY_S else 0.01
        return self._new_runs >= max(FEWEST_RUNS, share * len(self._ended)) or self._new_measurements >= max(
            FEWEST_RUNS, share * len(self._measurements)
        )

    def _time_s(self, run: _Run, wall_s: float) -> float:
        return min(wall_s * self._speeds.by_shape.get(run.shape, 1), kin.LONGEST_S)

    def _remember(self, run: _Run) -> None:
        self._ended.append(run)
        self._ended_by_job[run.job] = run
        self._new_runs += 1
        if len(self._ended) > WINDOW:
            oldest = self._ended.popleft()
            self._since = oldest.started_at + oldest.wall_s
            if self._ended_by_job.get(oldest.job) is oldest:
                del self._ended_by_job[oldest.job]

    def _view(self, submission: Submission, now: float) -> _View:
        lineage, view = self._register.lineage(submission, now), self._views.get(submission)
        gist = lineage.gist(now)
        # Jobs that start together are seen as they were when they were placed: before any of them had started.
        if view and ((view.gist == gist and 0 <= now - view.at < FRESH_S) or (view.at, view.gist[0]) == (now, gist[0])):
            return view
        _trim(self._views)
        view = self._views[submission] = _View(lineage, gist, now, lineage.facts(now))
        return view

    def _estimated(self, submissions: Sequence[Submission], now: float) -> tuple[list[_View], list[Estimate]]:
        self._calibration.advance(now)
        views = [self._view(submission, now) for submission in submissions]
        lacking = list({id(view): view for view in views if not view.estimate}.values())
        for n in range(0, len(lacking), BATCH):
            self._estimate(lacking[n : n + BATCH])
        return views, [view.estimate for view in views if view.estimate]

    def _estimate(self, views: Sequence[_View]) -> None:
        facts = [view.facts for view in views]
        runtime, energy = (self.models.runtime, self.models.energy) if self.models else (None, None)
        curves = Curves(facts, runtime)
        marks_s = curves.marks_s(self._calibration.chance)
        curves.end_at_declared(marks_s[:, 0])
        joules: list[tuple[str, list[float]]] = []
        if energy:
            own, _ = kin.unpack(facts)
            joules = [(s, energy.joules(own, marks_s[:, 0], s, self.speeds.get(s, 1)).tolist()) for s in energy.watts]
        tables: list[Any] = [table.tolist() for table in (marks_s, curves.times_s, curves.chances, curves.areas_s())]
        for n, ((expected_s, bound_s), times_s, chances, areas_s) in enumerate(zip(*tables, strict=True)):
            knots = chances.index(0) + 1
            views[n].estimate = Estimate(
                expected_s=expected_s,
                bound_s=bound_s,
                times_s=tuple(times_s[:knots]),
                chances=tuple(chances[:knots]),
                areas_s=tuple(areas_s[:knots]),
                source="model" if runtime else "rules",
                cpu_share=views[n].lineage.cpu_share(),
                joules=tuple((shape, values[n]) for shape, values in joules),
            )


def _trim(by_submission: dict[Submission, Any]) -> None:
    if len(by_submission) > MOST_SUBMISSIONS:
        for submission in list(islice(by_submission, len(by_submission) - MOST_SUBMISSIONS // 2)):
            del by_submission[submission]
