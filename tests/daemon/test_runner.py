"""A site's runner, given planned drones with no policy before it."""

import asyncio
import logging
import time
from contextlib import asynccontextmanager, suppress

from overlay.daemon import runner
from overlay.daemon.fleet import Fleet, KnownSite
from overlay.lab.waiting import wait_for
from overlay.model.drone import Drone, Outcome
from overlay.model.lifecycle import Listed, Phase
from overlay.setup import load_setup
from overlay.store.store import Store
from tests.config.files import changed, loaded
from tests.sites.sysfs import Sysfs


class Running:
    def __init__(self, setup, store):
        self.setup, self.fleet = setup, Fleet(store)
        self.fleet.notes.sites["hpc"] = KnownSite(setup.config.sites["hpc"], time.time())
        self.runner = runner.SiteRunner("hpc", self.fleet, setup, lambda _: False, lambda: None)
        self._planned = 0

    def plan(self, walltime_s, least_walltime_s=None):
        self._planned += 1
        drone = Drone(
            name=f"{self.setup.config.name}.hpc.node.{self._planned:010x}",
            site="hpc",
            shape="node",
            size=self.setup.designs["hpc/node"].shape.size,
            held_cores=4,
            walltime_s=walltime_s,
            least_walltime_s=least_walltime_s,
            idle_exit_s=300,
            requested_at=time.time(),
        )
        self.fleet.add(drone, time.time())
        self.runner.wake.set()
        return drone.name

    async def energy(self, name):
        await until(lambda: name not in self.fleet.drones, f"the record of {name} to be closed")
        drone = await self.fleet.record(name)
        return drone.joules, drone.energy_source


@asynccontextmanager
async def running(setup):
    with Store(setup.state_file, write=True) as store:
        site = Running(setup, store)
        task = asyncio.create_task(site.runner.run())
        try:
            yield site
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            await site.fleet.flush()


async def until(condition, what):
    return await asyncio.to_thread(wait_for, condition, what, 120)


async def test_drones_start_before_a_reservation_know_their_end_and_report_their_energy(overlay):
    lab = overlay.lab
    sysfs = Sysfs(lab.work_dir / "sys", cpus=64)
    overlay.config["drone"]["setup"] = [f"export OVERLAY_SYSFS={sysfs.path}"]
    overlay.shape["walltime"] = {"min": "5m", "max": "1h"}
    maintenance = ["starttime=now+20minutes", "duration=600", "nodes=node1", f"users={lab.user}", "flags=maint"]
    lab.run("scontrol", "create", "reservation", *maintenance, admin=True)

    def advertised_end(name):
        ask = ("condor_status", "-constraint", f'OverlayDrone == "{name}"', "-af", "OverlayEndsAt")
        return lab.run(*ask).strip()

    def slurm_says(name, columns):
        return lab.run("env", "SLURM_TIME_FORMAT=%s", "squeue", "-h", f"--name={name}", "-o", columns).split()

    async with running(load_setup(overlay.save())) as site:
        rigid, flexible, short = site.plan(3600), site.plan(3600, 900), site.plan(600)
        for name, (least_s, most_s) in {flexible: (900, 1200), short: (600, 600)}.items():
            ends_at = await until(lambda name=name: advertised_end(name), f"{name} to join")
            start, end = map(int, slurm_says(name, "%S %e"))
            assert least_s <= end - start <= most_s
            assert int(ends_at) == end - 30
        assert slurm_says(rigid, "%T %l") == ["PENDING", "1:00:00"]

        sysfs.draw(1600)
        ids = {name: slurm_says(name, "%A")[0] for name in (rigid, flexible, short)}
        rows = [f"{ids[flexible]}|{flexible}|CANCELLED|4|node1|8000", f"{ids[short]}|{short}|CANCELLED|4|node1|0"]
        overlay.shim("sacct", "\n".join(f"echo '{row}'" for row in rows))
        lab.run("scancel", *ids.values())
        assert await site.energy(flexible) == (8000 * 4 / 64, "slurm")
        assert await site.energy(short) == (3 * 1600 * 4 / 64, "rapl")
        assert await site.energy(rigid) == (None, None)


class ThirdParty:
    """Has only what `Backend` demands. Each drone has run for 100 s by the next survey."""

    def __init__(self, logs):
        self.launched, self._logs = {}, iter(logs)

    async def launch(self, drone):
        self.launched[drone.name] = drone
        return drone.name

    async def survey(self, known_ids):
        return {name: Listed(name, Phase.ENDED, 100, outcome=Outcome.DONE) for name in known_ids}

    async def collect_logs(self, names):
        return {name: next(self._logs) for name in names}

    async def close(self):
        pass


def ranged(folder):
    return loaded(folder, changed("1h", "{min: 10m, max: 1h}") + "cycle: 1s\n")


async def test_any_back_end_gets_the_chosen_walltime_and_may_bring_a_rapl_figure(tmp_path, monkeypatch):
    backend = ThirdParty(f"drone: RAPL measured {joules} J\ndrone: exit 0\n" for joules in (4000, 10**9))
    monkeypatch.setattr(runner, "open_backend", lambda _: backend)
    async with running(ranged(tmp_path)) as site:
        names = site.plan(1800, 900), site.plan(7200)
        assert [await site.energy(name) for name in names] == [(4000, "rapl"), (None, None)]
    shapes = [drone.design.shape for drone in backend.launched.values()]
    assert [(s.walltime_s, s.least_walltime_s, s.usable_s) for s in shapes] == [(1800, 900, 1650), (3600, None, 3450)]
    assert "\nwalltime=1800\n" in backend.launched[names[0]].script


async def test_failing_accounting_is_asked_once_and_is_no_error_of_the_site(tmp_path, monkeypatch, caplog):
    calls = []

    class Unaccounted(ThirdParty):
        async def measure_energy(self, remote_ids):
            calls.append(list(remote_ids))
            raise RuntimeError("no accounts")

    monkeypatch.setattr(runner, "open_backend", lambda _: Unaccounted(["drone: RAPL measured 4000 J\n"] * 3))
    caplog.set_level(logging.INFO, runner.log.name)
    async with running(ranged(tmp_path)) as site:
        first = [site.plan(600), site.plan(600)]
        assert [await site.energy(name) for name in first] == [(4000, "rapl")] * 2
        assert await site.energy(site.plan(600)) == (4000, "rapl")
        assert (len(calls), site.fleet.notes.sites["hpc"].error) == (1, None)
    said = [(record.levelname, record.message) for record in caplog.records if record.name == runner.log.name]
    assert said == [("INFO", "site hpc gives no measured energy: no accounts")]
