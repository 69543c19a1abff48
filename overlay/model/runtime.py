"""How long a drone must have left to take a job."""

import math

from overlay.model.job import RuntimeBasis

DEFAULT_RUNTIME_S = 1800
# Each distinct value on a job splits HTCondor's autoclusters, so a route holds one of these.
STEPS_S = (15, 30, *(60 * m for m in (1, 2, 5, 10, 15, 30)), *(3600 * h for h in (1, 2, 4, 8, 12, 24, 48, 96, 168)))


def default_runtime(configured_s: int | None, longest_s: int) -> int:
    """What a job that declares nothing is assumed to need. Unless configured, it leaves the job somewhere to run."""
    return configured_s or max((s for s in STEPS_S if s <= min(DEFAULT_RUNTIME_S, longest_s / 2)), default=1)


def most_to_ask(longest_s: int) -> int:
    """Asking for every last second would shut a job out of a drone that is a little slow to boot."""
    return longest_s - min(longest_s // 10, 600)


def band(limit: float | None, since: float) -> tuple[int, int] | None:
    """Equal for times that differ by at most an eighth of how far ahead they were."""
    if limit is None:
        return None
    step = 2 ** int(math.log2(max(1, (limit - since) / 8)))
    return step, int(limit // step)


def needed_runtime(
    *, declared_s: int | None, default_s: int, ran_s: int, restarts: int, routed_s: int, longest_s: int
) -> tuple[int, RuntimeBasis]:
    """The time to allow a job, and what that rests on.

    `ran_s` is how long its last, unfinished run lasted, `routed_s` what we already asked for it, and `longest_s`
    the most that a drone which matches it offers.
    """
    need_s = declared_s or default_s
    most_s = most_to_ask(longest_s)
    if restarts >= 2 and ran_s >= most_s and longest_s >= need_s:
        # No drone is long enough. One long run proves nothing: a lost worker adds its lease to the time.
        return 2 * longest_s, "restarted"
    wanted_s = routed_s
    if ran_s > (declared_s or default_s / 2):
        wanted_s = max(wanted_s, next((step for step in STEPS_S if step >= 2 * ran_s), 2 * ran_s))
    if routed_s or min(wanted_s, most_s) > need_s:
        return max(need_s, min(wanted_s, most_s)), "restarted"
    return need_s, "declared" if declared_s else "assumed"
