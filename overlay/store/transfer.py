"""Copies a state from an SQLite file into an empty PostgreSQL database."""

from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from overlay.config.state import Postgres
from overlay.model.errors import BadInput
from overlay.store.lease import Lease
from overlay.store.lock import daemon_runs
from overlay.store.model_copy import share_model
from overlay.store.model_file import ModelFile
from overlay.store.store import Store, StoreError, prepare, storable
from overlay.store.tables import drones, events, lease, metadata, notes

LEASE_S = 60
BATCH = 2000
# A daemon that has only been started writes to the other tables too, but nothing that must be kept.
PRECIOUS = ("drones", "accounts", "spending")


def transfer(file: Path, database: Postgres) -> dict[str, int]:
    """All or nothing, and the file stays as it is. Returns the rows by table."""
    if not file.is_file():
        raise BadInput(f"{file} is not a file. Give the SQLite file that `state` named before")
    if daemon_runs(file):
        raise StoreError(f"a daemon is running on {file}. Stop it first: its drones run on")
    with Store(file, write=False) as source:
        with source.transaction() as connection:
            if all(_is_empty(connection, table) for table in (drones, notes)):
                raise BadInput(f"{file} holds no state of overlay's. Give the file that `state` named before")
        prepare(database)
        if not (ours := Lease(database, LEASE_S)).take():
            cause = f"a daemon ({ours.holder()}) is running on {database}"
            ours.release()
            raise StoreError(f"{cause}. Stop it, and any that stands by")
        try:
            with Store(database, write=True, lease=ours) as target:
                with source.transaction() as reading, target.transaction() as writing:
                    if not all(_is_empty(writing, metadata.tables[name]) for name in PRECIOUS):
                        raise StoreError(f"{database} has drones already, so nothing is copied. Give an empty database")
                    tables = (table for table in metadata.sorted_tables if table is not lease)
                    counts = {table.name: _copy(table, reading, writing, ours) for table in tables}
                share_model(target, ModelFile(file))
        finally:
            with suppress(StoreError):
                ours.release()
    return counts


def _is_empty(connection: sa.Connection, table: sa.Table) -> bool:
    return connection.execute(sa.select(table).limit(1)).first() is None


def _copy(table: sa.Table, reading: sa.Connection, writing: sa.Connection, ours: Lease) -> int:
    # Events are numbered anew, so that the database's counter follows them.
    columns = (column for column in table.columns if column is not events.c.id)
    writing.execute(sa.delete(table))
    count = 0
    for rows in reading.execute(sa.select(*columns).order_by(*table.primary_key)).partitions(BATCH):
        writing.execute(sa.insert(table), [storable(row._asdict()) for row in rows])
        ours.renew()
        count += len(rows)
    return count
