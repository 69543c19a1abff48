"""How long a drone that is requested now will take to start and to boot."""

import math
from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from overlay.model.drone import NOT_STARTED, Drone
from overlay.model.site import Shape

# What the last drone met says half as much after this long, and the site's usual wait takes its place.
HALF_LIFE_S = 4 * 3600
USUAL_OVER_S = 2 * 86400
# A drone that is still pending will have waited about this many times as long when it starts.
STILL_PENDING = 1.3


class SiteTimes(Struct):
    usual_s: float  # a geometric mean
    last_s: float
    last_requested_at: float  # of the drone that `last_s` is from
    weight_s: float = 0.0  # the time that `usual_s` stands for
    started_at: float = 0.0  # of the last drone that was counted
    joined_at: float = 0.0
    boot_s: float | None = None

    def wait_s(self, now: float) -> float:
        trust = 0.5 ** (max(0.0, now - self.last_requested_at - self.last_s) / HALF_LIFE_S)
        return math.expm1(trust * math.log1p(self.last_s) + (1 - trust) * math.log1p(self.usual_s))


class StartTimes(Struct):
    sites: dict[str, SiteTimes] = field(default_factory=dict)

    def observe(self, drones: Iterable[Drone], now: float) -> None:
        started, joined, pending = [], [], []
        for drone in drones:
            known = self.sites.get(drone.site)
            if drone.started_at is None:
                if drone.state in NOT_STARTED and drone.remote_id is not None:
                    pending.append(drone)
                continue
            if known is None or drone.started_at > known.started_at:
                started.append((drone.started_at, drone.requested_at, drone.site))
            if drone.joined_at and (known is None or drone.joined_at > known.joined_at):
                joined.append((drone.joined_at, drone.started_at, drone.site))
        for started_at, requested_at, site in sorted(started):
            self._started(site, requested_at, started_at)
        for joined_at, started_at, site in sorted(joined):
            known, boot_s = self.sites[site], max(0.0, joined_at - started_at)
            known.joined_at = joined_at
            known.boot_s = boot_s if known.boot_s is None else 0.8 * known.boot_s + 0.2 * boot_s
        for drone in pending:
            known = self.sites.setdefault(drone.site, SiteTimes(0.0, 0.0, 0.0))
            # One that a later drone has overtaken says nothing of the queue as it is now.
            if drone.requested_at >= known.last_requested_at and now - drone.requested_at > known.wait_s(now):
                known.last_s, known.last_requested_at = STILL_PENDING * (now - drone.requested_at), drone.requested_at

    def marked(self, shape: Shape, now: float) -> Shape:
        if (known := self.sites.get(shape.site)) is None:
            return replace(shape, start_seen=False)
        boot_s = round(shape.boot_s if known.boot_s is None else known.boot_s)
        start_s = round(known.wait_s(now)) + boot_s
        return replace(shape, start_s=start_s, boot_s=boot_s, start_seen=known.started_at > 0)

    def _started(self, site: str, requested_at: float, started_at: float) -> None:
        wait_s = max(0.0, started_at - requested_at)
        known = self.sites.setdefault(site, SiteTimes(wait_s, wait_s, requested_at))
        # Drones that start together are one sample, not many.
        weight_s = min(3600.0, started_at - known.started_at)
        known.weight_s = min(USUAL_OVER_S, known.weight_s + weight_s)
        share = weight_s / (known.weight_s or 1)
        known.usual_s = math.expm1(share * math.log1p(wait_s) + (1 - share) * math.log1p(known.usual_s))
        known.started_at = started_at
        if requested_at >= known.last_requested_at:
            known.last_s, known.last_requested_at = wait_s, requested_at
