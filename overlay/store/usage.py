"""Who used each drone, day by day.

A run is in `sightings` from when it is seen, in `runs` once its schedd's history has told of it, and summed up in
`usage` once it has left those. It counts from one of them only.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import sqlalchemy as sa

from overlay.model.history import JobRun, Submission
from overlay.model.resources import Resources
from overlay.store.rates import RateBook, rates_in
from overlay.store.store import Store, add_up, batches, put
from overlay.store.tables import booked, drones, runs, sightings, usage

DAY_S = 86400
# How long a run that has been seen to end waits for its history.
AWAITED_S = DAY_S
MOST_BOOKED = 500_000
# Users choose their owner and group, and PostgreSQL refuses a key of more than 2,704 bytes.
LONGEST_NAME = 200

Attempt = tuple[str, float]  # a job, and when it started


class Stint(NamedTuple):
    """What accounts need of a run."""

    job: str
    started_at: float
    drone: str
    owner: str
    group: str
    cores: int
    gpus: int
    ended_at: float  # 0 while it runs
    cpu_s: float | None = None

    @classmethod
    def of(cls, run: JobRun) -> Self:
        who = run.submission
        return cls(run.job, run.started_at, run.drone, who.owner, who.group, who.cores, who.gpus, run.ended_at or 0)

    @property
    def digest(self) -> int:
        name = f"{self.job} {self.started_at:.0f}".encode()
        return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest(), signed=True)


class Use(NamedTuple):
    """Core-seconds that were held, and that computed: as they are, times g/kWh, and times the price of a kWh."""

    held_s: float = 0.0
    held_carbon: float = 0.0
    held_price: float = 0.0
    busy_s: float = 0.0
    busy_carbon: float = 0.0
    busy_price: float = 0.0

    @classmethod
    def during(cls, start: float, end: float, cores: float, busy: float, site: str, book: RateBook) -> Self:
        held_s = cores * (end - start)
        carbon, price = book.mean(site, "carbon", start, end), book.mean(site, "electricity", start, end)
        held = held_s, held_s * carbon, held_s * price
        return cls(*held, *(busy * part for part in held))

    def plus(self, other: "Use", times: float = 1.0) -> "Use":
        return Use(*(mine + times * its for mine, its in zip(self, other, strict=True)))


Uses = dict[tuple[float, str, str], Use]  # of one drone, by day, owner and group


def days(start: float, end: float) -> Iterator[tuple[float, float, float]]:
    """Each day in UTC that this time touches, with the start and the end of its part."""
    day = start // DAY_S * DAY_S
    while start < end and day < end:
        yield day, max(start, day), min(end, day + DAY_S)
        day += DAY_S


def uses_of(connection: sa.Connection, ends: dict[str, float], book: RateBook) -> dict[str, Uses]:
    """By drone. A run that was not seen to end lasts until its drone's entry in `ends`."""
    found: dict[str, Uses] = defaultdict(dict)
    for names in batches(list(ends)):
        for drone, day, owner, group, *sums in connection.execute(sa.select(usage).where(usage.c.drone.in_(names))):
            found[drone][day, owner, group] = Use(*sums)
        seen = (Stint(*row) for row in connection.execute(sa.select(sightings).where(sightings.c.drone.in_(names))))
        stints = {stint[:2]: stint._replace(ended_at=stint.ended_at or ends[stint.drone]) for stint in seen}
        stints |= {stint[:2]: stint for stint in stints_in(connection, runs.c.drone.in_(names))}
        _sum_up(found, _unbooked(connection, stints.values()), _sizes(connection, names), book)
    return found


def stints_in(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> Iterator[Stint]:
    """Of `runs`."""
    columns = (runs.c[name] for name in ("job", "started_at", "drone", "submission", "ended_at", "cpu_s"))
    decode = msgspec.json.Decoder(Submission).decode
    for job, started_at, drone, text, ended_at, cpu_s in connection.execute(sa.select(*columns).where(condition)):
        who = decode(text)
        yield Stint(job, started_at, drone, who.owner, who.group, who.cores, who.gpus, ended_at, cpu_s)


def book_stints(connection: sa.Connection, leaving: Sequence[Stint]) -> None:
    """In the transaction that removes them."""
    known = _sizes(connection, {stint.drone for stint in leaving})
    if not (stints := _unbooked(connection, [stint for stint in leaving if stint.drone in known])):
        return
    found: dict[str, Uses] = defaultdict(dict)
    _sum_up(found, stints, known, rates_in(connection, min(stint.started_at for stint in stints)))
    rows = [
        {"drone": drone, "day": day, "owner": owner, "group": group, **use._asdict()}
        for drone, uses in found.items()
        for (day, owner, group), use in uses.items()
    ]
    add_up(connection, usage, rows)
    put(connection, booked, [{"digest": stint.digest, "started_at": stint.started_at} for stint in stints])


def forget_booked(connection: sa.Connection, before: float) -> None:
    starts = sa.select(booked.c.started_at).order_by(booked.c.started_at.desc()).offset(MOST_BOOKED).limit(1)
    connection.execute(sa.delete(booked).where(booked.c.started_at < max(before, connection.scalar(starts) or 0)))


class Sightings:
    """Every call blocks."""

    def __init__(self, store: Store, last_seen_at: float) -> None:
        self._store = store
        with store.transaction() as connection:
            rows = connection.execute(sa.select(sightings).where(sightings.c.ended_at == 0))
            self._running = {stint[:2]: stint for stint in (Stint(*row) for row in rows)}
        self._seen_at = last_seen_at

    def follow(self, running: Iterable[JobRun], silent: Collection[str], now: float) -> None:
        """The jobs of a `silent` schedd are taken to run on."""
        present = {(run.job, run.started_at): Stint.of(run) for run in running if run.drone and run.job}
        present |= {key: stint for key, stint in self._running.items() if stint.job.partition("#")[0] in silent}
        changed = [stint for key, stint in present.items() if key not in self._running]
        for key in self._running.keys() - present.keys():
            changed.append((gone := self._running[key])._replace(ended_at=max(self._seen_at, gone.started_at)))
        for batch in batches(changed):
            with self._store.transaction() as connection:
                put(connection, sightings, [_row(stint) for stint in batch])
        self._running, self._seen_at = present, now

    def tidy(self, now: float) -> None:
        same = (runs.c.job == sightings.c.job) & (runs.c.started_at == sightings.c.started_at) & (runs.c.drone != "")
        with self._store.transaction() as connection:
            connection.execute(sa.delete(sightings).where(sightings.c.ended_at > 0, sa.exists().where(same)))
            old = sa.select(sightings).where(sightings.c.ended_at > 0, sightings.c.ended_at < now - AWAITED_S)
            missed = [Stint(*row) for row in connection.execute(old)]
        for batch in batches(missed):
            with self._store.transaction() as connection:
                book_stints(connection, batch)
                keys = (key == sa.bindparam(key.name) for key in sightings.primary_key)
                connection.execute(sa.delete(sightings).where(*keys), [_row(stint) for stint in batch])


def _row(stint: Stint) -> dict[str, Any]:
    return {column.name: getattr(stint, column.name) for column in sightings.columns}


def _unbooked(connection: sa.Connection, stints: Iterable[Stint]) -> list[Stint]:
    by_digest = {stint.digest: stint for stint in stints}
    for digests in batches(list(by_digest)):
        for digest in connection.scalars(sa.select(booked.c.digest).where(booked.c.digest.in_(digests))):
            del by_digest[digest]
    return list(by_digest.values())


def _sizes(connection: sa.Connection, names: Collection[str]) -> dict[str, Resources]:
    query = sa.select(drones.c.name, drones.c.cores, drones.c.gpus).where(drones.c.name.in_(names))
    return {name: Resources(cores, gpus=gpus) for name, cores, gpus in connection.execute(query)}


def _sum_up(found: dict[str, Uses], stints: Iterable[Stint], sizes: dict[str, Resources], book: RateBook) -> None:
    for stint in stints:
        uses, site = found[stint.drone], stint.drone.split(".")[1]
        cores = sizes[stint.drone].charged_cores(Resources(stint.cores, gpus=stint.gpus))
        for day, start, end in days(stint.started_at, stint.ended_at):
            busy_s = stint.cores * (ran_s := stint.ended_at - stint.started_at)
            busy_s = busy_s if stint.cpu_s is None else min(stint.cpu_s, busy_s)
            use = Use.during(start, end, cores, busy_s / (cores * ran_s), site, book)
            key = day, stint.owner[:LONGEST_NAME], stint.group[:LONGEST_NAME]
            uses[key] = uses[key].plus(use) if key in uses else use
