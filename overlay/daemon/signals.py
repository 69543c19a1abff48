"""Each site's carbon intensity, price of electricity and power cap: now, and ahead."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from overlay.config.schema import Config, Signal
from overlay.config.signals import Kind, signals_of, sources
from overlay.model.signal import HORIZON_S, Curve
from overlay.model.site import Site
from overlay.setup import Setup
from overlay.signals.cache import Cache, feed_name
from overlay.signals.threads import off_loop
from overlay.signals.track import Reading, Track

if TYPE_CHECKING:  # only the daemon needs aiohttp
    from overlay.signals.polling import Pollers

# A file system that hangs holds up a cycle for no longer than this, and only once.
PATIENCE_S = 3
# After this, the last forecast serves for one more cycle.
FORECAST_PATIENCE_S = 0.25
# For a signal's first reading and its first forecast together. Without its cap a site's drones would be drained,
# and without a curve the jobs that were put off would start.
FIRST_PATIENCE_S = 60
# The least that stands in for a signal which has never given a value.
LEAST_STAND_IN: dict[Kind, float] = {"carbon": 500.0, "electricity": 0.01}


class Signals:
    """Without `pollers`, as in a command, feeds are read from the daemon's cache, and everything is waited for."""

    def __init__(self, pollers: "Pollers | None" = None) -> None:
        self._pollers = pollers
        self._tracks: dict[tuple[Kind, Signal], Track] = {}
        self._reading: dict[Track, asyncio.Task[Any]] = {}
        self._forecasting: asyncio.Task[None] | None = None

    async def refresh(self, setup: Setup, *, forecast: bool = True) -> None:
        old, cache = self._tracks, Cache(setup.state_file)
        self._tracks = {source: old.get(source) or Track(*source) for source in sources(setup.config)}
        new, first_by = self._tracks.keys() - old.keys(), time.monotonic() + FIRST_PATIENCE_S
        polled = {}
        if self._pollers:
            self._pollers.follow(source for source in self._tracks if source[1].feed)
            polled = {t: self._pollers.by_name[feed_name(*s)] for s, t in self._tracks.items() if t.signal.feed}
        busy = {
            track: task for track in self._tracks.values() if (task := self._reading.get(track)) and not task.done()
        }
        begun = {
            track: asyncio.create_task(polled[track].ready.wait() if track in polled else off_loop(track.read, cache))
            for track in self._tracks.values()
            if track not in busy
        }
        self._reading = busy | begun
        if begun:
            await asyncio.wait(begun.values(), timeout=PATIENCE_S if self._pollers else None)
        # A feed is ready once its cache is read, but one of power only after a poll.
        if firsts := [begun[self._tracks[kind, signal]] for kind, signal in new if signal.file or kind != "power"]:
            await asyncio.wait(firsts, timeout=first_by - time.monotonic())
        for track, poller in polled.items():
            track.take(poller.record, poller.cache_trouble)
        if forecast and (new or self._forecasting is None or self._forecasting.done()):
            self._forecasting = asyncio.create_task(self._forecast(after=self._forecasting))
            patience_s = max(FORECAST_PATIENCE_S, first_by - time.monotonic() if new else 0)
            await asyncio.wait([self._forecasting], timeout=patience_s if self._pollers else None)

    async def close(self) -> None:
        for task in filter(None, (self._forecasting, *self._reading.values())):
            task.cancel()
        if self._pollers:
            await self._pollers.close()

    def readings(self, config: Config, now: float) -> dict[str, dict[Kind, Reading]]:
        """By site."""
        found = {
            name: {
                kind: self._track(kind, given).reading(now)
                if isinstance(given, Signal)
                else Reading(value=given, source="constant")
                for kind, given in signals_of(site).items()
            }
            for name, site in config.sites.items()
        }
        for kind in LEAST_STAND_IN:
            if unknown := [own for own in found.values() if kind in own and own[kind].state == "unknown"]:
                value = self._stand_in(config, kind, found, now)
                for own in unknown:
                    own[kind] = replace(own[kind], value=value)
        return found

    def troubles(self, config: Config, now: float) -> dict[str, str | None]:
        """By topic, for every signal."""
        return {
            f"{kind} of {name}": reading.warning and f"sites.{name}.{kind}: {reading.warning}"
            for name, own in self.readings(config, now).items()
            for kind, reading in own.items()
        }

    def marked(self, sites: tuple[Site, ...], config: Config, now: float) -> tuple[Site, ...]:
        readings = self.readings(config, now)
        return tuple(self._marked(site, config, readings[site.name], now) for site in sites)

    def _marked(self, site: Site, config: Config, own: dict[Kind, Reading], now: float) -> Site:
        given, power_w = config.sites[site.name], None
        if "power" in own:
            ahead_s = HORIZON_S + max(shape.walltime_s for shape in site.shapes)  # a drone must fit for all its life
            power_w = self._curve("power", given.power, now, ahead_s) or Curve((now,), (own["power"].value,))
        return replace(
            site,
            carbon=own["carbon"].value if "carbon" in own else 0.0,
            electricity=own["electricity"].value if "electricity" in own else 0.0,
            carbon_ahead=self._curve("carbon", given.carbon, now),
            electricity_ahead=self._curve("electricity", given.electricity, now),
            power_w=power_w,
        )

    def _stand_in(self, config: Config, kind: Kind, found: dict[str, dict[Kind, Reading]], now: float) -> float:
        values = [own[kind].value for own in found.values() if kind in own]
        curves = (self._curve(kind, getattr(site, kind), now) for site in config.sites.values())
        return max(LEAST_STAND_IN[kind], 1.1 * max(*values, *(max(c.values) for c in curves if c), 0.0))

    def _track(self, kind: Kind, signal: Signal) -> Track:
        return self._tracks.get((kind, signal)) or Track(kind, signal)

    def _curve(self, kind: Kind, given: Signal | float | None, now: float, ahead_s: float = HORIZON_S) -> Curve | None:
        return self._track(kind, given).curve(now, ahead_s) if isinstance(given, Signal) else None

    async def _forecast(self, after: asyncio.Task[None] | None) -> None:
        if after and not after.done():
            await after
        for track in self._tracks.values():
            await track.forecast(time.time())
