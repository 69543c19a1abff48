"""ENTSO-E's transparency platform: day-ahead prices in EUR/MWh, as XML."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring

from overlay.config.units import instant
from overlay.signals.feeds.feed import Feed, stamp
from overlay.signals.points import DAY_S, HOUR_S, Point, in_order, overlaid
from overlay.signals.threads import off_loop
from overlay.signals.web import FeedError

NO_DATA = "No matching data"


class Entsoe(Feed):
    stretch_s = 28 * DAY_S  # a reply holds 100 documents, and a day may have several

    async def _latest(self, now: float) -> list[Point]:
        return await self._history(now - DAY_S, now + 2 * DAY_S)

    async def _history(self, start: float, end: float) -> list[Point]:
        query = {"documentType": "A44", "in_Domain": self.zone, "out_Domain": self.zone, "securityToken": self.key}
        query |= {"periodStart": stamp(start, "%Y%m%d%H00"), "periodEnd": stamp(end + HOUR_S, "%Y%m%d%H00")}
        return await off_loop(self._prices, await self._get("api", query))

    def _complaint(self, body: bytes) -> str | None:
        return _document(body).findtext("{*}Reason/{*}text")

    def _prices(self, body: bytes) -> list[Point]:
        document = _document(body)
        if document.tag.endswith("Acknowledgement_MarketDocument"):
            if NO_DATA in (reason := self._complaint(body) or ""):
                return []
            raise FeedError(f'it says "{reason}". Check the zone and key_file')
        if not document.tag.endswith("Publication_MarketDocument"):
            raise ValueError("it is no market document")
        by_step: dict[int, list[Point]] = {}
        for series in filter(_is_main_auction, document.iterfind("{*}TimeSeries")):
            self._require("zone", _text(series, "in_Domain.mRID"), self.zone)
            self._require("currency", _text(series, "currency_Unit.name"), "EUR")
            self._require("unit", _text(series, "price_Measure_Unit.name"), "MWH")
            for period in series.iterfind("{*}Period"):
                step_s = _step_s(_text(period, "resolution"))
                by_step.setdefault(step_s, []).extend(_points(period, step_s, _text(series, "curveType", "A01")))
        points: list[Point] = []
        for step_s in sorted(by_step, reverse=True):
            points = overlaid(points, in_order(by_step[step_s]))
        return points


def _document(body: bytes) -> Element:
    # An entity can make a small reply huge.
    if "<!DOCTYPE" in (text := body.decode("utf-8-sig")):
        raise ValueError("it is no market document")
    return fromstring(text)


def _text(element: Element, name: str, default: str | None = None) -> str:
    if (text := element.findtext("{*}" + name.replace("/", "/{*}"), default)) is None:
        raise ValueError(f"{name} is missing")
    return text.strip()


def _is_main_auction(series: Element) -> bool:
    is_day_ahead = _text(series, "contract_MarketAgreement.type", "A01") == "A01"
    return is_day_ahead and _text(series, "classificationSequence_AttributeInstanceComponent.position", "1") == "1"


def _step_s(resolution: str) -> int:
    if not (match := re.fullmatch(r"PT([1-9][0-9]?)([MH])", resolution)):
        raise ValueError(f"{resolution} is not a known resolution")
    return int(match[1]) * (60 if match[2] == "M" else HOUR_S)


def _points(period: Element, step_s: int, curve: str) -> Iterator[Point]:
    """Each is placed by its position. Curve A03 leaves out the repeats of a price."""
    start, end = instant(_text(period, "timeInterval/start")), instant(_text(period, "timeInterval/end"))
    prices = {
        start + (int(_text(point, "position")) - 1) * step_s: float(_text(point, "price.amount"))
        for point in period.iterfind("{*}Point")
    }
    times = sorted(time for time in prices if start <= time < end)
    for time, following in zip(times, [*times[1:], end], strict=False):
        yield Point(time, following if curve == "A03" else time + step_s, prices[time])
