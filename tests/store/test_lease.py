"""Two holders of one real PostgreSQL, without a pool."""

import asyncio
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from overlay.config.reader import ConfigError
from overlay.daemon import runner
from overlay.lab.waiting import wait_for
from overlay.model.drone import State
from overlay.model.lifecycle import Listed, Phase
from overlay.store import tables
from overlay.store.lease import Deposed, Lease
from overlay.store.lock import daemon_runs
from overlay.store.store import Event, NewerSchema, Store, StoreError, prepare
from tests.builders import a_drone
from tests.config.files import changed, loaded
from tests.daemon.test_runner import Running, until
from tests.store.books import Books
from tests.store.postgres import PASSWORD, run_out

HOUR = 3600
FROZEN = """
import os, signal, sys
from pathlib import Path
from overlay.config.state import Postgres
from overlay.store.lease import Lease
from overlay.store.store import Store, StoreError, put
from overlay.store.tables import notes

database = Postgres(sys.argv[1], Path(sys.argv[2]))
assert (lease := Lease(database, 3600)).take()
try:
    with Store(database, write=True, lease=lease).transaction() as connection:
        put(connection, notes, [{"key": "by", "value": "the frozen one"}])
        os.kill(os.getpid(), signal.SIGSTOP)
except StoreError:
    sys.exit(7)
"""


@pytest.fixture
def leases(database):
    prepare(database)
    yield (pair := (Lease(database, HOUR), Lease(database, HOUR)))
    for lease in pair:
        lease.release()


def test_one_leads_and_a_deposed_one_writes_nothing_whatever_its_own_clock_says(database, leases):
    first, second = leases
    assert not daemon_runs(database)
    assert (first.take(), second.take(), daemon_runs(database)) == (True, False, True)
    with Store(database, write=True, lease=first) as old:
        with old.transaction():
            first.renew()  # it does not wait for a transaction of its own
        old.save([], [], {"by": "first"})
        run_out(database)
        assert (second.take(), second.epoch, first.held) == (True, first.epoch + 1, True)
        with pytest.raises(Deposed):
            old.save([], [], {"by": "first, late"})
    first.renew()
    first.release()
    with Store(database, write=True, lease=second) as new:
        assert (first.held, new.notes()) == (False, {"by": "first"})
    second.release()
    assert first.take()


def test_a_leader_carries_on_when_only_its_connections_are_lost(database, leases):
    lease = leases[0]
    assert lease.take()
    with Store(database, write=True, lease=lease) as store, Store(database, write=True) as other:
        with other.transaction() as connection:
            cut = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = :name"
            assert connection.scalars(sa.text(cut), {"name": lease.session}).all() == [True, True]
        lease.renew()
        store.save([], [], {"still": "leading"})
        assert (lease.held, other.notes()) == (True, {"still": "leading"})


def test_a_leader_that_is_frozen_inside_a_transaction_is_cut_off(database, leases):
    with subprocess.Popen([sys.executable, "-c", FROZEN, database.url, database.password_file]) as frozen:
        try:
            wait_for(lambda: "T (stopped)" in Path(f"/proc/{frozen.pid}/status").read_text(), "it to freeze", 120)
            assert not leases[0].take()
            run_out(database)
            assert leases[0].take()
            frozen.send_signal(signal.SIGCONT)
            assert frozen.wait(120) == 7
        finally:
            frozen.kill()
    with Store(database, write=False) as store:
        assert store.notes() == {}


class Site:
    """Its survey hangs until it is let go on."""

    def __init__(self, rows):
        self.rows, self.changes, self.asked, self.go = rows, [], asyncio.Event(), asyncio.Event()

    async def survey(self, _):
        self.asked.set()
        await self.go.wait()
        return self.rows

    async def launch(self, drone):
        self.changes.append("launch")

    async def cancel(self, *_, **__):
        self.changes.append("cancel")

    async def collect_logs(self, _):
        self.changes.append("logs")
        return {}

    async def close(self):
        pass


@pytest.mark.parametrize("due", ["launch", "cancel", "logs"])
async def test_a_runner_that_wakes_without_its_lease_leaves_its_site_alone(
    database, leases, tmp_path, monkeypatch, due
):
    assert leases[0].take()
    drone = a_drone(State.PENDING, name="test.hpc.node.ffffffffff", retiring="it is spare")
    phases = {"cancel": Phase.PENDING, "logs": Phase.ENDED}
    site = Site({drone.name: Listed("1", phases[due])} if due in phases else {})
    monkeypatch.setattr(runner, "open_backend", lambda _: site)
    with Store(database, write=True, lease=leases[0]) as store:
        running = Running(loaded(tmp_path, changed("name: test", "name: test\ncycle: 1s")), store)
        running.plan(HOUR) if due == "launch" else running.fleet.add(drone, 0)
        task = asyncio.create_task(running.runner.run())
        await site.asked.wait()
        leases[0].release()
        site.go.set()
        assert "lease has run out" in await until(lambda: running.fleet.notes.sites["hpc"].error, "it to notice")
        task.cancel()
        await asyncio.wait([task])
    assert site.changes == []


def test_commands_only_read_and_a_newer_schema_is_refused(database, tmp_path):
    with Store(database, write=False) as store:
        assert Books(store, tmp_path).json("status")["drones"] == []
    with Store(database, write=True) as store, store.transaction() as connection:
        assert connection.scalar(sa.select(tables.lease.c.epoch)) == 0
    with Store(database, write=False) as store, pytest.raises(StoreError, match="read-only"):
        store.save([], [], {"a": "1"})
    with Store(database, write=True) as store, store.transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(NewerSchema):
        Store(database, write=True)


def test_daemons_that_start_together_make_the_tables_once_and_one_leads(database):
    start = """
import sys
from pathlib import Path
from overlay.config.state import Postgres
from overlay.store.lease import Lease
from overlay.store.store import prepare

database = Postgres(sys.argv[1], Path(sys.argv[2]))
print("ready", flush=True)
input()
prepare(database)
print(Lease(database, 3600).take())
"""
    command = [sys.executable, "-c", start, database.url, database.password_file]
    both = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [process.stdout.readline() for process in both] == ["ready\n"] * 2
    with ThreadPoolExecutor() as threads:
        assert sorted(threads.map(lambda process: process.communicate("\n")[0], both)) == ["False\n", "True\n"]


def test_events_are_numbered_past_32_bits(database):
    with Store(database, write=True) as store:
        with store.transaction() as connection:
            connection.execute(sa.select(sa.func.setval("events_id_seq", 2**31)))
        store.save([(drone := a_drone(State.PENDING), None)], [Event(drone.name, 1, "pending")], {})
        assert store.story(drone.name).events == [(1, "pending")]


def test_a_database_that_cannot_hold_every_name_is_refused(server):
    with pytest.raises(StoreError, match="only LATIN1 text"):
        prepare(server.database("ENCODING LATIN1"))


def test_a_missing_driver_is_named_by_check_and_by_a_command(database, tmp_path, monkeypatch):
    with Store(database, write=False) as store:
        books = Books(store, tmp_path)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    for command, status in (("check", 2), ("report", 1)):
        assert "pip install 'overlay[postgres]'" in books.command(command, status=status)


def test_the_password_is_read_as_saved_and_never_shown(database, tmp_path):
    file = tmp_path / "password"
    file.write_text(f"\ufeff{PASSWORD}\r\n")
    prepare(replace(database, password_file=file))
    file.write_text("hunter2")
    with pytest.raises(StoreError, match="password authentication failed") as raised:
        prepare(replace(database, password_file=file))
    assert "hunter2" not in str(raised.value)
    for url in ("me:hunter2@db/o", "me:hun/ter?2@db/o", "db/o?password=hunter2", "db/o?ssl%70assword=hunter2"):
        with pytest.raises(ConfigError, match=r"postgres\.password_file") as raised:
            loaded(tmp_path, changed("sqlite:///state.db", f"postgres://{url}"))
        assert "hun" not in str(raised.value).removeprefix(str(tmp_path))


@pytest.mark.parametrize(
    ("lines", "cure"),
    [
        ("state: sqlite:///a.db\npostgres: {lease: 20s}", "Remove this"),
        ("state: postgresql:///o\npostgres: {lease: 1s}", "at least 5s"),
        ("state: postgresql://db/o?ssl_mode=require", 'parameter: "ssl_mode"'),
        ("state: postgresql:///o\npostgres: {password_file: overlay.yaml}", "password alone"),
        ("state: postgresql+psycopg2://me:secret@db/o", "holds a password"),
        ("state: mysql://db/o", "postgresql://HOST/DATABASE"),
        ("accounting: {keep: 1h}", "at least 1d"),
        ("accounting: {auditor: {url: 'http://a', ca_file: drone.token}}", "https://"),
        ("accounting: {auditor: {url: 'https://a', key_file: drone.token}}", "Add cert_file"),
        ("accounting: {auditor: {url: 'https://a', meta: {user_id: ' '}}}", "1 to 256"),
    ],
)
def test_mistakes_in_the_configuration(tmp_path, lines, cure):
    with pytest.raises(ConfigError, match=cure):
        loaded(tmp_path, changed("state: sqlite:///state.db", lines))
