"""Machines that are paid for and that the pool does not show. Unlike a batch job, nothing else may ever end them."""

import math
from collections.abc import Iterable

from overlay.model.drone import Drone
from overlay.model.wording import span

# Of a drone's boot_timeout. The machine must boot first, and a drone that gives up by itself leaves a better log.
PATIENCE = 1.5
# A restarted collector has heard from every drone again well within this.
LEAST_GONE_S = 300


class Absences:
    """Not stored: a daemon that was away has seen nothing, and counts from its start."""

    def __init__(self) -> None:
        self._absent_s: dict[str, float] = {}
        self._noted_at: float | None = None

    def note(self, absent: Iterable[str], now: float, seen_at: float = math.inf) -> None:
        """Any other drone begins again from nothing. Time counts only up to when the pool was last seen."""
        seen_at = min(seen_at, now)
        step_s, before = 0 if self._noted_at is None else seen_at - self._noted_at, self._absent_s
        self._absent_s = {name: before[name] + step_s if name in before else seen_at - now for name in absent}
        self._noted_at = seen_at

    def interrupt(self) -> None:
        """The time until the next note is not counted: nobody has looked whether they were in the pool."""
        self._noted_at = None

    def verdict(self, drone: Drone, boot_timeout_s: int) -> str | None:
        """Why its machine must be deleted, if so."""
        absent_s, limit_s = self._absent_s.get(drone.name, 0), round(PATIENCE * boot_timeout_s)
        if drone.joined_at is None:
            return f"it has not joined the pool in {span(limit_s)}" if absent_s > limit_s else None
        limit_s = max(limit_s, LEAST_GONE_S)
        return f"its startd has been gone for {span(limit_s)}" if absent_s > limit_s else None
