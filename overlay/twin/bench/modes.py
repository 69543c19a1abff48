"""Deadlines and reduced modes for a generated load, and what a run with them scores."""

from collections.abc import Sequence
from random import Random
from statistics import fmean

from msgspec import Struct
from msgspec.structs import asdict, replace

from overlay.model.mode import Mode
from overlay.twin.bench.significance import Estimate, estimate
from overlay.twin.records import Run
from overlay.twin.traces.trace import Trace

# Each with its share of the run time, and its quality.
MODES = ((0.3, 0.7), (0.5, 0.85), (0.7, 0.95))
LEAST_QUALITIES = (0.6, 0.8, 0.9)
GRACE_S = 900


class Service(Struct, frozen=True, kw_only=True):
    on_time: float  # the share of the jobs with a deadline
    latency_s: float  # from submission to end, the mean of those that finished
    throughput: float  # jobs an hour that finished while jobs were being submitted
    quality: float  # the mean of all jobs: 1 in full, and 0 if unfinished
    reduced: float  # the share of all jobs
    needless: float  # likewise: reduced, although a full run from the same start would have been in time


def with_deadlines(trace: Trace, seed: str, *, modes: bool) -> Trace:
    """The same deadlines with and without `modes`. A batch is due after 1 to 2 times its longest job, and a grace."""
    dice, longest_s = Random(f"deadlines {seed}"), dict[tuple[str, float], float]()
    for job in trace.jobs:
        longest_s[job.owner, job.submit_s] = max(job.runtime_s, longest_s.get((job.owner, job.submit_s), 0))
    terms = {}
    for batch, time_s in longest_s.items():
        due_in_s = float(int(GRACE_S + time_s * (1 + dice.random())))
        mode = Mode(*MODES[int(3 * dice.random())], LEAST_QUALITIES[int(3 * dice.random())])
        terms[batch] = {"due_in_s": due_in_s, "mode": mode if modes else None}
    return replace(trace, jobs=[replace(job, **terms[job.owner, job.submit_s]) for job in trace.jobs])


def service(run: Run) -> Service | None:
    """None if no job has a deadline."""
    jobs = run.trace.jobs
    if not (due := {n: job.submit_s + job.due_in_s for n, job in enumerate(jobs) if job.due_in_s is not None}):
        return None
    done = {attempt.job: attempt for attempt in run.attempts if attempt.outcome == "done"}
    reduced = {n: mode for n in done.keys() & run.reduced if (mode := jobs[n].mode)}
    in_full = {n: done[n].start + (done[n].end - done[n].start) / mode.runtime for n, mode in reduced.items()}
    first_s, last_s = jobs[0].submit_s, jobs[-1].submit_s
    return Service(
        on_time=sum(n in done and done[n].end <= at for n, at in due.items()) / len(due),
        latency_s=fmean([attempt.end - jobs[n].submit_s for n, attempt in done.items()] or [0]),
        throughput=3600 * sum(attempt.end <= last_s for attempt in done.values()) / max(1, last_s - first_s),
        quality=(len(done) - sum(1 - mode.quality for mode in reduced.values())) / len(jobs),
        reduced=len(reduced) / len(jobs),
        needless=sum(at <= due[n] for n, at in in_full.items()) / len(jobs),
    )


def means(services: Sequence[Service]) -> dict[str, Estimate | None]:
    """By the fields of `Service`."""
    rows = [asdict(each) for each in services]
    return {name: estimate([row[name] for row in rows]) for name in Service.__struct_fields__}
