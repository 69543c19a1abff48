"""Which drones our own routes and orders keep from the jobs that they were launched for."""

from collections.abc import Iterable

from overlay.model.drone import Drone
from overlay.model.job import JobClass
from overlay.model.plan import Order, Plan, Route


class Refusals:
    def __init__(self) -> None:
        self._routes: dict[str, Route] = {}
        self._orders: dict[str, Order] = {}
        self._planned_at = 0.0
        self._barred_s: dict[str, float] = {}  # by drone, since it joined
        self._released_at: dict[str, float] = {}  # by job class, if it has been put off

    def follow(self, plan: Plan, jobs: Iterable[JobClass], drones: Iterable[Drone], now: float) -> None:
        """The last plan has held until now, and this one holds from now on."""
        self._barred_s = {drone.name: self._barred_by(drone, now) for drone in drones}
        self._released_at = {job.id: at for job in jobs if (at := min(now, self.released_at(job.id)))}
        self._routes = {route.job_class: route for route in plan.routes}
        self._orders = {order.drone: order for order in plan.orders}
        self._planned_at = now

    def released_at(self, job_class: str) -> float:
        """When its jobs were last put off, or until when they are. 0 if they never were."""
        route = self._routes.get(job_class)
        return max(self._released_at.get(job_class, 0), (route and route.not_before) or 0)

    def bars(self, drone: Drone, job_class: str) -> bool:
        route, order = self._routes.get(job_class), self._orders.get(drone.name)
        if order and (order.gap or (order.routed_only and route is None)):
            return True
        if self.released_at(job_class) > self._planned_at:
            return True
        return route is not None and (
            drone.site not in (route.sites or [drone.site]) or drone.name not in (route.drones or [drone.name])
        )

    def excuses(self, drone: Drone, now: float) -> bool:
        """Whether its jobs were kept from it for most of the time that it waits for work."""
        return self._barred_by(drone, now) > drone.idle_exit_s / 2

    def _barred_by(self, drone: Drone, now: float) -> float:
        barred_s = self._barred_s.get(drone.name, 0.0)
        if drone.joined_at is not None and self.bars(drone, drone.job_class):
            barred_s += max(0.0, min(now, drone.ended_at or now) - max(self._planned_at, drone.joined_at))
        return barred_s
