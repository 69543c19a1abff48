"""Made-up histories."""

import random

from overlay.model.history import JobRun, Submission
from overlay.predict.predictor import Predictor, train
from overlay.predict.submission import describe
from overlay.twin.traces.trace import TraceJob

HOUR = 3600
FIT = describe(owner="ada", executable="fit")


def runs_of(submission: Submission, times_s, *, start=0, every_s=600, **facts) -> list[JobRun]:
    return [
        JobRun(
            job=f"{submission.owner}{start}.{n}",
            submission=submission,
            started_at=start + n * every_s,
            ended_at=None if time_s is None else start + n * every_s + time_s,
            **facts,
        )
        for n, time_s in enumerate(times_s)
    ]


def knowing(runs, **options) -> Predictor:
    predictor = Predictor(**options)
    predictor.replay(runs)
    return predictor


def taught(runs, now) -> Predictor:
    predictor = knowing(runs)
    predictor.adopt(train(predictor.lesson(now, force=True)))
    return predictor


def sized(size: int, owner="ada") -> Submission:
    return describe(owner=owner, executable="solve", arguments=f"--size {size}")


def sweep(count=800, **facts) -> list[JobRun]:
    """Each job has a new owner, so only its arguments tell its run time, and the rules do not read those."""
    chance, runs = random.Random(0), []
    for n in range(count):
        size = chance.choice((1, 8, 64))
        time_s = 50 * size * chance.uniform(0.9, 1.1)
        runs += runs_of(sized(size, f"user{n}"), [time_s], start=600 * n, **facts)
    return runs


def a_log(count: int, *, declared=True) -> list[TraceJob]:
    chance = random.Random(1)
    return [
        TraceJob(
            id=str(n),
            submit_s=200 * n,
            runtime_s=round(30 * 4 ** (owner := chance.randrange(4)) * chance.lognormvariate(0, 0.8)) + 1,
            waited_s=chance.choice((0, 500)),
            cores=1,
            owner=str(owner),
            declared_s=12 * HOUR if declared else None,
        )
        for n in range(count)
    ]
