"""WattTime: marginal intensity in lb/MWh, every five minutes."""

import time

from msgspec import Struct

from overlay.signals.feeds.feed import Feed, Instant, decoded, stamp
from overlay.signals.points import DAY_S, Point, steps
from overlay.signals.web import Refused

SIGNAL_TYPE = "co2_moer"
TOKEN_S = 25 * 60  # of the 30 minutes that one lasts


class _Login(Struct):
    token: str


class _Row(Struct):
    point_time: Instant
    value: float | None = None


class _Meta(Struct):
    region: str
    signal_type: str
    units: str
    data_point_period_seconds: int | None = None


class _Reply(Struct):
    data: list[_Row]
    meta: _Meta


class WattTime(Feed):
    stretch_s = 30 * DAY_S

    async def _latest(self, now: float) -> list[Point]:
        return await self._points("v3/forecast", horizon_hours="48")

    async def _history(self, start: float, end: float) -> list[Point]:
        return await self._points("v3/historical", start=stamp(start), end=stamp(end))

    async def _points(self, path: str, **query: str) -> list[Point]:
        query |= {"region": self.zone, "signal_type": SIGNAL_TYPE}
        token = await self._token()
        try:
            body = await self._get(path, query, {"Authorization": f"Bearer {token}"})
        except Refused as refusal:
            if refusal.status != 401:
                raise
            body = await self._get(path, query, {"Authorization": f"Bearer {await self._token(spent=token)}"})
        reply = decoded(body, _Reply)
        self._require("region", reply.meta.region, self.zone)
        self._require("signal type", reply.meta.signal_type, SIGNAL_TYPE)
        self._require("unit", reply.meta.units, "lbs_co2_per_mwh")
        rows = ((row.point_time.timestamp(), row.value) for row in reply.data)
        return steps(rows, reply.meta.data_point_period_seconds or 300)

    async def _token(self, spent: str = "") -> str:
        """Logins have a low limit of their own, so an account's regions share one."""
        account = self.signal.user or "", self.key
        async with self.web.logging_in:
            ends_at, token = self.web.logins.get(account, (0.0, ""))
            if time.time() > ends_at or token == spent:
                token = decoded(await self._get("login", {}, self._basic()), _Login).token
                self.web.logins[account] = time.time() + TOKEN_S, token
        return self._secret(token)
