"""The state as release 0.1 left it."""

import json
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
import yaml
from alembic import command
from alembic.config import Config
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.daemon.fleet import Fleet
from overlay.store.lock import sole_daemon
from overlay.store.model_copy import share_model
from overlay.store.model_file import ModelFile
from overlay.store.runs import Runs
from overlay.store.store import Event, Store
from tests.store.books import Books

LIVE, CLOSED = "lab.hpc.node.0000000001", "lab.hpc.node.0000000002"
SITES = """
{"hpc":{"config":{"backend":"slurm", "shapes":{"node":{"cores":4, "memory":8192, "walltime":3600, "disk":null,
"gpus":0, "price":0.01, "watts":{"idle":3.0, "busy":9.0}, "arch":"X86_64", "os":null, "attributes":{}, "options":{},
"drone":{"token_file":null, "condor_dir":null, "condor_tarball":null, "scratch_dir":null, "setup":null,
"idle_exit":null, "boot":null, "boot_timeout":null, "condor_config":{}}}}, "ssh":null, "command_dir":null,
"work_dir":null, "timeout":60, "limits":{"cores":null, "drones":null, "pending":200}, "budget":{"amount":50.0,
"core_hours":null, "per":"month", "from":null, "until":null}, "groups":[], "min_drones":0, "options":{},
"drone":{"token_file":null, "condor_dir":null, "condor_tarball":null, "scratch_dir":null, "setup":null,
"idle_exit":null, "boot":null, "boot_timeout":null, "condor_config":{}}, "pue":1.0,
"carbon":{"file":"/etc/overlay/grid.csv", "column":"de"}, "twin":{"speed":1.0, "boot":60, "queue_wait":null,
"boot_failures":0.0, "preempt_every":null, "outages":null}}, "first_seen_at":1700000000.0, "error":null}}
"""
NOTES = {
    "instance": '"lab"',
    "sites": SITES,
    "health": '{"failing":{},"differing":{},"shunned":{}}',
    "memory": '{"a":1.0}',
}
DRONE = {
    **{"site": "hpc", "shape": "node", "job_class": "c", "design": "d", "reason": "jobs waited", "detail": ""},
    **{"cores": 4, "memory_mb": 8192, "disk_mb": 1, "gpus": 0, "held_cores": 4, "walltime_s": 3600, "idle_exit_s": 60},
    **{"price": 0.5, "requested_at": 1.7e9, "started_at": 1.7e9, "standing": 0, "worked": 1, "remote_id": "7"},
}


def migrate(folder, schema):
    config = Config()
    config.set_main_option("script_location", "overlay.store:migrations")
    with sa.create_engine(f"sqlite:///{folder}/state.db", poolclass=sa.NullPool).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, schema)


@pytest.fixture
def old_daemon(tmp_path):
    """Its open connection, with rows that are still only in the write-ahead log."""
    migrate(tmp_path, "1")
    with closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
        ended = {"name": CLOSED, "state": "ended", "ended_at": 1.7e9 + 3600, "outcome": "done", "log": "bye"}
        for row in (DRONE | {"name": LIVE, "state": "serving"}, DRONE | ended):
            connection.execute(f"INSERT INTO drones ({','.join(row)}) VALUES (:{',:'.join(row)})", row)
        connection.execute("INSERT INTO events (drone, at, text) VALUES (?, 1.7e9, 'serving')", [CLOSED])
        connection.executemany("INSERT INTO notes VALUES (?, ?)", NOTES.items())
        yield connection


@pytest.mark.parametrize(("write", "schema"), [(False, "1"), (True, "4")])
def test_it_opens_whole_and_only_a_writer_upgrades_it(tmp_path, old_daemon, write, schema):
    with Store(tmp_path / "state.db", write=write) as store:
        fleet, story = Fleet(store), store.story(CLOSED)
        assert (list(fleet.drones), store.spent("hpc", 0), Runs(store).all()) == ([LIVE], (4, 2), [])
    assert (story.events, story.log, story.drone.joules) == ([(1.7e9, "serving")], "bye", None)
    assert (fleet.notes.sites["hpc"].config.shapes["node"].walltime_s, fleet.notes.memory) == (3600, {"a": 1})
    assert old_daemon.execute("SELECT version_num FROM alembic_version").fetchall() == [(schema,)]


def test_commands_read_it_while_the_old_daemon_writes(tmp_path, old_daemon):
    sites = {"hpc": {"backend": "slurm", "shapes": {"node": {"cores": 4, "memory": "8GiB", "walltime": "1h"}}}}
    config = {"name": "lab", "state": "sqlite:///state.db", "pool": {"collector": "cm.invalid"}, "sites": sites}
    (path := tmp_path / "overlay.yaml").write_text(yaml.safe_dump(config))

    def ask(*words):
        return json.loads(CliRunner().invoke(main, [*words, "-c", str(path), "--json"], catch_exceptions=False).stdout)

    before = list(old_daemon.iterdump())
    old_daemon.execute("BEGIN IMMEDIATE")
    old_daemon.execute("DELETE FROM drones")
    assert [drone["name"] for drone in ask("status")["drones"]] == [LIVE]
    assert ask("explain", CLOSED)["log"] == "bye"
    assert ask("model", "show")["stored_runs"] == 0
    old_daemon.execute("ROLLBACK")
    assert list(old_daemon.iterdump()) == before


@pytest.mark.parametrize("write", [False, True])
def test_schema_2_keeps_its_runs_and_they_are_in_the_accounts(tmp_path, old_daemon, write):
    migrate(tmp_path, "2")
    run = [1.7e9, '{"owner":"ann","cores":2}', CLOSED, 1.7e9 + 1800]
    old_daemon.execute("INSERT INTO runs VALUES ('s#1.0#1', ?, ?, 'hpc/node', ?, ?, 1, 9, 7, 'rapl')", run)
    old_daemon.execute("INSERT INTO cursors VALUES ('s', '1 0 1')")
    with Store(tmp_path / "state.db", write=write) as store:
        (run,), cursors = Runs(store).all(), Runs(store).cursors()
        assert (run.finished, run.cpu_s, run.joules, run.exit_code, cursors) == (True, 9, 7, None, {"s": "1 0 1"})
        hours = Books(store, tmp_path).column("core_hours", "owner", now=1.7e9 + 7200)
    assert hours == {"ann": 1, "(idle)": 3, "(unknown)": 8}


def test_it_moves_to_postgresql_whole_and_once(tmp_path, old_daemon, database):
    file, before = tmp_path / "state.db", list(old_daemon.iterdump())
    ModelFile(file).write(b"models")
    with Store(database, write=True) as store:
        books = Books(store, tmp_path)
        assert "is not a file" in books.command("migrate", tmp_path / "other.db", status=2)
        with sole_daemon(file):
            assert "Stop it first" in books.command("migrate", file, status=1)
        assert "Copied 2 drones" in books.command("migrate", file)
        assert "has drones already" in books.command("migrate", file, status=1)
        store.save([], [Event(CLOSED, 1.8e9, "later")], {})
        assert (store.spent("hpc", 0), store.story(CLOSED).events) == ((4, 2), [(1.7e9, "serving"), (1.8e9, "later")])
        assert store.notes() == NOTES
        share_model(store, elsewhere := ModelFile(tmp_path / "elsewhere/lab.db"))
    status = books.json("status")
    assert ([drone["name"] for drone in status["drones"]], status["daemon_running"]) == ([LIVE], False)
    assert (books.json("explain", CLOSED)["log"], books.json("model", "show")["stored_runs"]) == ("bye", 0)
    assert (elsewhere.read(), list(old_daemon.iterdump())) == (b"models", before)
