"""Electricity Maps: hourly life-cycle intensity. The forecast and a long history are in paid plans only."""

import time
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from overlay.signals.feeds.feed import Feed, Instant, decoded, stamp
from overlay.signals.points import DAY_S, HOUR_S, Point, overlaid, steps
from overlay.signals.web import Refused


class _Row(Struct, rename="camel"):
    datetime: Instant
    carbon_intensity: float | None = None


class _Latest(_Row, kw_only=True):
    zone: str


class _Rows(Struct):
    zone: str
    history: tuple[_Row, ...] = ()
    forecast: tuple[_Row, ...] = ()
    data: tuple[_Row, ...] = ()


class ElectricityMaps(Feed):
    stretch_s = 10 * DAY_S

    async def _latest(self, now: float) -> list[Point]:
        latest = decoded(await self._ask("latest"), _Latest)
        # A zone that it does not know is answered with the caller's own.
        self._require("zone", latest.zone, self.zone)
        ahead = []
        with suppress(Refused):
            ahead = await self._rows("forecast")
        return overlaid(ahead, _points((latest,)))

    async def _history(self, start: float, end: float) -> list[Point]:
        form = "%Y-%m-%dT%H:%M:%SZ"
        points = await self._rows("past-range", start=stamp(start, form), end=stamp(end, form))
        return await self._rows("history") if not points and end > time.time() - DAY_S else points

    @cached_property
    def _refused_at(self) -> dict[str, float]:
        return {}

    async def _rows(self, what: str, **query: str) -> list[Point]:
        """What the plan lacks is asked for once a day."""
        if time.time() < self._refused_at.get(what, 0) + DAY_S:
            return []
        try:
            rows = decoded(await self._ask(what, **query), _Rows)
        except Refused as refusal:
            if not refusal.is_final:
                raise
            self._refused_at[what] = time.time()
            return []
        self._require("zone", rows.zone, self.zone)
        return _points((*rows.history, *rows.forecast, *rows.data))

    async def _ask(self, what: str, **query: str) -> bytes:
        return await self._get(f"v3/carbon-intensity/{what}", {"zone": self.zone, **query}, {"auth-token": self.key})


def _points(rows: tuple[_Row, ...]) -> list[Point]:
    return steps(((row.datetime.timestamp(), row.carbon_intensity) for row in rows), HOUR_S)
