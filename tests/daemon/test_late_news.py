"""What becomes known only after a plan was made, or after a drone was written off."""

import asyncio
import gc
import threading
import time

import pytest

from overlay.daemon import runner
from overlay.daemon.fleet import Fleet
from overlay.daemon.loop import Daemon
from overlay.model.drone import Outcome, State
from overlay.model.lifecycle import Listed, Phase
from overlay.model.plan import Launch, Plan
from overlay.predict.health import Health
from overlay.sites.backend import Refused
from overlay.store.store import Store, StoreError
from tests.builders import NOW, a_drone, a_site, a_snapshot
from tests.config.files import VALID, loaded
from tests.daemon.test_runner import ThirdParty, running, until


class Scripted(ThirdParty):
    """Refuses each drone, and lists what it is told to."""

    def __init__(self):
        super().__init__([""] * 9)
        self.rows = {}

    async def launch(self, drone):
        self.launched[drone.name] = drone
        raise Refused("no")

    async def survey(self, known_ids):
        return self.rows


@pytest.fixture
def backend(monkeypatch):
    made = Scripted()
    monkeypatch.setattr(runner, "open_backend", lambda _: made)
    return made


@pytest.fixture
def setup(tmp_path):
    return loaded(tmp_path, VALID + "cycle: 1s\n")


@pytest.fixture
def fleet(setup):
    with Store(setup.state_file, write=True) as store:
        yield Fleet(store)


async def closed(site, name):
    await until(lambda: name not in site.fleet.drones, f"the record of {name} to be closed")
    return await site.fleet.record(name)


async def test_a_planned_drone_is_not_launched_if_a_survey_has_since_filled_its_site(setup, backend):
    backend.rows = {"test.hpc.node.00000000ff": Listed("7", Phase.RUNNING, 10, 4)}
    async with running(setup) as site:
        site.fleet.planned_for = {"hpc": a_site(limits={"drones": 1})}
        drone = await closed(site, site.plan(600))
    assert (backend.launched, drone.retiring) == ({}, "its site has no room for it after all: at its limit of 1 drone")


async def test_a_drone_that_was_written_off_is_charged_when_its_site_lists_its_run(setup, backend):
    async with running(setup) as site:
        name = site.plan(600)
        assert (await closed(site, name)).outcome is Outcome.REFUSED
        backend.rows = {name: Listed("7", Phase.ENDED, 100, outcome=Outcome.DONE)}
        site.runner.reconfigure(setup)
        await until(lambda: site.fleet.store.story(name).drone.outcome is Outcome.DONE, "the run to be stored")
        assert (await closed(site, name)).held_s(0, time.time()) == pytest.approx(100)


@pytest.mark.parametrize("adopts", [False, True])
async def test_the_loop_turns_during_a_plan_and_a_drone_that_it_adopts_then_counts(setup, fleet, adopts):
    loop, turned = asyncio.get_running_loop(), threading.Event()

    def meanwhile():
        if adopts:
            fleet.add(a_drone(State.BOOTING), time.time())
        turned.set()

    def planner(_):
        loop.call_soon_threadsafe(meanwhile)
        assert turned.wait(60)
        return Plan(launches=(Launch(site="hpc", shape="node", reason="a job waits"),))

    daemon, snapshot = Daemon(setup, fleet, planner=planner), a_snapshot(sites=[a_site(limits={"drones": 1})])
    assert len(daemon._checked_again(snapshot, await daemon._plan(snapshot)).launches) == (0 if adopts else 1)


async def test_a_write_that_fails_after_its_caller_has_gone_leaves_no_traceback(fleet, monkeypatch, caplog):
    began, gone = threading.Event(), threading.Event()

    def save(*_):
        began.set()
        gone.wait(60)
        raise StoreError("the disk is full")

    monkeypatch.setattr(fleet.store, "save", save)
    caller = asyncio.create_task(fleet.flush())
    await asyncio.to_thread(began.wait, 60)
    caller.cancel()
    await asyncio.wait([caller])
    gone.set()
    await fleet.record("any")  # waits for the write's turn to end
    del caller
    gc.collect()
    assert caplog.text == ""


def test_a_pause_that_began_under_a_wrong_clock_lasts_no_longer_for_that():
    health, drone = Health(), a_drone()
    health.died_young(drone, "it failed", NOW + 86400)
    health.forget_old(NOW)
    assert [bool(health.pause(drone.design, NOW + after_s)) for after_s in (14, 15)] == [True, False]


def test_what_a_requeued_drone_ran_before_outlasts_a_restart(fleet):
    fleet.store.save([(a_drone(ran_before_s=123.0), None)], [], {})
    assert [drone.ran_before_s for drone in Fleet(fleet.store).live()] == [123]
