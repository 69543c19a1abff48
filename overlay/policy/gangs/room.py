"""Getting a gang its room at a site.

A gang has room promised for all of its drones or for none, and what is promised fits the site's limits. So whatever
stands in the way of one that holds drones is no gang, and can be drained. That is why gangs do not deadlock.
"""

from functools import cached_property

from overlay.model.drone import Drone
from overlay.model.gang import PREFIX, Gang
from overlay.model.job import JobClass
from overlay.model.plan import Launch
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot
from overlay.policy.allowance import Allowance, allowances, drones_by_site
from overlay.policy.gangs.fit import Bid, shortfall
from overlay.policy.guard import cheapest_to_lose


class Promises:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._now = snapshot, snapshot.now
        self.held = allowances(snapshot)  # with this plan's launches
        self.promised = {site.name: Allowance(site, (), self._now) for site in snapshot.sites}
        self.launches: list[Launch] = []
        self.launched: list[Drone] = []  # as they will be
        self.retirements: dict[str, str] = {}
        self.kept: dict[str, str] = {}  # by site: why nothing else is launched there
        self._promised: dict[str, list[Drone]] = {site.name: [] for site in snapshot.sites}
        self._others = {
            site: [drone for drone in drones if not (drone.retiring or drone.job_class.startswith(PREFIX))]
            for site, drones in drones_by_site(snapshot).items()
        }

    def promise(self, site: str, drones: list[Drone]) -> None:
        if site in self.promised:
            self._promised[site] += drones
            self.promised[site] = self.beside(site, [])

    def beside(self, site: str, drones: list[Drone]) -> Allowance:
        """What is promised there, and these."""
        return Allowance(self.promised[site].site, (*self._promised[site], *drones), self._now)

    def get(self, gang: Gang, bid: Bid, reason: str, idle_exit_s: int) -> str | None:
        """Launch what may be launched of a bid that can be promised. Returns why the rest must wait."""
        site, shape, count = bid
        launch = Launch(
            site=site.name,
            shape=shape.name,
            reason=reason,
            job_class=gang.id,
            idle_exit_s=idle_exit_s,
            walltime_s=shape.walltime_s,
        )
        drones = [launch.drone(f"{gang.id} {n}", shape, "", self._now) for n in range(count)]
        self.promise(site.name, drones)
        if closed := site.closed or shape.paused:
            return closed
        held = self.held[site.name]
        if lack := shortfall(held, bid):
            self._make_way(gang, bid)
        else:
            while drones and not (lack := held.refusal(shape)):
                held.take(shape)
                self.launches.append(launch)
                self.launched.append(drones.pop())
        if lack:
            self.kept[site.name] = "it is kept for a parallel job"
        return lack

    def starved_shapes(self, gang: Gang, site: str) -> list[Shape]:
        """Those that would serve a job which has waited for `ageing`, longer than the gang, and has no drone at all."""
        return [shape for since, shape in self._starved.get(site, ()) if since < gang.waiting_since]

    def _make_way(self, gang: Gang, bid: Bid) -> None:
        others = [drone for drone in self._others[bid.site.name] if drone.name not in self.retirements]
        promised = self._promised[bid.site.name][: -bid.drones]
        later = Allowance(bid.site, (*others, *promised), self._now)
        # The drone that an older job has got at last is left until it has been of use.
        older = {job.id for job in self._aged if job.waiting_since < gang.waiting_since}
        for drone in sorted(others, key=cheapest_to_lose):
            if shortfall(later, bid) and (drone.worked or drone.job_class not in older):
                later.release(drone)
                self.retirements[drone.name] = (
                    f"making way for a parallel job of {gang.count} x {gang.need.cores} cores"
                )

    @cached_property
    def _aged(self) -> list[JobClass]:
        since = self._now - self._snapshot.policy.ageing_s
        return [
            job for job in self._snapshot.jobs if job.waiting_since <= since and not (job.stale or job.allows_delay)
        ]

    @cached_property
    def _starved(self) -> dict[str, list[tuple[float, Shape]]]:
        in_use = {drone.shape_key for drones in self._others.values() for drone in drones}
        starved = [job for job in self._aged if in_use.isdisjoint(job.shapes)]
        found: dict[str, list[tuple[float, Shape]]] = {}
        for shape in (shape for site in self._snapshot.sites for shape in site.shapes):
            times = [
                job.waiting_since for job in starved if shape.key in job.shapes and job.runtime_s <= shape.usable_s
            ]
            if times and self.held[shape.site].is_worth_waiting_for(shape):
                found.setdefault(shape.site, []).append((min(times), shape))
        return found
