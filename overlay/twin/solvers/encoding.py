"""The one encoding of all searches: two keys from 0 to 1 for each task. One is its rank, and one picks its site.

Any keys give a valid schedule, and some give a shortest one.
"""

import math
import time
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from heapq import heapify, heappop, heappush

import numpy as np
from numpy.typing import NDArray

from overlay.twin.solvers.problem import Answer, Effort, Problem

Keys = NDArray[np.float64]


class Calendar:
    """The free cores of one site, from each time until the next."""

    def __init__(self, cores: int) -> None:
        self._times, self._free = [0], [cores]

    def first_gap(self, cores: int, start: int, time_ms: int) -> int:
        times, free = self._times, self._free
        for n in range(bisect_right(times, start) - 1, len(times)):
            if times[n] >= start + time_ms:
                break
            if free[n] < cores:
                start = times[n + 1]
        return start

    def book(self, cores: int, start: int, end: int) -> None:
        times, free = self._times, self._free
        first, last = self._cut(start), self._cut(end)
        for n in range(first, last):
            free[n] -= cores
        for n in last, first:  # a full stretch is passed in one step
            if n and free[n] == free[n - 1]:
                del times[n], free[n]

    def _cut(self, at: int) -> int:
        if (n := bisect_left(self._times, at)) == len(self._times) or self._times[n] != at:
            self._times.insert(n, at)
            self._free.insert(n, self._free[n - 1])
        return n


def in_turn(problem: Problem, ranks: Sequence[float], sites: Sequence[int]) -> list[int]:
    """The ends of the tasks, if of those whose parents are placed the lowest in rank always takes its first gap."""
    calendars, ends = [Calendar(site.cores) for site in problem.sites], [0] * len(ranks)
    unplaced = [len(parents) for parents in problem.parents]
    heapify(free := [(ranks[t], t) for t, count in enumerate(unplaced) if not count])
    while free:
        site = sites[t := heappop(free)[1]]
        cores, time_ms = problem.cores[t], problem.times[t][site]
        start = calendars[site].first_gap(cores, problem.ready_at(t, site, sites, ends), time_ms)
        ends[t] = start + time_ms
        calendars[site].book(cores, start, ends[t])
        for child in problem.children[t]:
            unplaced[child] -= 1
            if not unplaced[child]:
                heappush(free, (ranks[child], child))
    return ends


class Spent(Exception):
    """The search has had its evaluations, or its time."""


class Judge:
    """Gives the makespan of keys, counts the effort, and remembers the best."""

    def __init__(self, problem: Problem, effort: Effort) -> None:
        self.size = 2 * len(problem.tasks)
        self._problem, self._effort, self._began, self._evaluations = problem, effort, time.monotonic(), 0
        self._best: tuple[float, list[int], list[int]] = math.inf, [], []
        # Each site has as much of a key's range as it has of the capacity, so random keys share the work evenly.
        shares = [
            [site.cores * site.speed * (s in its) for s, site in enumerate(problem.sites)] for its in problem.times
        ]
        totals = np.cumsum(shares, axis=1)
        self._steps = totals / totals[:, -1:]

    @property
    def progress(self) -> float:
        """From 0 to 1, by evaluations alone, so that a seed always gives the same search."""
        return self._evaluations / self._effort.evaluations

    def makespan(self, keys: Keys) -> int:
        """Raises `Spent` after the last that is allowed."""
        ranks, picks = keys[: self.size // 2], keys[self.size // 2 :].clip(0, 1 - 1e-9)
        sites = (self._steps <= picks[:, None]).sum(axis=1).tolist()
        ends = in_turn(self._problem, ranks.tolist(), sites)
        if (makespan := max(ends)) < self._best[0]:
            self._best = makespan, sites, ends
        self._evaluations += 1
        if self.progress >= 1 or time.monotonic() - self._began > self._effort.time_limit_s:
            raise Spent
        return makespan

    def answer(self) -> Answer:
        return Answer(self._problem.schedule(*self._best[1:]), cut_short=self.progress < 1)
