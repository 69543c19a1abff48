"""When drones will come, free cores and go."""

import math
from collections.abc import Iterable
from functools import cached_property
from operator import attrgetter

from overlay.model.drone import NOT_STARTED, Drone
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot
from overlay.policy.allowance import drones_by_site
from overlay.policy.bill import Quote
from overlay.policy.turnover import Turnover

_ENDS_AT = attrgetter("ends_at")


class Outlook:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._now = snapshot, snapshot.now
        self._horizons: dict[str, float] = {}
        self.turnovers: dict[str, Turnover] = {}  # by site

    def horizon_s(self, drone: Drone) -> float:
        """For how long its jobs will hold it."""
        if (horizon_s := self._horizons.get(drone.name)) is None:
            ends_at = min(max(map(_ENDS_AT, drone.jobs)), drone.ends_at or math.inf) if drone.jobs else 0
            horizon_s = self._horizons[drone.name] = max(0.0, ends_at - self._now)
        return horizon_s

    def extend(self, drone: Drone, time_s: float) -> None:
        if time_s > self.horizon_s(drone):
            self._horizons[drone.name] = time_s

    def arrival_s(self, drone: Drone, shape: Shape) -> float:
        """Until one that is on its way takes jobs."""
        if drone.state not in NOT_STARTED:
            return max(0.0, shape.boot_s - drone.held_s(0, self._now))
        pending_s = self._now - drone.requested_at
        # A quarter as long again, and after hours as long again: a drone that is that late may never come.
        share = min(1.0, max(0.25, pending_s / (4 * 3600)))
        overdue_s = share * pending_s if pending_s > self._snapshot.policy.patience_s else 0
        return max(shape.start_s - pending_s, shape.boot_s + overdue_s)

    def gathered_at(self, drone: Drone, cores: int) -> tuple[float, float] | None:
        """When it will have so many cores free if it takes no more jobs, and the core-seconds idle until then."""
        free, at, idle_s = drone.size.cores - drone.used.cores, self._now, 0.0
        for ends_at, freed in sorted([(job.ends_at, job.cores) for job in drone.jobs]):
            idle_s, at = idle_s + free * max(0.0, ends_at - at), max(at, ends_at)
            if (free := free + freed) >= cores:
                return at, idle_s
        return None

    def fix_turnovers(self, quotes: Iterable[Quote]) -> None:
        """Of their sites. Jobs that are laid later do not change them."""
        for quote in quotes:
            if (shape := quote.shape).site not in self.turnovers:
                drones = [drone for drone in self.drones_at[shape.site] if drone.ends_at]
                replaced_at = [self._gone_at(drone) + shape.start_s for drone in drones]
                self.turnovers[shape.site] = Turnover(drones, replaced_at, self._now)

    @cached_property
    def drones_at(self) -> dict[str, list[Drone]]:
        return drones_by_site(self._snapshot)

    def _gone_at(self, drone: Drone) -> float:
        """Where the ends of its jobs are not known, it may stay to its own."""
        return self._now + self.horizon_s(drone) if drone.jobs or not drone.used.cores else drone.ends_at or 0
