"""Old drones leave the state, with their events and logs, and only their sums stay. Every call blocks."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from overlay.store.accounts import Account, Amounts, Tenure, entry_in, month_of, shared_out, tenures
from overlay.store.rates import RateBook, forget_rates, read_rates
from overlay.store.store import Store, add_up
from overlay.store.tables import accounts, drones, events, sightings, spending, usage
from overlay.store.usage import DAY_S, days, forget_booked

MOST_DRONES = 100_000
# Then a month's days become one account.
DAILY_S = 400 * DAY_S
BATCH = 200

CLOSED = drones.c.log.is_not(None)
AWAITS_AUDITOR = CLOSED & ~drones.c.audited & drones.c.started_at.is_not(None)


class RollUp:
    def __init__(self, store: Store, now: float, *, keep_s: float, audited: bool, cuts: Mapping[str, float]) -> None:
        """With `audited`, a drone stays until AUDITOR has it. `cuts` has the start of each site's budget."""
        self._store, self._now, self._keep_s, self._cuts = store, now, keep_s, cuts
        self._book: RateBook | None = None
        ends = sa.select(drones.c.ended_at).where(CLOSED).order_by(drones.c.ended_at.desc())
        with store.transaction() as connection:
            too_many_at = connection.scalar(ends.offset(MOST_DRONES).limit(1)) or 0
            # Within a day of its end, the history of a drone's jobs may still be on its way.
            due = CLOSED & (drones.c.ended_at <= max(now - keep_s, min(too_many_at, now - DAY_S)))
            self._due = due & ~AWAITS_AUDITOR if audited else due
            self._names = list(connection.scalars(sa.select(drones.c.name).where(self._due)))

    def step(self) -> int:
        """One short transaction. Returns how many drones are left to do."""
        batch, self._names = self._names[:BATCH], self._names[BATCH:]
        if batch:
            self._book = self._book or read_rates(self._store)
            with self._store.transaction() as connection:
                still_due = sa.select(drones.c.name).where(drones.c.name.in_(batch), self._due)
                self._roll(connection, connection.scalars(still_due).all(), self._book)
        return len(self._names)

    def finish(self) -> None:
        with self._store.transaction() as connection:
            first_at = connection.scalar(sa.select(sa.func.min(drones.c.started_at))) or self._now
            # A run's start, by its schedd's clock, may lie before its drone's.
            before = min(first_at, self._now - self._keep_s) - DAY_S
            forget_rates(connection, before)
            forget_booked(connection, before)
        daily = (accounts.c.ends_at - accounts.c.starts_at == DAY_S) & (
            accounts.c.starts_at < month_of(self._now - DAILY_S)[0]
        )
        while True:
            with self._store.transaction() as connection:
                if (day := connection.scalar(sa.select(sa.func.min(accounts.c.starts_at)).where(daily))) is None:
                    return
                (start, end), that_day = month_of(day), daily & (accounts.c.starts_at == day)
                found = [entry_in(row) for row in connection.execute(sa.select(accounts).where(that_day))]
                connection.execute(sa.delete(accounts).where(that_day))
                _credit(connection, [(account._replace(starts_at=start, ends_at=end), sums) for account, sums in found])

    def _roll(self, connection: sa.Connection, names: Sequence[str], book: RateBook) -> None:
        held = [Tenure(*row) for row in connection.execute(tenures(self._now).where(drones.c.name.in_(names)))]
        _credit(connection, list(shared_out(connection, held, book)))
        add_up(connection, spending, [row for drone in held for row in self._spending(drone)])
        for column in (events.c.drone, usage.c.drone, sightings.c.drone, drones.c.name):
            connection.execute(sa.delete(column.table).where(column.in_(names)))

    def _spending(self, drone: Tenure) -> Iterable[dict[str, Any]]:
        for day, start, end in days(drone.started_at, drone.ended_at):
            cut = self._cuts.get(drone.site, day)
            for a, b in pairwise((day, cut, day + DAY_S) if day < cut < day + DAY_S else (day, day + DAY_S)):
                if (hours := drone.held_cores * (min(end, b) - max(start, a)) / 3600) > 0:
                    span = {"site": drone.site, "starts_at": a, "ends_at": b}
                    yield span | {"core_hours": hours, "money": hours * drone.price}


def _credit(connection: sa.Connection, found: Iterable[tuple[Account, Amounts]]) -> None:
    add_up(connection, accounts, [account._asdict() | amounts._asdict() for account, amounts in found])
