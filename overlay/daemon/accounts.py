"""What `overlay report` shows, and the rates that it goes by. Every call blocks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Literal

import sqlalchemy as sa
from msgspec import Struct

from overlay.config.schema import Signal
from overlay.config.signals import Kind
from overlay.model.errors import BadInput
from overlay.model.wording import counted
from overlay.setup import Setup
from overlay.signals.past import signal_series
from overlay.store.accounts import Account, Amounts, entries
from overlay.store.rates import UNTIL, Change, RateBook, rates_in, series_of
from overlay.store.store import Store
from overlay.store.tables import drones

Key = Literal["month", "site", "group", "owner"]
KEYS: tuple[Key, ...] = ("month", "site", "group", "owner")
COLUMNS = ("core_hours", "idle_core_hours", *Amounts._fields[1:])
DECIMALS = 6


class Report(Struct, kw_only=True):
    by: tuple[Key, ...]
    since: float | None
    until: float | None
    rows: list[dict[str, str | float]]  # each with the keys of `by`, and with COLUMNS
    total: dict[str, float]
    warnings: list[str]


def report(
    store: Store,
    setup: Setup,
    *,
    by: Sequence[Key] = KEYS,
    since: float | None = None,
    until: float | None = None,
    only: Mapping[Key, str] | None = None,
    now: float,
    watched: bool = True,
    decimals: int = DECIMALS,
) -> Report:
    """`since` and `until` are the starts of days in UTC, and `watched` is whether a daemon runs.

    The rows are rounded so that they add up to the total.
    """
    start, end = since or 0.0, 1e12 if until is None else until
    with store.transaction() as connection:
        book, first_at = rates_in(connection), first_start(connection, now)
    # What a daemon would record now, if none has been running.
    book.extend(unrecorded(setup, book, first_at, now))
    found: dict[Account, list[Amounts]] = defaultdict(list)
    with store.transaction() as connection:
        for account, amounts in entries(connection, book, start, end, now, watched=watched):
            found[account].append(amounts)
        unended = sa.select(sa.func.count()).where(drones.c.ended_at.is_(None), drones.c.started_at < end)
        unseen = 0 if watched else connection.scalar(unended)
    sums: dict[tuple[str, ...], list[tuple[float, ...]]] = defaultdict(list)
    for account, parts in found.items():
        labels = _labels(account)
        if account.starts_at < start or account.ends_at > end:
            raise BadInput(f"only the sums of {labels['month']} are kept, not its days. Ask for whole months there")
        if all(labels[key] == wanted for key, wanted in (only or {}).items()):
            hours, *rest = map(math.fsum, zip(*parts, strict=True))
            sums[tuple(labels[key] for key in by)].append((hours, hours * (account.use == "idle"), *rest))
    order = sorted(sums, key=lambda labels: [(label.startswith("("), label) for label in labels])
    rows: dict[tuple[str, ...], dict[str, str | float]] = {key: dict(zip(by, key, strict=True)) for key in order}
    # Rows that are all idle are rounded first, so that their two columns of hours agree.
    order.sort(key=lambda labels: any(hours != idle for hours, idle, *_ in sums[labels]))
    total = {}
    for n, column in enumerate(COLUMNS):
        values = (math.fsum(part[n] for part in sums[labels]) for labels in order)
        steps = [round(so_far * 10**decimals) for so_far in accumulate(values, initial=0.0)]
        for key, (before, after) in zip(order, pairwise(steps), strict=True):
            rows[key][column] = (after - before) / 10**decimals
        total[column] = steps[-1] / 10**decimals
    warnings = list(_gaps(setup, book, {account.site for account in found}))
    if unseen:
        guess = "as running until now, or to the end of the walltime"
        warnings.append(f"No daemon is running, so this counts {counted(unseen, 'drone')} {guess}.")
    return Report(by=tuple(by), since=since, until=until, rows=list(rows.values()), total=total, warnings=warnings)


def first_start(connection: sa.Connection, now: float) -> float:
    """Of the drones that have not been rolled up."""
    return min(now, connection.scalar(sa.select(sa.func.min(drones.c.started_at))) or now)


def unrecorded(setup: Setup, book: RateBook, first_at: float, now: float) -> list[Change]:
    """The changes since the book was last written. A rate that it has never had is taken back to `first_at`."""
    recorded_until = mark.value if (mark := book.last(UNTIL)) else first_at
    changes: list[Change] = []
    for series, kind, given in _rates(setup):
        last = book.last(series)
        if isinstance(given, Signal):
            assert kind
            steps = _steps(setup, kind, given, max(recorded_until, last.at) if last else first_at, now)
        elif last:
            steps = [(now, given or 0.0)]
        else:
            steps = [] if given is None else [(first_at, given)]
        for at, value in steps:
            if last is None or (value != last.value and at >= last.at):
                changes.append(last := Change(series, at, value))
    return changes


def _rates(setup: Setup) -> Iterator[tuple[str, Kind | None, Signal | float | None]]:
    for name, site in setup.config.sites.items():
        yield series_of(name, "pue"), None, site.pue
        yield series_of(name, "carbon"), "carbon", site.carbon
        yield series_of(name, "electricity"), "electricity", site.electricity
    for key, design in setup.designs.items():
        has_watts = design.shape.busy_watts > 0
        yield series_of(key, "idle_watts"), None, design.shape.idle_watts if has_watts else None
        yield series_of(key, "busy_watts"), None, design.shape.busy_watts if has_watts else None


def _steps(setup: Setup, kind: Kind, signal: Signal, start: float, end: float) -> list[tuple[float, float]]:
    try:
        past = signal_series(kind, signal, setup.state_file)
    except BadInput:  # the daemon warns of it, and the last value holds
        return []
    within = (start < past.times) & (past.times <= end)
    return [(start, past.at(start)), *zip(past.times[within].tolist(), past.values[within].tolist(), strict=True)]


def _labels(account: Account) -> dict[Key, str]:
    nobody = None if account.use == "jobs" else f"({account.use})"
    return {
        "month": _month(account.starts_at),
        "site": account.site,
        "group": nobody or account.group,
        "owner": nobody or account.owner,
    }


@lru_cache(2**10)
def _month(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m")


def _gaps(setup: Setup, book: RateBook, sites: set[str]) -> Iterator[str]:
    """Why a figure may be too low."""
    shapes = (key for key, design in setup.designs.items() if design.shape.site in sites)
    if bare := [key for key in shapes if not book.last(series_of(key, "busy_watts"))]:
        yield f"Without `watts`, only measured energy counts for {', '.join(bare)}."
    configured = sorted(sites & setup.config.sites.keys())
    if bare := [name for name in configured if not book.last(series_of(name, "carbon"))]:
        yield f"Without a value of `carbon`, no CO2e counts for {', '.join(bare)}."
