"""Energy-Charts: day-ahead prices by bidding zone, and carbon intensity by country."""

from itertools import zip_longest

from msgspec import Struct

from overlay.signals.feeds.feed import Feed, decoded, stamp
from overlay.signals.points import DAY_S, HOUR_S, Point, steps

Column = list[float | None] | None


class _Prices(Struct):
    unix_seconds: list[int] | None
    price: Column
    unit: str


class _Intensities(Struct):
    unix_seconds: list[int] | None
    co2eq: Column
    co2eq_forecast: Column = None


class EnergyCharts(Feed):
    async def _latest(self, now: float) -> list[Point]:
        if self.kind == "carbon":
            return await self._intensities()
        return await self._history(now - DAY_S, now + 2 * DAY_S)

    async def _history(self, start: float, end: float) -> list[Point]:
        period = {"start": stamp(start), "end": stamp(end)}
        if self.kind == "carbon":
            return await self._intensities(**period)
        # Most zones are in capitals, but not IT-North.
        zone = self.zone if (given := self.signal.zone or "").islower() else given
        reply = decoded(await self._get("price", {"bzn": zone, **period}), _Prices)
        self._require("unit", reply.unit.replace(" ", "").replace("megawatt_hour", "MWh"), "EUR/MWh")
        return _points(reply.unix_seconds or [], reply.price or [])

    async def _intensities(self, **period: str) -> list[Point]:
        reply = decoded(await self._get("co2eq", {"country": self.zone.lower(), **period}), _Intensities)
        pairs = zip_longest(reply.co2eq or [], reply.co2eq_forecast or [])
        return _points(reply.unix_seconds or [], [guess if measured is None else measured for measured, guess in pairs])


def _points(times: list[int], values: list[float | None]) -> list[Point]:
    if len(times) != len(values):
        raise ValueError(f"it has {len(times)} times and {len(values)} values")
    return steps(zip(times, values, strict=True), times[-1] - times[-2] if len(times) > 1 else HOUR_S)
