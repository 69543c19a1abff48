"""A mixed-integer program in continuous time, on HiGHS.

It is solved twice. At first a site only has to have time for its work in all, which gives a bound and sites.
Then every core is followed from task to task, which is exact, and grows with the square of the tasks.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations

from scipy.optimize import Bounds as Range
from scipy.optimize import LinearConstraint, milp
from scipy.sparse import coo_array

from overlay.policy.exact.quiet import muted
from overlay.twin.solvers.bounds import Bounds
from overlay.twin.solvers.encoding import in_turn
from overlay.twin.solvers.problem import Answer, Effort, Problem

MOST_EXACT = 60  # tasks
GAP = 1e-5
Terms = Iterable[tuple[int, float]]  # variables, with their factors


def solve(problem: Problem, effort: Effort) -> Answer:
    deadline, exact = time.monotonic() + effort.time_limit_s, len(problem.tasks) <= MOST_EXACT
    program = _Program(problem)
    found, bound_ms, cut_short = program.solve(effort.time_limit_s / (2 if exact else 1))
    if found and exact and max(found[1]) > bound_ms * (1 + GAP):
        program.follow_cores(bound_ms, max(found[1]))
        better, tighter_ms, cut_short = program.solve(max(0, deadline - time.monotonic()))
        found, bound_ms = min(found, better or found, key=lambda each: max(each[1])), max(bound_ms, tighter_ms)
    return Answer(found and problem.schedule(*found), bound_ms, cut_short)


class _Program:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._bounds = problem, (bounds := Bounds(problem))
        self._unit_ms = bounds.makespan_ms / 1000  # HiGHS's tolerances are absolute
        self._columns: list[tuple[float, float, bool]] = []  # the least, the most, and whether it is whole
        self._cells: list[tuple[float, int, int]] = []
        self._rows: list[tuple[float, float]] = []
        self._makespan = self._variable(1000, math.inf)
        self._starts = [self._variable(head / self._unit_ms, math.inf) for head in bounds.heads]
        self._at = [{s: self._variable(0, 1, whole=True) for s in times} for times in problem.times]
        for t, at in enumerate(self._at):
            self._require(((chosen, 1) for chosen in at.values()), 1, 1)
            self._require([(self._makespan, 1), *self._less_end(t)], bounds.tails[t] / self._unit_ms)
            for parent, lags in problem.parents[t]:
                self._require(gap := [(self._starts[t], 1.0), *self._less_end(parent)], 0)
                for s in (s for s in at if lags[s]):
                    lag = lags[s] / self._unit_ms
                    saved = [(self._at[parent][s], lag)] if s in self._at[parent] else []
                    self._require([*gap, (at[s], -lag), *saved], 0)
        for window in bounds.windows:
            for s, site in enumerate(problem.sites):
                work = (
                    (self._at[t][s], -problem.times[t][s] * problem.cores[t] / site.cores / self._unit_ms)
                    for t in window.tasks
                    if s in self._at[t]
                )
                self._require([(self._makespan, 1), *work], window.margins_ms / self._unit_ms)

    def follow_cores(self, least_ms: float, most_ms: int) -> None:
        """Each task gets its cores fresh from its site, or from tasks that have ended there."""
        problem, bounds, cores = self._problem, self._bounds, self._problem.cores
        self._columns[self._makespan] = least_ms / self._unit_ms * (1 - GAP), most_ms / self._unit_ms * (1 + GAP), False
        ancestors: list[set[int]] = []
        for parents in problem.parents:
            ancestors.append({each for parent, _ in parents for each in (parent, *ancestors[parent])})
        taken: defaultdict[tuple[int, int], list[tuple[int, float]]] = defaultdict(list)  # by task and site
        given: defaultdict[tuple[int, int], list[tuple[int, float]]] = defaultdict(list)
        before: dict[tuple[int, int], int] = {}
        for one, other in permutations(range(len(cores)), 2):
            if other in ancestors[one]:
                continue
            most = min(cores[one], cores[other])
            flows = {s: self._variable(0, most) for s in self._at[one] if s in self._at[other]}
            for s, flow in flows.items():
                given[one, s].append((flow, 1))
                taken[other, s].append((flow, 1))
            if flows and one not in ancestors[other]:
                before[one, other] = first = self._variable(0, 1, whole=True)
                slack = max(0, most_ms * (1 + GAP) - bounds.tails[one] - bounds.heads[other]) / self._unit_ms
                self._require([(self._starts[other], 1), *self._less_end(one), (first, -slack)], -slack)
                self._require([(first, most), *((flow, -1) for flow in flows.values())], 0)
                if (other, one) in before:
                    self._require([(first, 1), (before[other, one], 1)], 0, 1)
        for s, site in enumerate(problem.sites):
            fresh = {t: self._variable(0, cores[t]) for t, at in enumerate(self._at) if s in at}
            self._require(((flow, 1) for flow in fresh.values()), 0, site.cores)
            for t, flow in fresh.items():
                self._require([(flow, 1), *taken[t, s], (self._at[t][s], -cores[t])], 0, 0)
                self._require([*given[t, s], (self._at[t][s], -cores[t])], -math.inf, 0)

    def solve(self, limit_s: float) -> tuple[tuple[list[int], list[int]] | None, float, bool]:
        """The sites and ends of the tasks, the bound, and whether time ran out."""
        least, most, whole = zip(*self._columns, strict=True)
        factors, rows, columns = zip(*self._cells, strict=True)
        matrix = coo_array((factors, (rows, columns)), shape=(len(self._rows), len(least)))
        with muted():
            result = milp(
                [column == self._makespan for column in range(len(least))],
                integrality=whole,
                bounds=Range(least, most),
                constraints=LinearConstraint(matrix, *zip(*self._rows, strict=True)),
                options={"time_limit": limit_s, "mip_rel_gap": GAP},
            )
        if result.x is None:
            return None, 0, result.status == 1
        sites = [max((result.x[chosen], s) for s, chosen in at.items())[1] for at in self._at]
        # Placing them in the order of exact starts makes none later, and leaves no error of rounding. The first
        # program's starts overlap, and may be a worse order than the longest way to the end.
        by_start = [result.x[start] for start in self._starts]
        by_way = [-tail - self._problem.times[t][sites[t]] for t, tail in enumerate(self._bounds.tails)]
        ends = min((in_turn(self._problem, ranks, sites) for ranks in (by_start, by_way)), key=max)
        return (sites, ends), max(0, result.mip_dual_bound) * self._unit_ms, result.status == 1

    def _less_end(self, task: int) -> list[tuple[int, float]]:
        times = self._problem.times[task]
        return [(self._starts[task], -1), *((at, -times[s] / self._unit_ms) for s, at in self._at[task].items())]

    def _variable(self, least: float, most: float, *, whole: bool = False) -> int:
        self._columns.append((least, most, whole))
        return len(self._columns) - 1

    def _require(self, terms: Terms, least: float, most: float = math.inf) -> None:
        self._cells += [(factor, len(self._rows), column) for column, factor in terms]
        self._rows.append((least, most))
