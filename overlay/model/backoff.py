"""Pausing something that keeps failing, without ever giving it up."""

from msgspec import Struct
from msgspec.structs import replace


class Backoff(Struct, frozen=True, kw_only=True):
    failures: int
    failed_at: float
    until: float
    cause: str


def back_off(last: Backoff | None, cause: str, now: float, *, first_s: float, longest_s: float) -> Backoff:
    """Each failure in a row doubles the pause."""
    failures = last.failures + 1 if last else 1
    pause_s = min(first_s * 2 ** min(failures - 1, 30), longest_s)
    return Backoff(failures=failures, failed_at=now, until=now + pause_s, cause=cause)


def since_now(pause: Backoff, now: float) -> Backoff:
    """One that has yet to begin, because the clock has been set back, begins now."""
    return pause if pause.failed_at <= now else replace(pause, failed_at=now, until=now + pause.until - pause.failed_at)
