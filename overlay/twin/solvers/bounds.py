"""What no schedule can beat, by the longest path and by the work that must fit between two times."""

from typing import NamedTuple

import numpy as np

from overlay.twin.solvers.problem import Problem

MOST_WINDOWS = 12


class Window(NamedTuple):
    """Tasks that cannot run in the first and the last part of any schedule."""

    bound_ms: float
    margins_ms: int  # the length of those two parts
    tasks: list[int]


class Bounds:
    def __init__(self, problem: Problem) -> None:
        least, count = problem.least, len(problem.tasks)
        self.heads = heads = [0] * count  # by task: the least time before its start
        self.tails = tails = [0] * count  # and after its end
        for t in range(count):
            heads[t] = max((heads[parent] + least[parent] for parent, _ in problem.parents[t]), default=0)
        for t in reversed(range(count)):
            tails[t] = max((tails[child] + least[child] for child in problem.children[t]), default=0)
        self.windows = self._windows(problem)  # the tightest, and the one with all tasks
        self.makespan_ms = max(*map(sum, zip(heads, least, tails, strict=True)), self.windows[0].bound_ms)

    def _windows(self, problem: Problem) -> list[Window]:
        heads, tails = np.array(self.heads), np.array(self.tails)
        capacity = sum(site.cores * site.speed for site in problem.sites)
        # How long each would take if it could spread over the whole federation.
        spread = np.array([1000 * task.runtime_s * task.need.cores / capacity for task in problem.tasks])
        by_tail, found = np.argsort(-tails, kind="stable"), []
        for head in np.unique(heads):
            later = by_tail[heads[by_tail] >= head]
            bounds = head + tails[later] + np.cumsum(spread[later])
            last = int(bounds.argmax())
            found.append(Window(float(bounds[last]), int(head + tails[later[last]]), later[: last + 1].tolist()))
        return [*sorted(found, reverse=True)[:MOST_WINDOWS], Window(float(spread.sum()), 0, list(range(len(spread))))]
