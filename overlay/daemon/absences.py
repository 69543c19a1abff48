"""Machines that are paid for and that the pool does not show. Unlike a batch job, nothing else may ever end them."""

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
        self._since: dict[str, float] = {}

    def note(self, absent: Iterable[str], now: float) -> None:
        """Any other drone begins again from nothing."""
        self._since = {name: self._since.get(name, now) for name in absent}

    def verdict(self, drone: Drone, boot_timeout_s: int, now: float) -> str | None:
        """Why its machine must be deleted, if so."""
        absent_s, limit_s = now - self._since.get(drone.name, now), round(PATIENCE * boot_timeout_s)
        if drone.joined_at is None:
            return f"it has not joined the pool in {span(limit_s)}" if absent_s > limit_s else None
        limit_s = max(limit_s, LEAST_GONE_S)
        return f"its startd has been gone for {span(limit_s)}" if absent_s > limit_s else None
