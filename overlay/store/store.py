"""Reading and writing the state. Every call blocks, so the daemon makes them from a thread."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import msgspec
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.dialects import postgresql, sqlite

from overlay.config.state import Postgres
from overlay.model.drone import Drone, Outcome
from overlay.model.resources import Resources
from overlay.store.engines import StoreError as StoreError
from overlay.store.engines import postgres_engine, sqlite_engine, trouble
from overlay.store.lease import Lease
from overlay.store.tables import drones, events, notes, spending

T = TypeVar("T")

# PostgreSQL's lock for a change of the schema: any number that is ours alone.
MIGRATING = 0x6F7665726C6179
_TELLING = sa.insert(events)


class NewerSchema(StoreError):
    pass


class Event(NamedTuple):
    drone: str
    at: float
    text: str


class Story(msgspec.Struct, frozen=True):
    drone: Drone
    events: list[tuple[float, str]]
    log: str | None


class Store:
    def __init__(self, where: Path | Postgres, *, write: bool, lease: Lease | None = None) -> None:
        """Only a writer creates or upgrades the state. A reader upgrades a copy, and finds a missing state empty."""
        self.where, self._lease = where, lease
        self._turn = threading.Lock()
        if isinstance(where, Path):
            self._engine = sqlite_engine(where if write or where.exists() else None)
        elif write:
            self._engine = postgres_engine(where, lease.session if lease else "overlay")
        else:
            # As on SQLite, a transaction sees one moment.
            reading = {"isolation_level": "REPEATABLE READ", "execution_options": {"postgresql_readonly": True}}
            self._engine = postgres_engine(where, "overlay reader", **reading)
        try:
            self._upgrade(write)
        except StoreError:
            self._engine.dispose()
            raise

    def _upgrade(self, write: bool) -> None:
        config = Config()
        config.set_main_option("script_location", "overlay.store:migrations")
        versions = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with self.transaction() as connection:
            version = MigrationContext.configure(connection).get_current_revision()
        if version not in (None, *versions):
            raise NewerSchema(f"{self.where} was written by a newer overlay (schema {version}). Upgrade overlay")
        if version == versions[0]:
            return
        if not write:
            if version and isinstance(self.where, Postgres):
                raise StoreError(f"{self.where} has an older schema ({version}). Let a daemon of this release lead")
            copy = sqlite_engine(None)
            if version:
                with self.transaction() as source, copy.connect() as target:
                    _driver(source).backup(_driver(target))
            self._engine.dispose()
            self._engine = copy
        with self.transaction() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATING)))
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._turn:
            self._engine.dispose()

    def check_lead(self) -> None:
        """Before anything that changes a site or the pool. It does not block."""
        if self._lease:
            self._lease.check()

    def open_drones(self) -> list[Drone]:
        """Those that live, or whose log is still to be fetched."""
        query = sa.select(drones).where(drones.c.log.is_(None)).order_by(drones.c.requested_at, drones.c.name)
        with self.transaction() as connection:
            return [drone_in(row) for row in connection.execute(query)]

    def story(self, name: str) -> Story | None:
        with self.transaction() as connection:
            if (row := connection.execute(sa.select(drones).where(drones.c.name == name)).first()) is None:
                return None
            told = sa.select(events.c.at, events.c.text).where(events.c.drone == name).order_by(events.c.id)
            return Story(drone_in(row), [(at, text) for at, text in connection.execute(told)], row.log)

    def outcomes(self, names: Sequence[str]) -> dict[str, Outcome]:
        """Of those that are known to have ended."""
        query = sa.select(drones.c.name, drones.c.outcome).where(drones.c.outcome.is_not(None))
        with self.transaction() as connection:
            found = (connection.execute(query.where(drones.c.name.in_(batch))) for batch in batches(names))
            return {name: Outcome(outcome) for rows in found for name, outcome in rows}

    def spent(self, site: str, since: float) -> tuple[float, float]:
        """Core-hours and money of the closed drones. A rolled-up day that `since` cuts counts in full."""
        start = sa.case((drones.c.started_at > since, drones.c.started_at), else_=since)
        core_hours = drones.c.held_cores * (drones.c.ended_at - start) / 3600
        query = sa.select(sa.func.sum(core_hours), sa.func.sum(core_hours * drones.c.price)).where(
            drones.c.site == site,
            drones.c.ended_at > since,
            drones.c.started_at.is_not(None),
            drones.c.log.is_not(None),
        )
        sums = sa.func.sum(spending.c.core_hours), sa.func.sum(spending.c.money)
        rolled_up = sa.select(*sums).where(spending.c.site == site, spending.c.ends_at > since)
        with self.transaction() as connection:
            parts = connection.execute(sa.union_all(query, rolled_up)).all()
        return sum(hours or 0.0 for hours, _ in parts), sum(money or 0.0 for _, money in parts)

    def notes(self) -> dict[str, str]:
        with self.transaction() as connection:
            return {row.key: row.value for row in connection.execute(sa.select(notes))}

    def save(
        self, changed: Sequence[tuple[Drone, str | None]], told: Sequence[Event], noted: Mapping[str, str]
    ) -> None:
        """All or nothing. Each drone comes with its log, if that has been fetched."""
        with self.transaction() as connection:
            put(connection, drones, [_row(drone, log) for drone, log in changed])
            put(connection, notes, [{"key": key, "value": value} for key, value in noted.items()])
            if told:
                connection.execute(_TELLING, [storable(event._asdict()) for event in told])

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Under a lease, it either counts before any successor reads, or not at all."""
        self.check_lead()
        try:
            with self._turn, self._engine.begin() as connection:
                if self._lease:
                    self._lease.fence(connection)
                yield connection
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            raise trouble(self.where, error) from None


def prepare(database: Postgres) -> None:
    """Gives a new database its tables. One that has them is upgraded only by a daemon that leads."""
    engine = postgres_engine(database, "overlay")
    try:
        ready = sa.inspect(engine).has_table("lease")
    except sa.exc.DBAPIError as error:
        raise trouble(database, error) from None
    finally:
        engine.dispose()
    if not ready:
        with Store(database, write=True):
            pass


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def put(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows := [storable(row) for row in rows]:
        for statement in _replacing(table):
            connection.execute(statement, rows)


@cache
def _replacing(table: sa.Table) -> tuple[sa.Executable, ...]:
    """Making a statement takes longer than running it."""
    return sa.delete(table).where(*(key == sa.bindparam(key.name) for key in table.primary_key)), sa.insert(table)


def add_up(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Adds to the rows with the same keys."""
    if rows:
        insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
        sums = {column.name: column + insert.excluded[column.name] for column in table.c if not column.primary_key}
        upsert = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)
        connection.execute(upsert, [storable(row) for row in rows])


def batches(many: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    return (many[start : start + size] for start in range(0, len(many), size))


def storable(row: Mapping[str, Any]) -> dict[str, Any]:
    """PostgreSQL's text holds no NUL."""
    return {name: value.replace("\0", " ") if type(value) is str else value for name, value in row.items()}


def _row(drone: Drone, log: str | None) -> dict[str, Any]:
    values = msgspec.to_builtins(drone) | msgspec.to_builtins(drone.size) | {"log": log, "audited": False}
    return {column.name: values[column.name] for column in drones.columns}


def drone_in(row: sa.Row[*tuple[Any, ...]]) -> Drone:
    values = {str(key): value for key, value in row._mapping.items()}
    return msgspec.convert(values | {"size": Resources(row.cores, row.memory_mb, row.disk_mb, row.gpus)}, Drone)
