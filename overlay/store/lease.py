"""The right to lead, among the daemons on one PostgreSQL database. Every call but `check` blocks.

The database's clock says when a lease has run out. Each new holder raises the epoch, and a transaction counts only
under the epoch that it began with.
"""

import os
import secrets
import threading
import time
from typing import Any

import sqlalchemy as sa

from overlay.config.state import Postgres
from overlay.store.engines import StoreError, postgres_engine, trouble
from overlay.store.tables import lease

NOW = sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)
# A holder acts for this share of its lease, by its own clock: the rest is for what it has just begun.
SURE_SHARE = 0.9
# Gives a row if the lease is free. A holder that was frozen inside a transaction still has its lock on it.
CUT_OFF = sa.text(
    "SELECT (SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = lease.session"
    " AND lease.session != :session AND usename = current_user AND datname = current_database())"
    " FROM lease WHERE expires_at <= extract(epoch FROM clock_timestamp()) OR session = :session"
)


class Deposed(StoreError):
    def __init__(self) -> None:
        super().__init__("this daemon's lease has run out, so it changes nothing more")


class Lease:
    """For one term."""

    def __init__(self, database: Postgres, lasts_s: float) -> None:
        self.database, self.lasts_s = database, lasts_s
        self.session = f"overlay {secrets.token_hex(8)}"
        self.epoch: int | None = None
        self._sure_until = 0.0
        self._turn = threading.Lock()
        # Its own connection, on which no statement waits for this process to commit it.
        self._engine = postgres_engine(database, self.session, isolation_level="AUTOCOMMIT")

    @property
    def held(self) -> bool:
        return _clock() < self._sure_until

    def check(self) -> None:
        if not self.held:
            raise Deposed

    def take(self) -> bool:
        if not self._ask(CUT_OFF.bindparams(session=self.session)):
            return False
        free = (lease.c.expires_at <= NOW) | (lease.c.session == self.session)  # the answer may have been lost
        holder = f"process {os.getpid()} on {os.uname().nodename}"
        return self._extend(free, epoch=lease.c.epoch + 1, holder=holder, session=self.session)

    def renew(self) -> None:
        if not (self.held and self._extend(self._ours())):
            self._sure_until = 0.0

    def release(self) -> None:
        self._sure_until = 0.0
        try:
            self._ask(sa.update(lease).where(lease.c.session == self.session).values(expires_at=0).returning(lease))
        finally:
            self._engine.dispose()

    def holder(self) -> str | None:
        return next((row.holder for row in self._ask(LEADER)), None)

    def fence(self, connection: sa.Connection) -> None:
        """Until this transaction ends, nobody can take over. The epoch is the key, so a renewal does not wait."""
        limit = sa.func.set_config("idle_in_transaction_session_timeout", str(round(1000 * self.lasts_s)), True)
        query = sa.select(lease.c.epoch, limit).where(self._ours()).with_for_update(read=True, key_share=True)
        if connection.execute(query).first() is None:
            self._sure_until = 0.0
            raise Deposed

    def _ours(self) -> sa.ColumnElement[bool]:
        # A database that was restored from a backup gives out the same epochs again.
        return (lease.c.epoch == self.epoch) & (lease.c.session == self.session) & (lease.c.expires_at > NOW)

    def _extend(self, condition: sa.ColumnElement[bool], **values: object) -> bool:
        asked_at = _clock()
        change = sa.update(lease).where(condition).values(expires_at=NOW + self.lasts_s, **values)
        if rows := self._ask(change.returning(lease.c.epoch)):
            self.epoch, self._sure_until = rows[0].epoch, asked_at + SURE_SHARE * self.lasts_s
        return bool(rows)

    def _ask(self, statement: sa.Executable) -> list[sa.Row[*tuple[Any, ...]]]:
        try:
            with self._turn, self._engine.connect() as connection:
                return list(connection.execute(statement))
        except sa.exc.DBAPIError as error:
            raise trouble(self.database, error) from None


LEADER = sa.select(lease.c.holder).where(lease.c.expires_at > NOW)


def _clock() -> float:
    """It runs on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
