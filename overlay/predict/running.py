"""When a running job will end, given how long it has run already."""

from overlay.model.estimate import Estimate
from overlay.model.job import RunningJob

MISS_SHARE = 0.05
# Each change makes a snapshot differ, so a job is looked at again only when it has aged by this share.
AGEING = 0.3
LEAST_STEP_S = 20


def running_job(
    estimate: Estimate | None, *, cores: int, started_at: float, plain_s: float, speed: float, now: float
) -> RunningJob:
    """`plain_s` is its declared or default time."""
    ran_s = max(0.0, now - started_at)
    chance, excess_s = estimate.beyond(ran_s * speed) if estimate else (0.0, 0.0)
    if estimate and chance > 1e-6:
        ends_by = started_at + max(estimate.bound_s, estimate.time_with_chance(MISS_SHARE * chance)) / speed
        return RunningJob(cores, started_at, max(now, min(ends_by, now + excess_s / chance / speed)), ends_by)
    # Having outrun all that was known of it, it is taken to be two thirds through.
    ends_at = started_at + plain_s if ran_s < plain_s else now + max(LEAST_STEP_S, ran_s / 2)
    return RunningJob(cores, started_at, ends_at, ends_at)


def due_at(job: RunningJob, checked_at: float) -> float:
    return checked_at + max(LEAST_STEP_S, min(AGEING * (checked_at - job.started_at), job.ends_at - checked_at))


def is_due(job: RunningJob, checked_at: float, now: float) -> bool:
    return now >= due_at(job, checked_at)
