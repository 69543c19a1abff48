"""When drones will come, free cores and go."""

import math
from operator import itemgetter

from overlay.model.drone import NOT_STARTED, Drone
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot

# When, at which drone, the cores that a job frees or 0 if the drone is replaced, and until when these can be used.
Event = tuple[float, int, int, float]


class Outlook:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._now = snapshot, snapshot.now
        self._horizons: dict[str, float] = {}
        self._events: dict[str, tuple[list[Drone], list[Event]]] = {}  # by site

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

    def room_in_s(self, shape: Shape, cores: int, needs_s: float, wanted_cores: int) -> float:
        """Until a full site has made so much room for jobs of this width and time, in its drones or by their going."""
        drones, events = self._events_at(shape)
        free, given = [drone.size.cores - drone.used.cores for drone in drones], [0] * len(drones)
        total, at = 0, self._now
        for at, n, freed, last_at in events:
            if not freed:
                total += max(0, drones[n].size.cores - given[n])
            elif at + needs_s <= last_at:
                free[n] += freed
                if free[n] >= drones[n].sure_to_hold(cores):
                    total, given[n], free[n] = total + free[n], given[n] + free[n], 0
            if total >= wanted_cores:
                return max(0.0, at - self._now)
        return (at - self._now) * wanted_cores / total if total else shape.usable_s

    def _events_at(self, shape: Shape) -> tuple[list[Drone], list[Event]]:
        if shape.site not in self._events:
            drones = [drone for drone in self._snapshot.drones if drone.site == shape.site and drone.ends_at]
            events: list[Event] = []
            for n, drone in enumerate(drones):
                ends_at = drone.ends_at or 0
                if not (drone.retiring or drone.paused):
                    events += [(job.ends_at, n, job.cores, ends_at) for job in drone.jobs]
                # Where the ends of its jobs are not known, it may stay to its own.
                gone_at = self._now + self.horizon_s(drone) if drone.jobs or not drone.used.cores else ends_at
                events.append((gone_at + shape.start_s, n, 0, 0))
            events.sort(key=itemgetter(0))
            self._events[shape.site] = drones, events
        return self._events[shape.site]
