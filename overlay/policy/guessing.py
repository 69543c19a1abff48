"""The time that a drone must have left to take a job, where a prediction may shorten or lengthen it."""

from math import ceil, frexp, ldexp

from overlay.model.estimate import OUTRUNS, Estimate
from overlay.model.job import JobClass
from overlay.model.runtime import most_to_ask

LEAST_S = 10


def step_up(time_s: float) -> int:
    """Each distinct value on a job splits HTCondor's autoclusters: 2 steps to a doubling, and 8 beyond an hour."""
    if time_s <= LEAST_S:
        return LEAST_S
    step_s = ldexp(225.0, frexp(time_s / 225)[1] - (4 if time_s > 3600 else 2))
    return ceil(ceil(time_s / step_s) * step_s)


def unpredicted(time_s: float) -> Estimate:
    """With nothing but a declared, default or doubled time to go by."""
    return Estimate.of_curve((0, time_s), (1, 0), expected_s=time_s / 2, bound_s=time_s)


def was_cut_short(job: JobClass) -> bool:
    return job.least_s > 0 or job.basis == "restarted"


def unguessed_s(job: JobClass, longest_s: int) -> float:
    """`longest_s` is the most that a shape which matches the job offers."""
    return max(job.runtime_s, min(job.least_s, most_to_ask(longest_s))) if job.least_s else job.runtime_s


def may_be_guessed(job: JobClass, longest_s: int) -> bool:
    """A guess is made only where a wrong one can be put right."""
    return job.routable and job.runtime_s <= longest_s and (job.may_guess or job.basis != "declared")


def is_declared_truly(job: JobClass, estimate: Estimate) -> bool:
    return job.basis == "declared" and estimate.expected_s <= OUTRUNS * job.runtime_s


def guess_terms(job: JobClass, bound_s: float, longest_s: int) -> tuple[float, float, float]:
    """The time to guess at speed 1, and the least and the most that it may come to at another. The least prevails."""
    least_s = 0 if job.may_guess and not was_cut_short(job) else unguessed_s(job, longest_s)
    if job.estimate and is_declared_truly(job, job.estimate):
        return min(bound_s, job.runtime_s), least_s, job.runtime_s
    # A vague bound must not leave a job with nothing but the first minutes of the longest drones.
    return bound_s, least_s, max(job.runtime_s, longest_s / 2)
