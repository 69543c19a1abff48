"""What this process has itself seen of one site's drones, by a clock that nobody can set."""

import math
import time
from collections.abc import Iterable, Mapping

from overlay.model.drone import Drone
from overlay.model.lifecycle import Listed, Phase

# A site lists a drone that has ended for longer than this. Slurm's default is 5 minutes.
REMEMBERED_S = 240


class Watch:
    """Not stored: a daemon that was away has seen nothing, and counts from its start."""

    def __init__(self) -> None:
        self._missing_since: dict[str, float] = {}
        self._running_since: dict[str, float] = {}
        self._awaited_at: dict[str, float] = {}

    def submitted(self, name: str) -> None:
        self._awaited_at[name] = time.monotonic()

    def note(self, rows: Mapping[str, Listed], missing: Iterable[Drone]) -> None:
        """After each good listing."""
        now, missing = time.monotonic(), list(missing)
        before = self._running_since
        self._running_since = {name: before.get(name, now) for name, row in rows.items() if row.phase is Phase.RUNNING}
        self._running_since |= {drone.name: before[drone.name] for drone in missing if drone.name in before}
        self._missing_since = {
            drone.name: now if drone.missing_since is None else self._missing_since.get(drone.name, now)
            for drone in missing
        }
        self._awaited_at = {
            drone.name: now for drone in missing if now - self._awaited_at.get(drone.name, -math.inf) < REMEMBERED_S
        }

    def missing_s(self, name: str, asked_at: float) -> float:
        """Up to when the last listing was asked for, as its reply may have been long on the way."""
        return max(0.0, asked_at - self._missing_since[name])

    def running_s(self, name: str) -> float:
        now = time.monotonic()
        return now - self._running_since.get(name, now)

    def never_came(self, name: str) -> bool:
        """Since its submission, listings have followed each other too closely for it to come and go unseen."""
        return name in self._awaited_at
