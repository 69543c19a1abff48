import pytest

from overlay.store.store import Store
from tests.store.books import Books
from tests.store.postgres import Server


@pytest.fixture(scope="package")
def server():
    with Server() as server:
        yield server


@pytest.fixture(scope="package")
def used_database(server):
    return server.database()


@pytest.fixture
def database(server, used_database):
    server.start()  # a test may have left it crashed
    server.empty(used_database)
    return used_database


@pytest.fixture(params=["sqlite", "postgresql"])
def state(request, tmp_path):
    return tmp_path / "state.db" if request.param == "sqlite" else request.getfixturevalue("database")


@pytest.fixture
def store(state):
    with Store(state, write=True) as store:
        yield store


@pytest.fixture
def books(store, tmp_path):
    return Books(store, tmp_path)
