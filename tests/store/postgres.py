"""A real PostgreSQL, which asks for a password."""

import secrets
from contextlib import ExitStack, closing, suppress

import psycopg
import sqlalchemy as sa

from overlay.config.state import Postgres
from overlay.lab.host import Daemon, Host
from overlay.lab.programs import find_programs
from overlay.store import tables
from overlay.store.store import Store
from tests import programs

PASSWORD = "c0rrect h'orse/@battery"


class Server:
    def __enter__(self):
        with ExitStack() as cleanup:
            self._host = host = Host(find_programs(lambda _: None), cleanup)
            folder, data, self.port = programs.postgresql(), host.home / "data", host.port()
            self.password_file = host.write("password", f"{PASSWORD}\n")
            login = ["--username=admin", "--auth=password", f"--pwfile={self.password_file}"]
            host.run(folder / "initdb", "-D", data, "--encoding=UTF8", "--no-locale", "--no-sync", *login)
            settings = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-c", "fsync=off"]
            # A server that is killed leaves its shared memory behind.
            settings += ["-c", "dynamic_shared_memory_type=mmap", "-c", "shared_buffers=16MB"]
            host.daemons["postgres"] = Daemon([folder / "postgres", "-D", data, *settings], self._answers)
            self.start()
            self._run(psycopg.sql.SQL("CREATE ROLE overlay LOGIN PASSWORD {}").format(PASSWORD))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._host.run(
            programs.postgresql() / "pg_ctl", "-D", self._host.home / "data", "-m", "immediate", "stop", check=False
        )
        self._cleanup.close()

    def start(self):
        self._host.start("postgres")

    def crash(self):
        self._run("CHECKPOINT")  # or it would replay all earlier tests
        self._host.stop("postgres")

    def database(self, kind="LOCALE_PROVIDER icu ICU_LOCALE 'en-US'"):
        """A new one of an ordinary role's, which does not order text by its bytes, as most do not."""
        name = f"d{secrets.token_hex(6)}"
        self._run(f"CREATE DATABASE {name} OWNER overlay TEMPLATE template0 {kind}")
        return Postgres(f"postgresql://overlay@127.0.0.1:{self.port}/{name}", self.password_file)

    def empty(self, database):
        """Much quicker than a new one."""
        name = database.url.rpartition("/")[2]
        self._run(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
        self._run("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION overlay", name)

    def _run(self, statement, database="postgres"):
        url = f"postgresql://admin@127.0.0.1:{self.port}/{database}"
        with closing(psycopg.connect(url, password=PASSWORD, autocommit=True)) as connection:
            return connection.execute(statement)

    def _answers(self):
        with suppress(psycopg.OperationalError):
            return bool(self._run("SELECT 1"))
        return False


def run_out(database):
    """Ends the lease, by the database's clock alone."""
    with Store(database, write=True) as store, store.transaction() as connection:
        connection.execute(sa.update(tables.lease).values(expires_at=1))


def settings(database, folder=".", **rest):
    """The configuration's keys for it."""
    return {"state": database.url, "postgres": {"password_file": str(database.password_file), "dir": folder, **rest}}
