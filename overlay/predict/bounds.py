"""Where on its curve a job's bound is read, so that 95% of jobs keep to theirs (adaptive conformal inference)."""

import heapq
import math
from collections.abc import Hashable

MISSES = 0.05
STEP = 0.03
LEAST, MOST = math.log(0.001), math.log(0.4)
WIND_UP = 3  # how far beyond those limits a run of misses or hits is remembered


class Calibration:
    def __init__(self, chance: float) -> None:
        self._log_chance = math.log(chance)
        self._due_at: dict[Hashable, float] = {}
        self._queue: list[tuple[float, int, Hashable]] = []
        self._count = 0

    @property
    def chance(self) -> float:
        return math.exp(min(max(self._log_chance, LEAST), MOST))

    def watch(self, job: Hashable, due_at: float) -> None:
        self._due_at[job] = due_at
        self._count += 1
        heapq.heappush(self._queue, (due_at, self._count, job))
        if len(self._queue) > 2 * len(self._due_at) + 1000:
            self._queue = sorted(entry for entry in self._queue if self._due_at.get(entry[2]) == entry[0])

    def advance(self, now: float) -> None:
        """A miss counts as soon as it is certain, which may be long before the job ends."""
        while self._queue and self._queue[0][0] < now:
            due_at, _, job = heapq.heappop(self._queue)
            if self._due_at.get(job) == due_at:
                del self._due_at[job]
                self._note(missed=True)

    def ended(self, job: Hashable, at: float, *, finished: bool) -> None:
        if (due_at := self._due_at.pop(job, None)) is not None and (finished or at > due_at):
            self._note(missed=at > due_at)

    def forget(self, job: Hashable) -> None:
        self._due_at.pop(job, None)

    def _note(self, *, missed: bool) -> None:
        self._log_chance = min(max(self._log_chance + STEP * (MISSES - missed), LEAST - WIND_UP), MOST + WIND_UP)
