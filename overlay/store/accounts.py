"""What drones cost, shared out among those who used them. Every call blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from overlay.model.footprint import ASSUMED_WATTS
from overlay.model.site import shape_key
from overlay.store.rates import RateBook
from overlay.store.store import batches
from overlay.store.tables import accounts, drones
from overlay.store.usage import DAY_S, Use, Uses, days, uses_of

# `unknown` is the time of a drone that ran jobs, of which none is known.
Purpose = Literal["jobs", "idle", "unknown"]


class Account(NamedTuple):
    starts_at: float
    ends_at: float
    site: str
    use: Purpose
    owner: str
    group: str


class Amounts(NamedTuple):
    core_hours: float = 0.0
    money: float = 0.0  # the shape's price
    electricity: float = 0.0  # likewise money
    kwh: float = 0.0
    co2e_kg: float = 0.0


class Tenure(NamedTuple):
    """What accounts need of a drone that has started."""

    name: str
    site: str
    shape: str
    held_cores: int
    price: float
    started_at: float
    ended_at: float  # or now
    worked: bool
    joules: float | None


def tenures(now: float, *, watched: bool = True) -> sa.Select[*tuple[Any, ...]]:
    columns = (_end(now, watched) if f == "ended_at" else drones.c[f] for f in Tenure._fields)
    return sa.select(*columns).where(drones.c.started_at.is_not(None))


def _end(now: float, watched: bool) -> sa.ColumnElement[float]:
    """With no daemon to see it end, a drone lasts no longer than its walltime, if that is known."""
    latest_at = drones.c.started_at + drones.c.walltime_s
    over = sa.false() if watched else (drones.c.walltime_s > 0) & (latest_at < now)
    return sa.func.coalesce(drones.c.ended_at, sa.case((over, latest_at), else_=now))


def entries(
    connection: sa.Connection, book: RateBook, since: float, until: float, now: float, *, watched: bool
) -> Iterator[tuple[Account, Amounts]]:
    """All that overlap this time. An account may come many times."""
    for row in connection.execute(sa.select(accounts).where(accounts.c.starts_at < until, accounts.c.ends_at > since)):
        yield entry_in(row)
    query = tenures(now, watched=watched).where(drones.c.started_at < until, _end(now, watched) > since)
    for batch in batches([Tenure(*row) for row in connection.execute(query)]):
        yield from (entry for entry in shared_out(connection, batch, book) if since <= entry[0].starts_at < until)


def entry_in(row: sa.Row[*tuple[Any, ...]]) -> tuple[Account, Amounts]:
    values = row._mapping
    return Account(*(values[f] for f in Account._fields)), Amounts(*(values[f] for f in Amounts._fields))


def shared_out(connection: sa.Connection, held: Sequence[Tenure], book: RateBook) -> Iterator[tuple[Account, Amounts]]:
    uses = uses_of(connection, {drone.name: drone.ended_at for drone in held}, book)
    for drone in held:
        yield from _priced(drone, list(_parts(drone, uses.get(drone.name, {}), book)), book)


def month_of(at: float) -> tuple[float, float]:
    """Its start and its end, in UTC."""
    day = datetime.fromtimestamp(at, UTC)
    first = day.year * 12 + day.month - 1
    start, end = (datetime(n // 12, n % 12 + 1, 1, tzinfo=UTC).timestamp() for n in (first, first + 1))
    return start, end


def _parts(drone: Tenure, uses: Uses, book: RateBook) -> Iterator[tuple[Account, Use]]:
    """Their core-seconds are the drone's, whatever its runs claim: clocks differ, and a lost job's end is a guess."""
    by_day = defaultdict(list)
    for (day, owner, group), use in uses.items():
        by_day[day].append((owner, group, use))
    rest: Purpose = "unknown" if drone.worked and not uses else "idle"
    for day, start, end in days(drone.started_at, drone.ended_at):
        left = Use.during(start, end, drone.held_cores, 0, drone.site, book)
        claimed_s = sum(use.held_s for *_, use in by_day[day])
        share = left.held_s / claimed_s if claimed_s > left.held_s else 1.0
        is_full = claimed_s >= left.held_s
        for owner, group, use in by_day[day]:
            yield Account(day, day + DAY_S, drone.site, "jobs", owner, group), Use().plus(use, share)
            left = left.plus(use, -1)
        if not is_full:
            idle = Use(left.held_s, max(0.0, left.held_carbon), left.held_price)
            yield Account(day, day + DAY_S, drone.site, rest, "", ""), idle


def _priced(drone: Tenure, parts: list[tuple[Account, Use]], book: RateBook) -> Iterator[tuple[Account, Amounts]]:
    key, at = shape_key(drone.site, drone.shape), drone.started_at
    idle, busy = book.mean(key, "idle_watts", at, at), book.mean(key, "busy_watts", at, at)
    kwh = book.mean(drone.site, "pue", at, at) / 3.6e6  # of a joule
    if drone.joules is not None and parts:
        # The watts then say only how the measurement is shared.
        idle, busy = (idle, busy) if idle else ASSUMED_WATTS
        kwh *= drone.joules / sum(idle * use.held_s + (busy - idle) * use.busy_s for _, use in parts)
    per_held, per_busy = kwh * idle, kwh * (busy - idle)
    for account, use in parts:
        amounts = Amounts(
            core_hours=use.held_s / 3600,
            money=drone.price * use.held_s / 3600,
            electricity=per_held * use.held_price + per_busy * use.busy_price,
            kwh=per_held * use.held_s + per_busy * use.busy_s,
            co2e_kg=(per_held * use.held_carbon + per_busy * use.busy_carbon) / 1000,
        )
        yield account, amounts
