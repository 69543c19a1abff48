"""In which order `pytest --dist loadgroup` hands the tests to its workers."""

import pytest

ONLY_COMPUTE = ("tests/twin/", "tests/policy/", "tests/predict/", "tests/config/", "tests/simulation/", "tests/fuzz/")


def shared_server(item):
    """One worker gets all the tests of a fixture that outlives a test, so that its servers start only once."""
    if "state" in item.fixturenames:  # which asks for PostgreSQL only as it runs
        return "tests.store.conftest"
    for *_, fixture in item._fixtureinfo.name2fixturedefs.values():
        if fixture.scope != "function" and (module := fixture.func.__module__).startswith("tests."):
            return f"{module}.{item.cls.__name__}" if fixture.scope == "class" else module
    return None


def kind(item):
    if item.get_closest_marker("timeout"):
        return "long"
    if {"lab", "production_lab"} & set(item.fixturenames):
        return "waits"
    return "computes" if item.nodeid.startswith(ONLY_COMPUTE) else "quick"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Each kind is spread over its part of the run. What only computes is last, and fills the cores as labs end."""
    if not hasattr(config, "workerinput"):
        return
    turns = {}
    for name, (first, last) in {"long": (0, 0.3), "waits": (0, 1), "quick": (0, 1), "computes": (1, 2)}.items():
        alike = [item for item in items if kind(item) == name]
        turns |= {item: first + (last - first) * number / len(alike) for number, item in enumerate(alike)}
    items.sort(key=turns.get)
    for item in items:
        if group := shared_server(item):
            item.add_marker(pytest.mark.xdist_group(group))
