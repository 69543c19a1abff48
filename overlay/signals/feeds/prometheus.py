"""A PromQL query that gives one number."""

from typing import Literal

import msgspec
from msgspec import Struct

from overlay.config.signals import every_s
from overlay.signals.feeds.feed import Feed, decoded
from overlay.signals.points import Point
from overlay.signals.web import FeedError

STEP_S = 900  # of history. Prometheus gives a series 11,000 points at most
Sample = tuple[float, str]


class _Series(Struct):
    value: Sample | None = None
    values: tuple[Sample, ...] = ()


class _Data(Struct, rename="camel"):
    result_type: str
    result: object


class _Reply(Struct):
    status: Literal["success", "error"]
    data: _Data | None = None
    error: str = ""


class Prometheus(Feed):
    async def _latest(self, now: float) -> list[Point]:
        sample = (await self._series("query", ("scalar", "vector"))).value
        return [Point(now, now + every_s(self.signal), float(sample[1]))] if sample else []

    async def _history(self, start: float, end: float) -> list[Point]:
        period = {"start": str(int(start)), "end": str(int(end)), "step": str(STEP_S)}
        series = await self._series("query_range", ("matrix",), **period)
        return [Point(time, min(time + STEP_S, end), float(value)) for time, value in series.values]

    def _complaint(self, body: bytes) -> str | None:
        return decoded(body, _Reply).error

    async def _series(self, path: str, sorts: tuple[str, ...], **period: str) -> _Series:
        headers = self._basic() if self.signal.user else {"Authorization": f"Bearer {self.key}"} if self.key else {}
        reply = decoded(
            await self._get(f"api/v1/{path}", {"query": self.signal.query or "", **period}, headers), _Reply
        )
        if reply.status == "error" or reply.data is None:
            raise FeedError(f'it says "{reply.error}". Check the query')
        if reply.data.result_type not in sorts:
            raise FeedError(f"the query gives a {reply.data.result_type}. Make it give one number")
        if reply.data.result_type == "scalar":
            return msgspec.convert({"value": reply.data.result}, _Series)
        found = msgspec.convert(reply.data.result, list[_Series])
        # In the past, a label such as the instance may have changed.
        if len(found) > 1 and not period:
            raise FeedError(f"the query gives {len(found)} series. Make it give one, as with sum() or min()")
        return _Series(found[0].value if found else None, tuple(sample for one in found for sample in one.values))
