"""Reading and writing the state. Every call blocks, so the daemon makes them from a thread."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import msgspec
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from overlay.model.drone import Drone
from overlay.model.errors import Failure
from overlay.model.resources import Resources
from overlay.store.tables import drones, events, notes


class StoreError(Failure):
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
    def __init__(self, path: Path, *, write: bool) -> None:
        """Only a writer creates or upgrades the file. A reader upgrades a copy, and finds a missing state empty."""
        self.path = path
        self._turn = threading.Lock()
        self._engine = _engine(path if write or path.exists() else None)
        config = Config()
        config.set_main_option("script_location", "overlay.store:migrations")
        versions = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with self.transaction() as connection:
            version = MigrationContext.configure(connection).get_current_revision()
        if version not in (None, *versions):
            raise StoreError(f"{path} was written by a newer overlay (schema {version}). Upgrade overlay")
        if version == versions[0]:
            return
        if not write:
            copy = _engine(None)
            if version:
                with self.transaction() as source, copy.connect() as target:
                    _driver(source).backup(_driver(target))
            self._engine.dispose()
            self._engine = copy
        with self.transaction() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._turn:
            self._engine.dispose()

    def open_drones(self) -> list[Drone]:
        """Those that live, or whose log is still to be fetched."""
        query = sa.select(drones).where(drones.c.log.is_(None)).order_by(drones.c.requested_at)
        with self.transaction() as connection:
            return [drone_in(row) for row in connection.execute(query)]

    def story(self, name: str) -> Story | None:
        with self.transaction() as connection:
            if (row := connection.execute(sa.select(drones).where(drones.c.name == name)).first()) is None:
                return None
            told = sa.select(events.c.at, events.c.text).where(events.c.drone == name).order_by(events.c.id)
            return Story(drone_in(row), [(at, text) for at, text in connection.execute(told)], row.log)

    def spent(self, site: str, since: float) -> tuple[float, float]:
        """Core-hours and money of the closed drones."""
        start = sa.case((drones.c.started_at > since, drones.c.started_at), else_=since)
        core_hours = drones.c.held_cores * (drones.c.ended_at - start) / 3600
        query = sa.select(sa.func.sum(core_hours), sa.func.sum(core_hours * drones.c.price)).where(
            drones.c.site == site,
            drones.c.ended_at > since,
            drones.c.started_at.is_not(None),
            drones.c.log.is_not(None),
        )
        with self.transaction() as connection:
            hours, money = connection.execute(query).one()
        return hours or 0.0, money or 0.0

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
                connection.execute(sa.insert(events), [event._asdict() for event in told])

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._turn, self._engine.begin() as connection:
                yield connection
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            cure = "Check the disk and the file's permissions, and that `state` names overlay's own database"
            raise StoreError(f"{self.path}: {getattr(error, 'orig', error)}. {cure}") from None


def _engine(path: Path | None) -> sa.Engine:
    # One connection, which callers take turns at. Without a path it is a database in memory.
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path) if path else None),
        poolclass=sa.StaticPool,
        connect_args={"check_same_thread": False, "isolation_level": None},
    )
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA journal_mode=WAL").close())
    # The driver would leave schema changes outside the transaction, and a crash could then leave half a migration.
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def put(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(sa.delete(table).where(*(key == sa.bindparam(key.name) for key in table.primary_key)), rows)
        connection.execute(sa.insert(table), rows)


def _row(drone: Drone, log: str | None) -> dict[str, Any]:
    values = msgspec.to_builtins(drone) | msgspec.to_builtins(drone.size) | {"log": log, "audited": False}
    return {column.name: values[column.name] for column in drones.columns}


def drone_in(row: sa.Row[*tuple[Any, ...]]) -> Drone:
    values = {str(key): value for key, value in row._mapping.items()}
    return msgspec.convert(values | {"size": Resources(row.cores, row.memory_mb, row.disk_mb, row.gpus)}, Drone)
