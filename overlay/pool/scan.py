"""Reading a long queue a stretch of job ids at a time, so that no answer takes much time or memory."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import htcondor2
from classad2 import ClassAd

JobId = tuple[int, int]
Query = Callable[..., list[ClassAd]]  # as a schedd's

# The jobs that one cycle reads again, and the most that are read in one query beyond what it was expected to bring.
STRETCH, PART = 2000, 5000
# Reading again may take this share of the schedd's and our time.
SCAN_SHARE = 0.05


class Stretch(NamedTuple):
    """Of ids. An end that is None is open."""

    first: JobId | None = None
    beyond: JobId | None = None

    @property
    def constraint(self) -> str:
        return f"({_from(self.first) if self.first else 'true'} && !{_from(self.beyond) if self.beyond else 'false'})"


class Sweep:
    """Goes round a queue. Nothing else shows that a waiting job has been edited or removed."""

    def __init__(self) -> None:
        self._first: JobId | None = None
        self._due_at = -math.inf
        self._cost_s = 0.0  # of the last stretch

    def take(self, known: Iterable[JobId], now: float) -> tuple[Stretch, list[JobId]] | None:
        """What is to be read again now, if anything, and the known jobs in it."""
        if now < self._due_at:
            return None
        ids = sorted(known)
        first = self._first if len(ids) > STRETCH else None
        start = bisect_left(ids, first) if first else 0
        self._first = ids[start + STRETCH] if start + STRETCH < len(ids) else None
        return Stretch(first, self._first), ids[start : start + STRETCH]

    def rest(self, began: float, took_s: float, read: int) -> None:
        """By the quicker of the last two readings: a stall of seconds would otherwise hide edits for minutes."""
        last_s, self._cost_s = self._cost_s, took_s * STRETCH / max(STRETCH, read)
        self._due_at = began + min(last_s, self._cost_s) / SCAN_SHARE


def in_parts(query: Query, constraint: str, projection: list[str], expected: int) -> Iterator[list[ClassAd]]:
    """The bindings build a whole answer before they return, at several kilobytes a job."""
    if len(found := query(constraint, projection, limit=expected + PART)) != expected + PART:
        yield found
        return
    del found
    cuts = sorted(ids_of(query, constraint))[PART::PART]
    for first, beyond in pairwise([None, *cuts, None]):
        yield query(f"{Stretch(first, beyond).constraint} && ({constraint})", projection)


def ids_of(query: Query, constraint: str) -> list[JobId]:
    return [id_of(ad) for ad in query(constraint, ["ClusterId", "ProcId"])]


def id_of(ad: ClassAd) -> JobId:
    return ad["ClusterId"], ad["ProcId"]


def count_of(query: Query, constraint: str) -> int:
    (summary,) = query(constraint, ["ProcId"], opts=htcondor2.QueryOpt.SummaryOnly)
    return int(summary["Jobs"])


def _from(job: JobId) -> str:
    return f"(ClusterId > {job[0]} || ClusterId == {job[0]} && ProcId >= {job[1]})"
