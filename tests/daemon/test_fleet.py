import pytest

from overlay.daemon.fleet import Fleet
from overlay.model.drone import Outcome, State
from overlay.model.lifecycle import Listed, Phase
from overlay.model.site import Budget
from overlay.store.store import Store, StoreError
from tests.builders import HOUR, NOW, a_drone

BUDGET = Budget(unit="core_hours", amount=99, starts_at=0, ends_at=2 * NOW)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "state.db", write=True) as store:
        yield store


async def test_a_drone_is_charged_once_through_its_end_its_closing_and_its_return(store):
    fleet, drone = Fleet(store), a_drone(age_s=HOUR)
    fleet.add(drone, NOW)
    for step in [
        lambda: fleet.report(drone.name, Listed("1", Phase.ENDED, HOUR, outcome=Outcome.DONE), NOW),
        lambda: fleet.keep_log(drone.name, "", NOW),
    ]:
        step()
        assert await fleet.spent("hpc", BUDGET, NOW) == 4
        await fleet.flush()
        assert await fleet.spent("hpc", BUDGET, NOW) == await Fleet(store).spent("hpc", BUDGET, NOW) == 4
    assert fleet.drones == {}
    assert await fleet.recall(drone.name)
    fleet.report(drone.name, Listed("1", Phase.RUNNING, HOUR), NOW)
    await fleet.flush()
    assert await fleet.spent("hpc", BUDGET, NOW) == 4


async def test_a_failed_write_loses_nothing(store, monkeypatch):
    def full(*_):
        raise StoreError("disk full")

    fleet = Fleet(store)
    fleet.add(drone := a_drone(State.PLANNED), NOW)
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(store, "save", full)
        await fleet.flush()
    await fleet.flush()
    assert (store.open_drones(), len(store.story(drone.name).events)) == ([drone], 1)


async def test_a_log_is_stored_without_tokens_or_terminal_codes(store):
    fleet = Fleet(store)
    fleet.add(drone := a_drone(State.ENDED, ended_at=NOW, outcome=Outcome.FAILED), NOW)
    fleet.keep_log(drone.name, "+ echo eyJhbGc.eyJpc3M.c2ln\n\x1b[2Jdrone: failed: no\ndrone: exit 1\n", NOW)
    await fleet.flush()
    assert store.story(drone.name).log == "+ echo [token]\n[2Jdrone: failed: no\ndrone: exit 1"
