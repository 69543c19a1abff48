"""A feed's values, each with the stretch of time for which it was given."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

HOUR_S = 3600
DAY_S = 24 * HOUR_S
KEPT_S = 400 * DAY_S
EXACT_S = 2 * DAY_S  # older values are kept as hourly means


class Point(NamedTuple):
    start: float
    end: float
    value: float  # in the source's own unit


def steps(given: Iterable[tuple[float, float | None]], usual_s: float) -> list[Point]:
    """Each value lasts until the next time, but an hour at most. None leaves a gap."""
    values = dict(given)
    times = sorted(values)
    ends = [*times[1:], *(time + usual_s for time in times[-1:])]
    return [
        Point(start, min(end, start + HOUR_S), value)
        for start, end in zip(times, ends, strict=True)
        if (value := values[start]) is not None
    ]


def in_order(points: Iterable[Point]) -> list[Point]:
    """Of two that overlap, the later to start wins; of two that start together, the first given."""
    ordered = sorted({p.start: p for p in reversed(list(points)) if p.start < p.end}.values())
    limits = [*(point.start for point in ordered[1:]), math.inf]
    return [point._replace(end=min(point.end, limit)) for point, limit in zip(ordered, limits, strict=False)]


def overlaid(old: Iterable[Point], new: Sequence[Point]) -> list[Point]:
    """The new points, and what they leave uncovered of the old. Each list is in order."""
    ends, kept = [point.end for point in new], []
    for start, end, value in old:
        at = bisect_right(ends, start)
        while at < len(new) and new[at].start < end:
            if start < new[at].start:
                kept.append(Point(start, new[at].start, value))
            start, at = new[at].end, at + 1
        if start < end:
            kept.append(Point(start, end, value))
    return sorted([*kept, *new])


def thinned(points: Sequence[Point], now: float) -> list[Point]:
    first, cut = int(now - KEPT_S) // HOUR_S, int(now - EXACT_S) // HOUR_S
    starts, ends, values = np.array(points).reshape(-1, 3).T
    means = hourly(starts, ends, values, first, cut).round(6).tolist() if points else []
    old = [Point(h * HOUR_S, (h + 1) * HOUR_S, mean) for h, mean in enumerate(means, first) if math.isfinite(mean)]
    return old + [point._replace(start=max(point.start, cut * HOUR_S)) for point in points if point.end > cut * HOUR_S]


def hourly(starts: ArrayLike, ends: ArrayLike, values: ArrayLike, first: int, after: int) -> NDArray[np.float64]:
    """The mean in each Unix hour from `first` to just before `after`, or NaN where nothing was given."""
    knots, lengths = np.column_stack([starts, ends]).ravel(), np.subtract(ends, starts)

    def in_each_hour(amounts: ArrayLike) -> NDArray[np.float64]:
        sums = np.repeat(np.concatenate([[0.0], np.cumsum(amounts)]), 2)[1:-1]
        return np.asarray(np.diff(np.interp(np.arange(first, after + 1) * HOUR_S, knots, sums)))

    covered = in_each_hour(lengths)
    return np.asarray(in_each_hour(lengths * np.asarray(values)) / np.where(covered > 1e-3, covered, np.nan))
