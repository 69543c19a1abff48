"""Limits, power caps and budgets: the one place that says whether a site may take another drone."""

import math
from collections.abc import Iterable, Iterator, Sequence

from overlay.model.drone import NOT_STARTED, Drone
from overlay.model.site import Shape, Site
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted, moment
from overlay.policy.power import drawn_w

PROVEN_AFTER_S = 60


def is_proven(drone: Drone, now: float) -> bool:
    """It has shown that drones of its shape work."""
    return drone.worked or (drone.joined_at is not None and now - drone.joined_at >= PROVEN_AFTER_S)


class Allowance:
    """What a site's drones hold and may still spend. A drone counts from its request until the site frees it."""

    def __init__(self, site: Site, drones: Iterable[Drone], now: float) -> None:
        self.site = site
        self._now = now
        self.cores = self.drones = self.pending = 0
        self.committed = self.watts = 0.0
        self._probes: set[str] = set()
        probing = {shape.name for shape in site.shapes if shape.probing}
        for drone in drones:
            self._count(drone, 1)
            if drone.shape in probing and not drone.retiring and not is_proven(drone, now):
                self._probes.add(drone.shape)

    def refusal(self, shape: Shape) -> str | None:
        """Why no further drone of this shape may be launched, if so."""
        if closed := self.site.closed or shape.paused:
            return closed
        if shape.name in self._probes:
            return "one drone is testing whether the shape works again"
        if full := self.lack_of_room(shape):
            return full
        if (most := self.site.limits.pending) is not None and self.pending >= most:
            return f"at its limit of {most} pending drones"
        return self.lack_of_budget(shape)

    def lack_of_room(self, shape: Shape) -> str | None:
        limits = self.site.limits
        if limits.cores is not None and self.cores + shape.held_cores > limits.cores:
            return f"{self.cores} of its limit of {limits.cores} cores are taken"
        if limits.drones is not None and self.drones >= limits.drones:
            return f"at its limit of {counted(limits.drones, 'drone')}"
        return self.lack_of_power(shape, 0) if self.site.power_w else None

    def lack_of_power(self, shape: Shape, for_s: float) -> str | None:
        """From now until a new drone has served for so long."""
        caps_w = self.site.power_w.between(self._now, self._now + shape.start_s + for_s) if self.site.power_w else ()
        if caps_w and _over(self.watts + self._watts_of(shape), min(caps_w)):
            return f"its drones can draw {self.watts:.0f} W, and another would pass its cap of {min(caps_w):.0f} W"
        return None

    def is_worth_waiting_for(self, shape: Shape) -> bool:
        """Nothing bars the shape but the site's own drones, or a cap that is known to rise."""
        site, limits = self.site, self.site.limits
        if site.closed or shape.paused or 0 in (limits.drones, limits.pending):
            return False
        if site.power_w and _over(self._watts_of(shape), max(site.power_w.between(self._now, math.inf))):
            return False
        fits = limits.cores is None or shape.held_cores <= limits.cores
        return fits and bool(self.cores or not self.lack_of_budget(shape))

    def is_only_full(self, shape: Shape) -> bool:
        """It would take this shape if its own drones left room."""
        in_service = self.cores and not (self.site.closed or shape.paused or self.lack_of_budget(shape))
        return bool(in_service and self.lack_of_room(shape))

    def lack_of_budget(self, shape: Shape) -> str | None:
        if (budget := self.site.budget) is None:
            return None
        if not budget.starts_at <= self._now < budget.ends_at:
            return f"its budget runs from {moment(budget.starts_at)} to {moment(budget.ends_at)}"
        cost = budget.cost(shape.held_cores, shape.price, shape.walltime_s)
        released = budget.released_by(self._now + shape.walltime_s)
        if cost and _over(budget.spent + self.committed + cost, released):
            return (
                f"over budget: {budget.spent:.6g} spent, {self.committed:.6g} committed and {cost:.6g} for this drone"
                f" pass the {released:.6g}{' released so far' if budget.paced else ''}"
            )
        return None

    def spare_for(self, shapes: Sequence[Shape]) -> Iterator[tuple[float, list[float]]]:
        """For a solver: what is left of each limit, and how much of it a drone of each of these shapes would take."""
        site, limits, now = self.site, self.site.limits, self._now
        if limits.cores is not None:
            yield limits.cores - self.cores, [shape.held_cores for shape in shapes]
        for most, count in (limits.drones, self.drones), (limits.pending, self.pending):
            if most is not None:
                yield most - count, [1] * len(shapes)
        if site.power_w:
            yield site.power_w.at(now) - self.watts, [self._watts_of(shape) for shape in shapes]
        if budget := site.budget:
            released = budget.released_by(now + max(shape.walltime_s for shape in shapes))
            costs = [budget.cost(s.held_cores, s.price, s.least_walltime_s or s.walltime_s) for s in shapes]
            yield released - budget.spent - self.committed, costs

    def take(self, shape: Shape) -> None:
        self.cores += shape.held_cores
        self.drones += 1
        self.pending += 1
        self.watts += self._watts_of(shape)
        if budget := self.site.budget:
            self.committed += budget.cost(shape.held_cores, shape.price, shape.walltime_s)
        if shape.probing:
            self._probes.add(shape.name)

    def release(self, drone: Drone) -> None:
        self._count(drone, -1)

    def is_over_a_limit(self) -> bool:
        limits = self.site.limits
        held = (self.cores, limits.cores), (self.drones, limits.drones), (self.pending, limits.pending)
        return any(most is not None and count > most for count, most in held) or self._is_over_its_cap()

    def excess(self, drone: Drone) -> str | None:
        """The limit, if any, that is passed already and that this drone's going would help to meet."""
        limits, budget = self.site.limits, self.site.budget
        if limits.cores is not None and self.cores > limits.cores:
            return f"the site is over its limit of {limits.cores} cores"
        if limits.drones is not None and self.drones > limits.drones:
            return f"the site is over its limit of {limits.drones} drones"
        if limits.pending is not None and self.pending > limits.pending and drone.state in NOT_STARTED:
            return f"the site is over its limit of {limits.pending} pending drones"
        if self.site.power_w and self._is_over_its_cap():
            return f"the site is over its power cap of {self.site.power_w.at(self._now):.0f} W"
        if budget and self._now >= budget.ends_at:
            return "the site's budget has ended"
        if budget and self._commitment(drone) and _over(budget.spent + self.committed, budget.amount):
            return "the site would pass its budget"
        return None

    def _count(self, drone: Drone, sign: int) -> None:
        self.cores += sign * drone.held_cores
        self.drones += sign
        self.pending += sign * (drone.state in NOT_STARTED)
        if self.site.budget:
            self.committed += sign * self._commitment(drone)
        if self.site.power_w:
            self.watts += sign * drawn_w(self.site, drone, drone.held_cores)

    def _watts_of(self, shape: Shape) -> float:
        return self.site.pue * shape.held_cores * shape.busy_watts

    def _is_over_its_cap(self) -> bool:
        return self.site.power_w is not None and _over(self.watts - 1e-6, self.site.power_w.at(self._now))

    def _commitment(self, drone: Drone) -> float:
        if (budget := self.site.budget) is None:
            return 0.0
        used_s = 0.0 if drone.state in NOT_STARTED else drone.held_s(0, self._now) - drone.ran_before_s
        return budget.cost(drone.held_cores, drone.price, max(0.0, drone.walltime_s - used_s))


def _over(total: float, most: float) -> bool:
    """Sums of many costs carry rounding errors, which must not refuse a drone that fits exactly."""
    return total > most * (1 + 1e-9)


def drones_by_site(snapshot: Snapshot) -> dict[str, list[Drone]]:
    drones: dict[str, list[Drone]] = {site.name: [] for site in snapshot.sites}
    for drone in snapshot.drones:
        drones.setdefault(drone.site, []).append(drone)
    return drones


def allowances(snapshot: Snapshot) -> dict[str, Allowance]:
    drones = drones_by_site(snapshot)
    return {site.name: Allowance(site, drones[site.name], snapshot.now) for site in snapshot.sites}
