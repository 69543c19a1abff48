"""The simulated sites as the daemon would describe them: what each has spent, and whether it answers."""

from collections.abc import Iterable

from msgspec.structs import replace

from overlay.config.budget import current_budget
from overlay.model.drone import Drone
from overlay.model.site import Budget, Site
from overlay.policy.downtimes import before_downtime
from overlay.predict.health import Health
from overlay.twin.outages import Downtime
from overlay.twin.signals import SiteSignals
from overlay.twin.world import World


class SiteBooks:
    def __init__(
        self, world: World, name: str, epoch: float, seed: int, earlier: Budget | None, *, forecasts: bool
    ) -> None:
        """`earlier` is the site's budget in the snapshot, if any, that the run starts from."""
        self._name, self._config = name, world.sites[name].config
        self._signals = SiteSignals(world.sites[name], f"{seed} {name}", epoch, forecasts=forecasts)
        self._designs = [(d.shape, d.digest) for d in world.setup.designs.values() if d.shape.site == name]
        self._plain = world.setup.site(name, tuple(shape for shape, _ in self._designs), None, None)
        self._epoch, self._earlier = epoch, earlier
        self._ended: list[Drone] = []
        self._window: Budget | None = None  # with what ended drones spent in it
        self._down = Downtime(self._config.twin.outages, f"{seed} outages {name}", epoch)
        self._announced = [each.downtime for each in self._config.downtimes]
        self._cycle_s = world.setup.config.cycle_s

    def is_down(self, now: float) -> bool:
        return self._down.since(now) is not None

    def close(self, drone: Drone) -> None:
        if self._window:
            self._ended.append(drone)

    def view(self, drones: Iterable[Drone], health: Health, now: float) -> Site:
        self._plain = self._signals.marked(self._plain, now)
        if not (self._config.budget or self._config.twin.outages or health.failing):
            return self._plain
        shapes = tuple(health.marked(shape, digest, now) for shape, digest in self._designs)
        closed = "it is down" if self.is_down(now) else None
        return replace(self._plain, shapes=shapes, budget=self._budget(drones, now), closed=closed)

    def timed(self, site: Site, now: float) -> Site:
        """With what its downtimes leave of each shape."""
        if not self._announced:
            return site
        return replace(site, shapes=tuple(before_downtime(s, self._announced, now, self._cycle_s) for s in site.shapes))

    def _budget(self, drones: Iterable[Drone], now: float) -> Budget | None:
        if self._config.budget is None:
            return None
        window, earlier = self._window, self._earlier
        if window is None or (now >= window.ends_at and not window.paced):
            window = current_budget(self._config.budget, now, earlier.starts_at if earlier else self._epoch)
            if earlier and (earlier.starts_at, earlier.unit) == (window.starts_at, window.unit):
                window = replace(window, spent=earlier.spent)
        self._window, self._ended = self._plus(window, self._ended, now), []
        return self._plus(self._window, (drone for drone in drones if drone.site == self._name), now)

    def _plus(self, budget: Budget, drones: Iterable[Drone], now: float) -> Budget:
        since = max(budget.starts_at, self._epoch)
        return replace(
            budget, spent=budget.spent + sum(budget.cost(d.held_cores, d.price, d.held_s(since, now)) for d in drones)
        )
