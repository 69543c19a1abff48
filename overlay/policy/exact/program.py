"""A problem as a mixed-integer linear program, for HiGHS."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

from overlay.policy.exact.problem import Berth, Choice, Problem
from overlay.policy.exact.quiet import muted

GAP = 1e-4  # to its bound, within which a plan counts as the best
SCALE = 1000  # the default plan's cost, so that the solver's tolerances mean the same in any currency

Terms = list[tuple[int, float]]


class Solution(NamedTuple):
    choice: Choice | None  # None if none was found
    proven: bool  # to be the best


class Program:
    """For each berth and class, a number of jobs. For each berth and length of stay, whether it is held so long."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._costs: list[float] = []
        self._most: list[int] = []
        self._rows: list[tuple[Terms, float, float]] = []
        self._jobs: dict[tuple[int, str], int] = {}
        self._demands = {demand.job.id: demand for demand in problem.demands}
        used = [self._add_berth(number, berth) for number, berth in enumerate(problem.berths)]
        for key, demand in self._demands.items():
            columns = [self._jobs[number, key] for number, berth in enumerate(problem.berths) if key in berth.stays]
            self._rows.append(([(column, 1) for column in columns], demand.least, demand.most))
        for number in range(1, len(used)):
            if problem.berths[number] is problem.berths[number - 1]:  # alike new drones are taken in order
                self._at_most([(used[number], 1), (used[number - 1], -1)], 0)
        self._add_limits([(berth, column) for berth, column in zip(problem.berths, used, strict=True) if berth.fresh_s])

    def solve(self, *, most_nodes: int, time_limit_s: float | None) -> Solution:
        rows, columns, values = zip(
            *((row, *term) for row, (terms, _, _) in enumerate(self._rows) for term in terms), strict=True
        )
        matrix = csr_array((values, (rows, columns)), shape=(len(self._rows), len(self._costs)))
        scale = SCALE / (self._problem.cost(self._problem.usual) or 1)
        # The price of leaving every job out is a constant. As a fixed column it makes the gap one of the whole cost.
        constant = sum(demand.waiting * demand.most for demand in self._problem.demands)
        matrix.resize(len(self._rows), len(self._costs) + 1)
        with muted():
            result = milp(
                np.array([*self._costs, constant]) * scale,
                integrality=1,
                bounds=Bounds([0] * len(self._most) + [1], [*self._most, 1]),
                constraints=LinearConstraint(matrix, [row[1] for row in self._rows], [row[2] for row in self._rows]),
                options={"node_limit": most_nodes, "mip_rel_gap": GAP, "time_limit": time_limit_s or math.inf},
            )
        if result.x is None:
            return Solution(None, False)
        choice = {key: count for key, column in self._jobs.items() if (count := round(result.x[column]))}
        return Solution(choice, result.status == 0)

    def _column(self, cost: float, most: int) -> int:
        self._costs.append(cost)
        self._most.append(most)
        return len(self._costs) - 1

    def _at_most(self, terms: Iterable[tuple[int, float]], most: float) -> None:
        self._rows.append((list(terms), -math.inf, most))

    def _add_berth(self, number: int, berth: Berth) -> int:
        """Returns the column that says whether it is used."""
        used = longer = self._column(berth.opening, 1)
        needs = {key: self._demands[key].job.need for key in berth.stays}
        for key, stay in berth.stays.items():
            demand = self._demands[key]
            cost = stay.price - berth.idle * stay.cores * stay.beyond_s - demand.waiting
            self._jobs[number, key] = self._column(cost, min(demand.most, berth.free.holds(needs[key])))
        for amount in ("memory_mb", "disk_mb", "gpus"):
            terms = [(self._jobs[number, key], getattr(need, amount)) for key, need in needs.items()]
            if sum(self._most[column] * size for column, size in terms) > (free := getattr(berth.free, amount)):
                self._at_most([(column, size / (free or 1)) for column, size in terms], 1 if free else 0)
        before_s = 0.0
        for beyond_s in sorted({stay.beyond_s for stay in berth.stays.values()}):
            held = self._column(berth.idle * berth.shape.held_cores * (beyond_s - before_s), 1)
            self._at_most([(held, 1), (longer, -1)], 0)
            lasting = {key: stay for key, stay in berth.stays.items() if stay.beyond_s >= beyond_s}
            cores = [(self._jobs[number, key], stay.cores) for key, stay in lasting.items()]
            self._at_most([*cores, (held, -berth.free.cores)], 0)
            for key in (key for key, stay in lasting.items() if stay.beyond_s == beyond_s):
                self._at_most([(self._jobs[number, key], 1), (held, -self._most[self._jobs[number, key]])], 0)
            before_s, longer = beyond_s, held
        return used

    def _add_limits(self, new: list[tuple[Berth, int]]) -> None:
        for name, allowance in self._problem.allowances.items():
            if not (own := [(berth.shape, column) for berth, column in new if berth.shape.site == name]):
                continue
            for spare, taken in allowance.spare_for([shape for shape, _ in own]):
                self._at_most([(column, size) for (_, column), size in zip(own, taken, strict=True)], max(0.0, spare))
