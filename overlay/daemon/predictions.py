"""From the runs that have ended and the pool's view to what a snapshot says of the future. Every call blocks."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from overlay.model.estimate import Estimate
from overlay.model.history import JobRun, Submission
from overlay.model.job import RunningJob
from overlay.policy.decide import plans_by_ends, predicts
from overlay.pool.messages import PoolView
from overlay.predict.predictor import Models, Predictor
from overlay.predict.running import is_due, running_job
from overlay.setup import Setup
from overlay.store.model_file import ModelFile

# An estimate stands for this many cycles, unless one of its family ends. A new one may have routes rewritten.
LASTS_CYCLES = 10
# The history says how a job ended. If it has not done so by then, the run is forgotten.
AWAITED_CYCLES = 20


class Forecast(Struct, frozen=True):
    estimates: dict[str, Estimate | None] = field(default_factory=dict)  # by job class
    jobs: dict[str, tuple[RunningJob, ...]] = field(default_factory=dict)  # by drone
    speeds: dict[str, float] = field(default_factory=dict)  # by shape key
    nodes: dict[Submission, Estimate | None] = field(default_factory=dict)  # of workflows, as asked for
    for_modes: dict[str, Estimate | None] = field(default_factory=dict)  # by job class, if the policy is told none


class _Kept(NamedTuple):
    estimate: Estimate | None
    made_at: float


class Predictions:
    def __init__(self, predictor: Predictor | None = None) -> None:
        """Without a predictor, running jobs are expected to take their declared or default times."""
        self.predictor = predictor
        self._seen_at: dict[str, float] = {}  # of the runs whose start the predictor has been told
        self._kept: dict[Submission, _Kept] = {}
        self._changed: set[tuple[str, str]] = set()  # families
        self._ends: dict[str, tuple[RunningJob, float]] = {}  # with when each was worked out

    def ended(self, runs: Sequence[JobRun]) -> None:
        if self.predictor is None:
            return
        # In order of time, so that nothing is learnt of a run from what ended after its start.
        events = [(run.started_at, False, run) for run in runs if self._seen_at.pop(attempt(run), None) is None]
        events += [(run.worked_until, True, run) for run in runs]
        for at, is_end, run in sorted(events, key=lambda event: event[:2]):
            if is_end:
                self.predictor.ended(attempt(run), at, finished=run.finished, cpu_s=run.cpu_s)
                self._changed.add(_family(run.submission))
            else:
                self.predictor.started(attempt(run), run.submission, run.shape, at)

    def measured(self, runs: Sequence[JobRun]) -> None:
        for run in runs:
            if self.predictor and run.joules is not None:
                self.predictor.measured(attempt(run), run.joules)

    def renew(self) -> None:
        self._kept.clear()

    def forecast(self, setup: Setup, view: PoolView, now: float, nodes: Set[Submission] = frozenset()) -> Forecast:
        cycle_s, speeds = setup.config.cycle_s, dict(self.predictor.speeds) if self.predictor else {}
        self._follow(view.running, now, AWAITED_CYCLES * cycle_s)
        ours = [run for run in view.running if run.drone] if plans_by_ends(setup.policy) else []
        ends = {key: self._ends[key] for key in map(attempt, ours) if key in self._ends}
        due = [run for run in ours if (key := attempt(run)) not in ends or is_due(*ends[key], now)]
        found = self._estimates({*view.submissions.values(), *(_in_full(run) for run in due), *nodes}, now, cycle_s)
        for_modes = {}
        if not predicts(setup.policy):
            for_modes = {job.id: found.get(view.submissions[job.id]) for job in view.jobs if job.reducible}
            found, speeds = {}, {}
        hints, default_s = setup.speed_hints, setup.default_runtime_s
        for run in due:
            share = run.submission.reduced or 1
            job = running_job(
                found.get(_in_full(run)),
                cores=run.submission.cores,
                started_at=run.started_at,
                plain_s=share * (run.submission.declared_s or default_s),
                speed=(speeds.get(run.shape) or hints.get(run.shape, 1.0)) / share,
                now=now,
            )
            ends[attempt(run)] = job, now
        self._ends = ends
        jobs: dict[str, list[RunningJob]] = {}
        for run in ours:
            jobs.setdefault(run.drone, []).append(ends[attempt(run)][0])
        estimates = {job_class: found.get(submission) for job_class, submission in view.submissions.items()}
        of_nodes = {submission: found.get(submission) for submission in nodes}
        return Forecast(estimates, {drone: tuple(its) for drone, its in jobs.items()}, speeds, of_nodes, for_modes)

    def _follow(self, running: Sequence[JobRun], now: float, awaited_s: float) -> None:
        if self.predictor is None:
            return
        for run in sorted(running, key=lambda run: run.started_at):
            if (key := attempt(run)) not in self._seen_at:
                self.predictor.started(key, run.submission, run.shape, run.started_at)
            self._seen_at[key] = now
        for key in [key for key, seen_at in self._seen_at.items() if now - seen_at > awaited_s]:
            del self._seen_at[key]
            self.predictor.forget(key)

    def _estimates(self, wanted: set[Submission], now: float, cycle_s: float) -> dict[Submission, Estimate | None]:
        if self.predictor is None:
            return {}
        kept = {
            submission: last
            for submission, last in self._kept.items()
            if 0 <= now - last.made_at < LASTS_CYCLES * cycle_s and _family(submission) not in self._changed
        }
        if new := list(wanted - kept.keys()):
            kept |= {s: _Kept(e, now) for s, e in zip(new, self.predictor.estimates(new, now), strict=True)}
        self._kept, self._changed = kept, set()
        return {submission: kept[submission].estimate for submission in wanted}


def attempt(run: JobRun) -> str:
    return f"{run.job} {run.started_at:.0f}"


def _in_full(run: JobRun) -> Submission:
    return replace(run.submission, reduced=None) if run.submission.reduced else run.submission


def _family(submission: Submission) -> tuple[str, str]:
    return submission.owner, submission.executable


def read_models(file: ModelFile, *, expected: bool) -> tuple[Models | None, str | None]:
    """The models, or else a warning, unless none has ever been trained."""
    try:
        if (data := file.read()) is not None:
            return Models.from_bytes(data), None
        cause = "it is gone" if expected else None
    except ValueError as error:
        cause = str(error).rstrip(".")
    cure = "Rules predict run times until a model is trained again, by the daemon or by `overlay model train`"
    return None, cause and f"cannot use the model in {file.path}: {cause}. {cure}"


def replayed(setup: Setup, models: Models | None, runs: Sequence[JobRun]) -> Predictor:
    predictor = Predictor(setup.speed_hints, models)
    predictor.replay(replace(run, job=attempt(run)) for run in runs)
    return predictor
