"""The nurse, with a real fleet and detector, told of a pool by hand."""

import pytest
import yaml
from msgspec.structs import replace

from overlay.daemon import nurse as nursing
from overlay.daemon.fleet import Fleet
from overlay.daemon.nurse import Nurse
from overlay.model.history import JobRun, Submission
from overlay.pool.messages import DroneSlot, PoolView
from overlay.setup import load_setup
from overlay.store.store import Store
from tests.builders import NOW, a_drone


class Ward:
    """One drone on each of the nodes n0 to n3."""

    def __init__(self, folder, store):
        self.path, self.now, self.jobs, self.warnings = folder / "overlay.yaml", NOW, 0, {}
        self.fleet = Fleet(store)
        self.nurse = Nurse(self.fleet, self.warnings.__setitem__)
        self.drones, slots = [a_drone(walltime_s=86400) for _ in range(4)], {}
        for number, drone in enumerate(self.drones):
            self.fleet.add(drone, NOW)
            slot = DroneSlot(kind="", size=drone.size, ends_at=None, heard_at=NOW, worked=True, facts={})
            slots[drone.name] = replace(slot, hosts={"host": f"n{number}"})
        self.view = PoolView(slots=slots)

    def time(self):
        return self.now

    async def turn(self, **settings):
        site = {"backend": "slurm", "shapes": {"node": {"cores": 4, "memory": "8GiB", "walltime": "24h"}}}
        config = {"name": "lab", "pool": {"collector": "127.0.0.1:1"}, "sites": {"hpc": site}, "sick_nodes": settings}
        self.path.write_text(yaml.safe_dump(config))
        await self.nurse.make_round(load_setup(self.path, credentials=False), self.view)
        assert not any(self.warnings.values())

    async def slow_down_n0(self):
        await self.turn()
        for _ in range(3):
            began_at, self.now = self.now, self.now + 2400
            for drone, took_s in reversed([*zip(self.drones, (2400, 600, 610, 620), strict=True)] * 2):
                self.jobs += 1
                run = JobRun(job=f"s#{self.jobs}.0#1", submission=Submission(owner="ann"), started_at=began_at)
                self.nurse.ended([replace(run, ended_at=began_at + took_s, drone=drone.name, shape="hpc/node")])
            await self.turn(pause="10m")


@pytest.fixture
def ward(tmp_path, monkeypatch):
    with Store(tmp_path / "state.db", write=True) as store:
        monkeypatch.setattr(nursing, "time", ward := Ward(tmp_path, store))
        yield ward


async def test_a_slow_node_is_drained_avoided_and_tried_again_after_its_pause(ward):
    await ward.slow_down_n0()
    assert [bool(drone.retiring) for drone in ward.fleet.live()] == [True, False, False, False]
    assert "is slow: 6 jobs of 1 user in a row took 3.9 times as long" in str(ward.fleet.notes.sick_nodes["hpc/n0"])
    ward.now += 599
    await ward.turn()
    assert (ward.nurse.avoided_at("hpc"), ward.nurse.avoided_at("farm")) == (["n0"], [])
    ward.now += 2
    await ward.turn()
    assert ward.nurse.avoided_at("hpc") == []


async def test_switching_it_off_puts_every_node_back(ward):
    await ward.slow_down_n0()
    await ward.turn(enabled=False)
    assert (ward.nurse.avoided_at("hpc"), ward.nurse.braked, ward.fleet.notes.sick_nodes) == ([], (), {})
