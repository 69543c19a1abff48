"""When drones will come, free cores and go."""

import math
from bisect import bisect_left
from itertools import accumulate

from overlay.model.drone import NOT_STARTED, Drone
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot


class Outlook:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._now = snapshot, snapshot.now
        self._horizons: dict[str, float] = {}
        self._freed: dict[tuple[object, ...], tuple[list[float], list[int]]] = {}

    def horizon_s(self, drone: Drone) -> float:
        """For how long its jobs will hold it."""
        if (horizon_s := self._horizons.get(drone.name)) is None:
            ends_at = min(max([job.ends_at for job in drone.jobs], default=0), drone.ends_at or math.inf)
            horizon_s = self._horizons[drone.name] = max(0.0, ends_at - self._now)
        return horizon_s

    def extend(self, drone: Drone, time_s: float) -> None:
        self._horizons[drone.name] = max(self.horizon_s(drone), time_s)

    def arrival_s(self, drone: Drone, shape: Shape) -> float:
        """Until one that is on its way takes jobs."""
        if drone.state not in NOT_STARTED:
            return max(0.0, shape.boot_s - drone.held_s(0, self._now))
        pending_s = self._now - drone.requested_at
        overdue_s = pending_s / 4 if pending_s > self._snapshot.policy.patience_s else 0
        return max(shape.start_s - pending_s, shape.boot_s + overdue_s)

    def gathered_at(self, drone: Drone, cores: int) -> tuple[float, float] | None:
        """When it will have so many cores free if it takes no more jobs, and the core-seconds idle until then."""
        free, at, idle_s = drone.size.cores - drone.used.cores, self._now, 0.0
        for ends_at, freed in sorted([(job.ends_at, job.cores) for job in drone.jobs]):
            idle_s, at = idle_s + free * max(0.0, ends_at - at), max(at, ends_at)
            if (free := free + freed) >= cores:
                return at, idle_s
        return None

    def room_in_s(self, shape: Shape, cores: int, needs_s: float, wanted_cores: int) -> float:
        """Until a full site has made so much room for jobs of this width and time, in its drones or by their going."""
        if (key := (shape.site, cores, needs_s)) not in self._freed:
            freed = sorted(self._releases(shape, cores, needs_s))
            self._freed[key] = [at - self._now for at, _ in freed], list(accumulate(count for _, count in freed))
        times_s, totals = self._freed[key]
        if not totals or not totals[-1]:
            return shape.usable_s
        if wanted_cores > totals[-1]:
            return times_s[-1] * wanted_cores / totals[-1]
        return max(0.0, times_s[bisect_left(totals, wanted_cores)])

    def _releases(self, shape: Shape, cores: int, needs_s: float) -> list[tuple[float, int]]:
        freed: list[tuple[float, int]] = []
        for drone in self._snapshot.drones:
            if drone.site != shape.site or drone.ends_at is None:
                continue
            free, rest, last_at = drone.size.cores - drone.used.cores, drone.size.cores, drone.ends_at - needs_s
            if not drone.retiring and last_at > self._now and rest >= cores:
                for ends_at, count in sorted([(j.ends_at, j.cores) for j in drone.jobs if j.ends_at <= last_at]):
                    if (free := free + count) >= cores:
                        freed.append((ends_at, free))
                        free, rest = 0, rest - free
            # Where the ends of its jobs are not known, it may stay to its own.
            gone_in_s = self.horizon_s(drone) if drone.jobs or not drone.used.cores else drone.ends_at - self._now
            freed.append((self._now + gone_in_s + shape.start_s, max(0, rest)))
        return freed
