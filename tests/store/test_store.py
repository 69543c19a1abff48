import sqlite3

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace

from overlay.model.drone import Outcome, State
from overlay.store.lock import daemon_runs, sole_daemon
from overlay.store.store import Event, Store, StoreError
from overlay.store.tables import metadata
from tests.builders import HOUR, NOW, a_drone


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a state?.db"


def ended(hours_ago, hours, **rest):
    began = NOW - hours_ago * HOUR
    return a_drone(State.ENDED, started_at=began, ended_at=began + hours * HOUR, outcome=Outcome.DONE, **rest)


def test_the_migrations_make_the_schema(store):
    with store.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_sqlite_writes_ahead(path):
    with Store(path, write=True), sa.create_engine(sa.URL.create("sqlite", database=str(path))).connect() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_drone_comes_back_whole(state):
    drone = replace(a_drone(retiring="spare", worked=True, standing=True, design="d", pending_at=1.0), kind=None)
    with Store(state, write=True) as store:
        store.save([(a_drone(State.PLANNED, name=drone.name), None)], [Event(drone.name, NOW, "planned")], {"a": "1"})
        store.save([(drone, None)], [Event(drone.name, NOW, "serving")], {"a": "2"})
    with Store(state, write=False) as store:
        assert (store.open_drones(), store.notes()) == ([drone], {"a": "2"})
        assert [text for _, text in store.story(drone.name).events] == ["planned", "serving"]


def test_two_sites_may_issue_the_same_job_id(state):
    with Store(state, write=True) as store:
        store.save([(a_drone(site=site, remote_id="7"), None) for site in ("a", "a", "b")], [], {})
        assert sorted(drone.site for drone in store.open_drones()) == ["a", "a", "b"]


def test_spending_is_cut_at_the_start_of_the_period(state):
    drones = [ended(30, 1), ended(11, 2), ended(5, 1, price=1.0), ended(5, 1, site="other")]
    with Store(state, write=True) as store:
        store.save([(drone, "") for drone in drones] + [(ended(2, 1), None)], [], {})
        assert store.spent("hpc", NOW - 10 * HOUR) == pytest.approx((8, 4.04))


def test_any_text_can_be_stored(store):
    drone = a_drone(detail="a\0b", job_class="c" * 300)
    store.save([(drone, "\0")], [Event(drone.name, NOW, "zoë\0")], {})
    story = store.story(drone.name)
    assert (story.drone.detail, story.drone.job_class, story.events) == ("a b", "c" * 300, [(NOW, "zoë ")])


def test_reading_creates_nothing(path):
    with Store(path, write=False) as store:
        assert store.open_drones() == []
    assert not daemon_runs(path)
    assert list(path.parent.iterdir()) == []


def test_a_newer_schema_and_a_foreign_file_are_refused_untouched(path):
    with Store(path, write=True):
        pass
    with sqlite3.connect(path) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(StoreError, match="newer overlay"):
        Store(path, write=True)
    (notes := path.with_name("notes.txt")).write_text("someone's notes\n" * 100)
    with pytest.raises(StoreError, match="not a database"):
        Store(notes, write=True)
    assert notes.read_text() == "someone's notes\n" * 100


def test_the_lock_holds_on_a_full_disk(path):
    path.with_name(f"{path.name}.lock").symlink_to("/dev/full")
    with sole_daemon(path):
        assert daemon_runs(path)


def test_the_lock_holds_under_any_name_of_the_state(path):
    (link := path.with_name("link.db")).symlink_to(path)
    with sole_daemon(path):
        assert daemon_runs(link)
        with pytest.raises(StoreError, match="another daemon"), sole_daemon(link):
            pass
    assert not daemon_runs(path)
