"""How soon a full site makes room, in its drones or by their going."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from overlay.model.drone import Drone

# When, at which drone, the cores that a job frees or 0 if the drone is replaced, and until when these can be used.
Event = tuple[float, int, int, float]


class _Walk(NamedTuple):
    """Through the events, for jobs of one width and time, as far as any class has needed."""

    totals: list[int]  # of the cores that have been made
    times: list[float]  # of each total
    events: Iterator[Event]  # those to come
    free: list[int]  # by drone: the cores that are too few yet
    given: list[int]


class Turnover:
    def __init__(self, drones: Sequence[Drone], replaced_at: Sequence[float], now: float) -> None:
        self._drones, self._replaced_at, self._now = drones, replaced_at, now
        self._free = [drone.size.cores - drone.used.cores for drone in drones]
        self._has_nodes = any(drone.free_by_node for drone in drones)
        self._walks: dict[tuple[int, float], _Walk] = {}
        cores = sum([drone.size.cores for drone in drones])
        # Each core is made once, whatever the job, unless a drone's jobs add up to more than it is said to use.
        adds_up = all(map(_adds_up, drones))
        self._most_cores = cores if adds_up else 0

    def soonest_s(self, wanted_cores: int) -> float:
        """Never more than `room_in_s`, and quicker to tell."""
        if not self._most_cores:
            return 0.0
        if wanted_cores > self._most_cores:
            return self._in_rounds_s(wanted_cores, self._most_cores)
        if (walk := self._walks.get((0, 0))) and walk.totals[-1] >= wanted_cores:
            wait_s = walk.times[bisect_left(walk.totals, wanted_cores)] - self._now
            return wait_s if wait_s > 0 else 0.0
        return self.room_in_s(0, 0, wanted_cores) or 0.0

    def room_in_s(self, cores: int, needs_s: float, wanted_cores: int) -> float | None:
        """Until there has been so much for jobs of this width and time. None if there never is any."""
        if wanted_cores > self._most_cores > 0:
            return self._in_rounds_s(wanted_cores, self._most_cores)
        if not self._drones:
            return None
        if (walk := self._walks.get((cores, needs_s))) is None:
            fresh = [0], [self._events[0][0]], iter(self._events), self._free.copy(), [0] * len(self._drones)
            walk = self._walks[cores, needs_s] = _Walk(*fresh)
        totals = walk.totals
        if totals[-1] < wanted_cores:
            self._go_on(walk, cores, needs_s, wanted_cores)
        if totals[-1] < wanted_cores:
            return self._in_rounds_s(wanted_cores, totals[-1]) if totals[-1] else None
        at = walk.times[bisect_left(totals, wanted_cores)]
        return at - self._now if at > self._now else 0.0

    def _in_rounds_s(self, wanted_cores: int, made_cores: int) -> float:
        """The site is taken to go on as it began."""
        return (self._last_at - self._now) * wanted_cores / made_cores

    def _go_on(self, walk: _Walk, cores: int, needs_s: float, wanted_cores: int) -> None:
        drones, (totals, times, events, free, given) = self._drones, walk
        total, has_nodes = totals[-1], self._has_nodes
        for at, n, freed, last_at in events:
            if not freed:
                total += max(0, drones[n].size.cores - given[n])
            elif at + needs_s > last_at:
                continue
            elif (left := free[n] + freed) < (drones[n].sure_to_hold(cores) if has_nodes else cores):
                free[n] = left
                continue
            else:
                total, given[n], free[n] = total + left, given[n] + left, 0
            totals.append(total)
            times.append(at)
            if total >= wanted_cores:
                return

    @cached_property
    def _last_at(self) -> float:
        ends = [job.ends_at for drone in self._drones if _takes_jobs(drone) for job in drone.jobs]
        return max([*self._replaced_at, *ends])

    @cached_property
    def _events(self) -> list[Event]:
        events: list[Event] = []
        for n, drone in enumerate(self._drones):
            if _takes_jobs(drone):
                ends_at = drone.ends_at or 0
                events += [(job.ends_at, n, job.cores, ends_at) for job in drone.jobs]
            events.append((self._replaced_at[n], n, 0, 0))
        events.sort(key=itemgetter(0))
        return events


def _adds_up(drone: Drone) -> bool:
    widths = [job.cores for job in drone.jobs]
    return all(widths) and sum(widths) <= drone.used.cores


def _takes_jobs(drone: Drone) -> bool:
    return not (drone.retiring or drone.paused)
