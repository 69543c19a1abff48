"""The UK Carbon Intensity API: half-hourly, for Great Britain, a region or a postcode."""

import msgspec
from msgspec import Struct, field

from overlay.config.units import instant
from overlay.signals.feeds.feed import Feed, decoded, stamp
from overlay.signals.points import DAY_S, Point
from overlay.signals.web import FeedError


class _Intensity(Struct):
    forecast: float | None = None
    actual: float | None = None


class _Row(Struct):
    start: str = field(name="from")
    end: str = field(name="to")
    intensity: _Intensity


class _Region(Struct):
    data: list[_Row]
    regionid: int | None = None
    postcode: str | None = None


class _Error(Struct):
    message: str


class _Reply(Struct):
    data: object = None
    error: _Error | None = None


class UkCarbonIntensity(Feed):
    stretch_s = 13 * DAY_S

    async def _latest(self, now: float) -> list[Point]:
        return await self._period(f"{stamp(now)}/fw48h")

    async def _history(self, start: float, end: float) -> list[Point]:
        return await self._period(f"{stamp(start)}/{stamp(end)}")

    def _complaint(self, body: bytes) -> str | None:
        return error.message if (error := decoded(body, _Reply).error) else None

    async def _period(self, period: str) -> list[Point]:
        sort = "regionid" if self.zone.isdigit() else "postcode"
        body = await self._get(
            f"regional/intensity/{period}/{sort}/{self.zone}" if self.zone else f"intensity/{period}", {}
        )
        reply = _Reply() if body.strip() in (b"", b"null") else decoded(body, _Reply)
        if reply.error:
            raise FeedError(f'it says "{reply.error.message}". Check the zone')
        if not reply.data:
            return []
        if self.zone:
            # Its reference shows a list of one region, and the service sends the region bare.
            region = msgspec.convert(reply.data[0] if isinstance(reply.data, list) else reply.data, _Region)
            self._require(sort, getattr(region, sort), self.zone)
        return [
            Point(instant(row.start), instant(row.end), value)
            for row in (region.data if self.zone else msgspec.convert(reply.data, list[_Row]))
            if (value := row.intensity.forecast if row.intensity.actual is None else row.intensity.actual) is not None
        ]
