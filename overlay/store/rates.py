"""Each site's carbon intensity, price of electricity and PUE, and each shape's watts, as they were."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Literal, NamedTuple

import sqlalchemy as sa

from overlay.model.footprint import Rates
from overlay.model.history import JobRun
from overlay.model.signal import Curve
from overlay.store.store import Store, put
from overlay.store.tables import rates

Quantity = Literal["carbon", "electricity", "pue", "idle_watts", "busy_watts"]
# The series of the one row whose value is the time up to which all are recorded.
UNTIL = "until"


class Change(NamedTuple):
    series: str
    at: float
    value: float


def series_of(place: str, quantity: Quantity) -> str:
    """The place is a site, or for watts a shape's key."""
    return f"{place} {quantity}"


class RateBook:
    """Each value holds until the next, and the first also before."""

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self._series: dict[str, tuple[list[float], list[float], list[float]]] = {}
        self.extend(changes)

    def extend(self, changes: Iterable[Change]) -> None:
        """By later ones, in order of time."""
        for series, at, value in changes:
            times, values, areas = self._series.setdefault(series, ([], [], []))
            areas.append(areas[-1] + values[-1] * (at - times[-1]) if times else 0.0)
            times.append(at)
            values.append(value)

    def last(self, series: str) -> Change | None:
        return Change(series, found[0][-1], found[1][-1]) if (found := self._series.get(series)) else None

    def mean(self, place: str, quantity: Quantity, start: float, end: float) -> float:
        if (found := self._series.get(series_of(place, quantity))) is None:
            return 1.0 if quantity == "pue" else 0.0
        times, values, areas = found
        first, last = bisect_right(times, start, 1) - 1, bisect_right(times, end, 1) - 1
        if first >= last:
            return values[first]
        ends = values[last] * (end - times[last]) - values[first] * (start - times[first])
        return (areas[last] - areas[first] + ends) / (end - start)

    def curve(self, site: str, quantity: Quantity, since: float) -> Curve | None:
        if (found := self._series.get(series_of(site, quantity))) is None:
            return None
        first = bisect_right(found[0], since, 1) - 1
        return Curve(tuple(found[0][first:]), tuple(found[1][first:]))

    def of_run(self, run: JobRun, price: float) -> Rates:
        site, at = run.shape.partition("/")[0], run.started_at
        return Rates(
            price=price,
            idle_watts=self.mean(run.shape, "idle_watts", at, at),
            busy_watts=self.mean(run.shape, "busy_watts", at, at),
            pue=self.mean(site, "pue", at, at),
            carbon=self.mean(site, "carbon", at, run.ended_at or at),
        )


def read_rates(store: Store, since: float = 0.0) -> RateBook:
    with store.transaction() as connection:
        return rates_in(connection, since)


def rates_in(connection: sa.Connection, since: float = 0.0) -> RateBook:
    """The book is right from `since` on."""
    holding = sa.select(rates.c.series, sa.func.max(rates.c.at)).where(rates.c.at <= since).group_by(rates.c.series)
    query = sa.select(rates).where((rates.c.at > since) | sa.tuple_(rates.c.series, rates.c.at).in_(holding))
    return RateBook(Change(*row) for row in connection.execute(query.order_by(rates.c.series, rates.c.at)))


def record_rates(store: Store, changes: Iterable[Change], until: float) -> None:
    with store.transaction() as connection:
        put(connection, rates, [change._asdict() for change in (*changes, Change(UNTIL, 0, until))])


def forget_rates(connection: sa.Connection, before: float) -> None:
    """Keeps the values that held at that time."""
    later = rates.alias()
    holding = sa.select(sa.func.max(later.c.at)).where(later.c.series == rates.c.series, later.c.at <= before)
    connection.execute(sa.delete(rates).where(rates.c.at < before, rates.c.at < holding.scalar_subquery()))
