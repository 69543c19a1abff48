"""The walltime to ask for, and the least that will do."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from overlay.policy.allowance import Allowance
from overlay.policy.bill import Quote
from overlay.policy.guessing import step_up


def choose_walltimes(quotes: Sequence[Quote], allowance: Allowance, *, busy: bool) -> tuple[int, int] | None:
    """For a new drone that is to take these jobs, above all the first. None if the budget covers none that would.

    Of a range, the most in a `busy` pool, where other work will follow. Else twice what is needed, to start sooner.
    """
    shape = quotes[0].shape
    overhead_s = shape.walltime_s - shape.usable_s
    most_s = int(quotes[0].fresh_s) + overhead_s
    if not quotes[0].fresh_s or not shape.least_walltime_s:
        return (most_s, most_s) if quotes[0].fresh_s else None
    needed_s = step_up(1.1 * max(quote.least_left_s(quote.own / 10) for quote in quotes)) + overhead_s
    least_s = min(most_s, max(shape.least_walltime_s, needed_s))
    spans = [(least_s, most_s if busy else min(most_s, 2 * least_s))]
    # Whatever the site grants must either end early enough for a guess, or be no guess.
    if guessed := [quote for quote in quotes if quote.late_s < min(quote.safe_s, spans[0][1] - overhead_s)]:
        safe_s = min(most_s, math.ceil(1.02 * max(quote.safe_s for quote in guessed)) + overhead_s)
        early = least_s, int(min(quote.late_s for quote in guessed)) + overhead_s
        safe = max(least_s, safe_s), max(spans[0][1], safe_s)
        spans = [safe, early] if busy else [early, safe]
    for least_s, walltime_s in spans:
        while least_s < walltime_s and allowance.refusal(replace(shape, walltime_s=walltime_s)):
            walltime_s = max(least_s, walltime_s // 2)
        if least_s <= walltime_s and not allowance.refusal(replace(shape, walltime_s=walltime_s)):
            return walltime_s, least_s
    return None
