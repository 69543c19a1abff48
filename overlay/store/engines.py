"""Connections to the two databases. Each engine has one, which callers take turns at."""

import shlex
import sys
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from overlay.config.state import Postgres
from overlay.config.token import read_key
from overlay.model.errors import Failure
from overlay.model.wording import one_line

# Unless the URL says otherwise. A server that has vanished is given up in seconds, not in a quarter of an hour.
PATIENCE = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}


class StoreError(Failure):
    pass


def sqlite_engine(path: Path | None) -> sa.Engine:
    """Without a path it is a database in memory."""
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path) if path else None),
        poolclass=sa.StaticPool,
        connect_args={"check_same_thread": False, "isolation_level": None},
    )
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA journal_mode=WAL").close())
    # The driver would leave schema changes outside the transaction, and a crash could then leave half a migration.
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def libpq_settings(database: Postgres) -> dict[str, Any]:
    """It connects to nothing."""
    try:
        import psycopg
    except ImportError:
        command = shlex.join([sys.executable, "-m", "pip", "install", "overlay[postgres]"])
        raise StoreError(f'PostgreSQL needs the extra "postgres". Install it with `{command}`') from None
    try:
        return PATIENCE | psycopg.conninfo.conninfo_to_dict(database.url)
    except psycopg.ProgrammingError as error:
        cure = "Write it like postgresql://USER@HOST:PORT/DATABASE?sslmode=require"
        raise StoreError(f"not a URL of PostgreSQL's: {one_line(str(error))}. {cure}") from None


def postgres_engine(database: Postgres, session: str, **options: Any) -> sa.Engine:
    """`session` is the name under which the server lists the connection."""
    settings = libpq_settings(database) | {"application_name": session, "client_encoding": "utf8"}
    import psycopg

    def connect() -> psycopg.Connection[Any]:
        given: dict[str, Any] = dict(settings)
        if database.password_file:
            try:
                given["password"] = read_key(database.password_file)
            except ValueError as error:
                raise StoreError(f"postgres.password_file: {error}") from None
        connection = psycopg.connect(**given)
        # In any other, one job's name could keep a whole batch of runs from being stored.
        if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            connection.close()
            raise StoreError(f"{database} holds only {encoding} text. Create the database with the encoding UTF8")
        return connection

    return sa.create_engine("postgresql+psycopg://", creator=connect, pool_size=1, pool_pre_ping=True, **options)


def trouble(where: Path | Postgres, error: Exception) -> StoreError:
    cause = str(getattr(error, "orig", error))
    if isinstance(where, Path):
        cure = "Check the disk and the file's permissions, and that `state` names overlay's own database"
    else:
        cause = one_line(cause.partition("\n")[0]).rstrip(".")
        cure = "Check the server, `state` and postgres.password_file, and that the role owns the database"
    return StoreError(f"{where}: {cause}. {cure}")
