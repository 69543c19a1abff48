"""The delay that a job's owner allows, from OverlayMaxDelay and OverlayDeadline as people write them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from classad2 import ClassAd

from overlay.config import units
from overlay.config.delays import default_delay_s
from overlay.pool import ads
from overlay.pool.messages import Leeway

MAX_DELAY, DEADLINE = ATTRIBUTES = ("OverlayMaxDelay", "OverlayDeadline")
# An hour in milliseconds is longer than this.
LONGEST_DELAY_S = 30 * 86400
FURTHEST_DEADLINE_S = 366 * 86400
# Whoever writes `time() + 3600` means the time of submission. Taken at its word, that hour would never come.
_CLOCK = re.compile(r"\btime\(\)|\b(?:MY\.)?(?:CurrentTime|ServerTime|QDate)\b", re.IGNORECASE)


def leeway_of(ad: ClassAd, queued_at: int) -> Leeway | None:
    """None if it sets neither attribute. One bad value spoils both: it may have been meant as the tighter."""
    delay, deadline = (text if (text := ads.source(ad, name)) != "undefined" else "" for name in ATTRIBUTES)
    if not (delay or deadline):
        return None
    try:
        return Leeway(
            max_delay_s=_delay_s(_value(ad, MAX_DELAY, delay, queued_at)) if delay else None,
            deadline=_deadline(_value(ad, DEADLINE, deadline, queued_at), queued_at) if deadline else None,
            relative=bool(_CLOCK.search(deadline)),
        )
    except ValueError as error:
        return Leeway(problem=str(error))


def by_default(max_delays_s: Mapping[str, int], group: str) -> Leeway | None:
    delay_s = default_delay_s(max_delays_s, group) if max_delays_s else None
    return None if delay_s is None else Leeway(max_delay_s=delay_s, set_by="group")


def tighter(one: Leeway | None, other: Leeway | None) -> Leeway | None:
    """What both allow."""
    if one == other or not (one and one.allows):
        return one
    if not (other and other.allows):
        return other
    return Leeway(
        max_delay_s=min(filter(None, (one.max_delay_s, other.max_delay_s)), default=None),
        deadline=min(filter(None, (one.deadline, other.deadline)), default=None),
    )


def _value(ad: ClassAd, name: str, source: str, queued_at: int) -> bool | float | str | None:
    if (pinned := _CLOCK.sub(str(queued_at), source)) == source:
        found = ads.value(ad, name)
    else:
        found = ads.evaluate(pinned, ad, ClassAd())
    if isinstance(found, str):
        with suppress(ValueError):
            return ads.plain(float(found))
        return found.strip()
    return found


def _delay_s(found: bool | float | str | None) -> float:
    if isinstance(found, str):
        with suppress(ValueError):
            found = units.delay(found)
    if (seconds := 0 if found is False else ads.as_number(found)) is None:
        cause = "is not a number of seconds"
    elif seconds < 0:
        cause = "is negative"
    elif seconds > LONGEST_DELAY_S:
        cause = "is more than 30 days, as if it were in milliseconds"
    else:
        return seconds
    raise ValueError(f'{MAX_DELAY} {cause}. Write it like 7200, 2 * 3600 or "2h"')


def _deadline(found: bool | float | str | None, queued_at: int) -> float:
    if isinstance(found, str):
        with suppress(ValueError):
            if (date := datetime.fromisoformat(found)).tzinfo:
                found = date.timestamp()
    if (at := ads.as_number(found)) is None:
        cause = "is neither a Unix time nor a date with its time zone"
    elif at <= queued_at:
        cause = "is earlier than the submission"
    elif at > queued_at + FURTHEST_DEADLINE_S:
        cause = "is more than a year ahead, as if it were in milliseconds"
    else:
        return at
    raise ValueError(f'{DEADLINE} {cause}. Write it like QDate + 86400, or "2027-03-01T09:00+01:00"')
