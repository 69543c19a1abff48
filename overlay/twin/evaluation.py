"""Replays a job log as it happened, to see how well each job was predicted when it was submitted."""

import csv
import heapq
from collections.abc import Callable, Sequence
from typing import TextIO

import numpy as np
from msgspec import Struct

from overlay.predict.predictor import Predictor, train
from overlay.twin.traces.trace import TraceJob, submission_of

SCORED_SHARE = 0.3


class Prediction(Struct, frozen=True, gc=False):
    expected_s: float
    bound_s: float
    baseline_s: float
    joules: float | None  # by the energy model, if one was in use
    plain_joules: float | None  # watts x predicted time, once some energy had been measured


class EnergyScores(Struct, frozen=True, kw_only=True):
    jobs: int
    modelled: int  # the others count as watts x predicted time
    error_j: float
    plain_error_j: float


class Scores(Struct, frozen=True, kw_only=True):
    """Of the last 30% of the jobs that ran for any time. Errors are mean absolute ones."""

    jobs: int
    error_s: float | None = None
    baseline_error_s: float | None = None
    coverage: float | None = None
    energy: EnergyScores | None = None


class _Baselines:
    def __init__(self) -> None:
        self._last_two_s: dict[str, tuple[float, ...]] = {}
        self._metered: dict[str, tuple[float, float]] = {}

    def learn(self, job: TraceJob) -> None:
        self._last_two_s[job.owner] = (*self._last_two_s.get(job.owner, ())[-1:], job.runtime_s)
        if job.joules:
            joules, core_s = self._metered.get(job.machine, (0, 0))
            self._metered[job.machine] = joules + job.joules, core_s + job.cores * job.runtime_s

    def time_s(self, job: TraceJob) -> float:
        if not (last_two_s := self._last_two_s.get(job.owner)):
            return job.declared_s or 0
        return min(sum(last_two_s) / len(last_two_s), job.declared_s or np.inf)

    def joules(self, job: TraceJob, expected_s: float) -> float | None:
        joules, core_s = self._metered.get(job.machine, (0, 0))
        return joules / core_s * job.cores * expected_s if core_s else None


def predict(jobs: Sequence[TraceJob], watch: Callable[[int], object] = lambda _: None) -> list[Prediction]:
    """`jobs` are in order of submission. Nothing is known of a job between that and its start."""
    predictor, baselines, predictions = Predictor(), _Baselines(), []
    submissions = [submission_of(job) for job in jobs]
    events: list[tuple[float, int, bool]] = []
    for n, job in enumerate(jobs):
        while events and events[0][0] <= job.submit_s:
            at, m, is_end = heapq.heappop(events)
            other = jobs[m]
            if is_end:
                predictor.ended(m, at, finished=not other.killed, cpu_s=other.cpu_s, joules=other.joules)
                baselines.learn(other)
            else:
                predictor.started(m, submissions[m], _shape(other), at)
                heapq.heappush(events, (at + other.runtime_s, m, True))
        if lesson := predictor.lesson(job.submit_s):
            predictor.adopt(train(lesson))
        estimate, speed = predictor.submitted(n, submissions[n], job.submit_s), predictor.speeds.get(_shape(job), 1)
        expected_s, joules = estimate.expected_s / speed, dict(estimate.joules).get(_shape(job))
        plain_joules = baselines.joules(job, expected_s)
        predictions.append(
            Prediction(expected_s, estimate.bound_s / speed, baselines.time_s(job), joules, plain_joules)
        )
        if job.runtime_s > 0:
            heapq.heappush(events, (job.submit_s + (job.waited_s or 0), n, False))
        else:
            predictor.forget(n)
        if n % 1000 == 0:
            watch(n)
    return predictions


def _shape(job: TraceJob) -> str:
    return job.machine or "/"


def score(jobs: Sequence[TraceJob], predictions: Sequence[Prediction]) -> Scores:
    pairs = [(job, prediction) for job, prediction in zip(jobs, predictions, strict=True) if job.runtime_s > 0]
    if not (pairs := pairs[int(len(pairs) * (1 - SCORED_SHARE)) :]):
        return Scores(jobs=0)
    metered = [(job.joules, p.joules, p.plain_joules) for job, p in pairs if job.joules and p.plain_joules]
    energy = None
    if metered:
        energy = EnergyScores(
            jobs=len(metered),
            modelled=sum(ours is not None for _, ours, _ in metered),
            error_j=float(np.mean([abs((ours or plain) - true) for true, ours, plain in metered])),
            plain_error_j=float(np.mean([abs(plain - true) for true, _, plain in metered])),
        )
    return Scores(
        jobs=len(pairs),
        error_s=float(np.mean([abs(p.expected_s - job.runtime_s) for job, p in pairs])),
        baseline_error_s=float(np.mean([abs(p.baseline_s - job.runtime_s) for job, p in pairs])),
        coverage=float(np.mean([job.runtime_s <= p.bound_s for job, p in pairs])),
        energy=energy,
    )


def write(file: TextIO, jobs: Sequence[TraceJob], predictions: Sequence[Prediction]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(("job", "expected", "bound"))
    writer.writerows((j.id, f"{p.expected_s:.3f}", f"{p.bound_s:.3f}") for j, p in zip(jobs, predictions, strict=True))
