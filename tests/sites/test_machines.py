"""Virtual machines from launch to deletion: their user data on the lab, and the daemon's part."""

import asyncio
import os
import re
import subprocess
import time
from types import SimpleNamespace

import pytest
import yaml

from overlay.config.clouds import VmConfig
from overlay.daemon import absences, runner
from overlay.daemon.fleet import Fleet
from overlay.daemon.loop import Daemon
from overlay.lab.waiting import wait_for
from overlay.model import lifecycle
from overlay.model.drone import Outcome, State
from overlay.model.lifecycle import Advertised
from overlay.setup import load_setup
from overlay.sites.backend import DroneSpec
from overlay.sites.cloud_init import user_data
from overlay.sites.script import drone_script
from overlay.store.store import Store
from tests.builders import a_drone
from tests.config.files import VALID, loaded
from tests.daemon.test_runner import running, until
from tests.docs.pages import ROOT
from tests.sites.ec2_rig import Ec2Rig
from tests.sites.guests import Hardware, Vm
from tests.sites.openstack_rig import OpenStackRig


@pytest.fixture
def ec2(tmp_path, moto_url):
    with Ec2Rig(tmp_path, moto_url) as rig:
        yield rig


@pytest.fixture
def openstack(tmp_path):
    with OpenStackRig(tmp_path) as rig:
        yield rig


def launch(rig, number):
    wait_for(lambda: len(rig.launches) >= number, f"launch {number} at {rig.backend}", 120)
    rig.start(remote_id := list(rig.launches)[number - 1])
    return remote_id


def test_a_full_cloud_is_passed_over_and_tried_again_and_its_vms_run_jobs_and_go(overlay, ec2, openstack):
    hardware, lab = Hardware(overlay.lab.dir), overlay.lab
    overlay.config["sites"] = {
        "cheap": ec2.site_config(options={"spot": True}, price=0.001, power_off=hardware.power_off),
        "dear": openstack.site_config(price=0.5, power_off=hardware.power_off),
    }
    job = "executable = /usr/bin/id\narguments = -u\noutput = uid\nrequest_memory = 128\nqueue"
    with ec2.full():
        overlay.start()
        wait_for(lambda: ec2.listings and openstack.listings, "both sites to be surveyed")
        cluster = lab.submit(job)
        remote_id = launch(openstack, 1)
        with Vm(hardware, openstack.user_data(remote_id)) as vm:
            assert ".dear." in overlay.finished(cluster)[0]
            vm.wait_for_power_off()
        assert "full, and tried again at" in overlay.log
    assert int((lab.work_dir / "uid").read_text()) == (os.geteuid() or 65534)
    assert "rule add to 169.254.169.254 uidrange 65534-65534 prohibit" in vm.calls[0]
    assert vm.console.endswith("drone: exit 0\n") and "eyJ" not in vm.console
    openstack.servers[remote_id]["status"] = "SHUTOFF"
    overlay.says("ended, done")
    assert openstack.servers == {}

    wait_for(lambda: overlay.json("status")["sites"]["cheap"]["state"] == "ok", "the wait to end", 150)
    cluster = lab.submit(job)
    ec2.states[launch(ec2, 1)] = "terminated", "Server.SpotInstanceTermination"
    with Vm(hardware, ec2.user_data(launch(ec2, 2))) as vm:
        assert ".cheap." in overlay.finished(cluster)[0]
        vm.shut_down()
        vm.wait_for_power_off()
        wait_for(lambda: not lab.run("condor_status", "-af", "Name").strip(), "its ads to go")
    assert overlay.log.count("ended, preempted") == 1
    assert [word for word in ("paused", "failure", "refused") if word in overlay.log] == []


def booted(folder, script, walltime_s, **settings):
    hardware = Hardware(folder)
    design = loaded(folder, VALID).designs["hpc/node"].lasting(walltime_s, None)
    drone = DroneSpec(name="test.hpc.node.0123456789", design=design, script=script)
    return Vm(hardware, user_data(drone, VmConfig(power_off=hardware.power_off, **settings), 16384))


def test_with_no_daemon_a_vm_powers_off_at_its_walltime_although_its_drone_hangs(tmp_path):
    with booted(tmp_path, 'trap "" TERM; echo "$OVERLAY_GRANTED_END $$"; exec sleep 300', 18) as vm:
        ends_at, pid = map(int, wait_for(lambda: vm.console, "the drone to start").split())
        vm.note_processes()
        vm.wait_for_power_off()
        assert time.time() >= ends_at
        os.kill(pid, 0)
        assert list(vm.folder.glob("tmp.*")) == []


def test_a_vm_powers_off_when_its_drone_fails_and_again_after_a_reboot(tmp_path):
    with booted(tmp_path, "cat <<'END'\n$(x) `y` 'z\nEND\nexit 1", 3600, hide_metadata=False) as vm:
        vm.wait_for_power_off()
        subprocess.run([vm.per_boot / "overlay-power-off"], env=vm.env, check=True)
        assert (vm.console, vm.calls) == ("$(x) `y` 'z\n", ["note-off"] * 2)


def test_a_drone_with_containers_cvmfs_and_data_fits_into_the_user_data_of_ec2(tmp_path):
    config = yaml.safe_load(VALID)
    config["sites"]["hpc"] |= {"data": {}, "drone": {"apptainer": True, "cvmfs": ["sw.example.org"]}}
    design, hardware = loaded(tmp_path, yaml.safe_dump(config)).designs["hpc/node"], Hardware(tmp_path)
    whole = drone_script(name := "test.hpc.node.0123456789", design, idle_exit_s=300, default_runtime_s=60, brake_s=60)
    shown = DroneSpec(name=name, design=design, script=f"cat <<'PRINTED'\n{whole}\nPRINTED")
    machine = VmConfig(power_off=hardware.power_off, hide_metadata=False)
    loose = user_data(shown, machine, 10**6)
    with Vm(hardware, user_data(shown, machine, min(16384, len(loose) - 100))) as vm:
        vm.wait_for_power_off()
        assert vm.console == f"{whole}\n"


def set_up(rig, **drone):
    config = rig.config()
    config["drone"] |= drone
    (path := rig.folder / "overlay.yaml").write_text(yaml.safe_dump(config))
    return load_setup(path)


async def surveys(rig, count):
    seen = rig.listings
    await until(lambda: rig.listings >= seen + count, f"{count} surveys")


async def closed(site, name):
    await until(lambda: name not in site.fleet.drones, f"the record of {name} to be closed")
    return await site.fleet.record(name)


async def test_a_vm_that_never_joins_is_counted_then_deleted_and_pauses_its_shape(openstack):
    async with running(set_up(openstack, boot_timeout="1s")) as site:
        site.runner._sees_pool = lambda: False
        names = site.plan(3600), site.plan(3600)
        remote_id = await asyncio.to_thread(launch, openstack, 2)
        openstack.consoles[remote_id] = "[ 8.0] cloud-init[3]: drone: failed: HTCondor is not there\nlogin:"
        await surveys(openstack, 5)
        assert [drone.state for drone in site.fleet.live()] == [State.PENDING, State.BOOTING]
        site.runner._sees_pool = lambda: True
        stuck, silent = [await closed(site, name) for name in names]
        assert openstack.servers == {}
        assert stuck.retiring == silent.retiring == "it has not joined the pool in 2s"
        assert site.fleet.notes.health.failing[""].cause == f"{silent.name} failed: HTCondor is not there"


async def test_a_vm_whose_startd_stays_gone_is_deleted_and_one_that_stops_unseen_has_failed(openstack, monkeypatch):
    monkeypatch.setattr(absences, "LEAST_GONE_S", 3)
    async with running(set_up(openstack, boot_timeout="1s")) as site:
        site.runner._is_advertised = lambda _: True
        name = site.plan(3600)
        await asyncio.to_thread(launch, openstack, 1)
        site.fleet.report(name, Advertised(None), time.time())
        await surveys(openstack, 6)
        assert len(openstack.servers) == 1
        site.runner._is_advertised = lambda _: False
        assert (await closed(site, name)).retiring == "its startd has been gone for 3s"
        assert (openstack.servers, site.fleet.notes.health.failing) == ({}, {})

        site.runner._sees_pool = lambda: False
        name = site.plan(3600)
        openstack.servers[await asyncio.to_thread(launch, openstack, 2)]["status"] = "SHUTOFF"
        assert ((await closed(site, name)).outcome, openstack.servers) == (Outcome.FAILED, {})
        assert "without having joined" in site.fleet.notes.health.failing[""].cause


async def test_a_busy_vm_that_a_restarted_collector_misses_is_not_deleted(overlay, openstack, monkeypatch):
    hardware, lab = Hardware(overlay.lab.dir), overlay.lab
    overlay.config["sites"] = {"hpc": openstack.site_config(power_off=hardware.power_off)}
    overlay.config["drone"]["condor_config"]["UPDATE_INTERVAL"] = "3000"
    setup = load_setup(overlay.save())
    overlay.submit("request_memory = 128", seconds=600)
    with Store(setup.state_file, write=True) as store:
        daemon = Daemon(setup, fleet := Fleet(store))
        task = asyncio.create_task(daemon.run())
        try:
            with Vm(hardware, openstack.user_data(await asyncio.to_thread(launch, openstack, 1))):
                await until(lambda: fleet.live()[0].worked, "its job to start")

                def is_missed():
                    lab.stop("collector")
                    lab.start("collector")
                    back_at = time.time()
                    wait_for(lambda: daemon.live.cycle.snapshot.now > back_at + 1, "a cycle")
                    wait_for(lambda: not daemon.live.cycle.view.stale, "the pool to be seen")
                    return not daemon.live.cycle.view.slots

                await until(is_missed, "a collector that has not heard from it")
                monkeypatch.setattr(absences, "LEAST_GONE_S", 0)
                monkeypatch.setattr(absences, "PATIENCE", 0)
                await surveys(openstack, 5)
                assert (len(openstack.servers), fleet.live()[0].retiring) == (1, None)
                lab.run("condor_rm", "-all")
            await until(lambda: not openstack.servers, "the VM to be deleted once the schedd misses it too")
        finally:
            task.cancel()
            await asyncio.wait([task])


def test_however_short_the_boot_timeout_a_new_collector_gets_several_updates_time_to_hear_from_a_vm():
    interval_s = int(re.search(r"(?m)^UPDATE_INTERVAL = (\d+)", (ROOT / "drones/startd.conf").read_text())[1])
    drone, absent = a_drone(), absences.Absences()
    for at_s, is_deleted in (0, False), (4 * interval_s, False), (6 * interval_s, True):
        absent.note([drone.name], at_s)
        assert bool(absent.verdict(drone, boot_timeout_s=1)) == is_deleted


async def test_an_outage_of_the_cloud_does_not_count_towards_a_vms_deadline(openstack, monkeypatch):
    """It may have worked all the while, and the collector may have just come back from the same outage."""
    skipped_s = 0
    monkeypatch.setattr(runner, "time", SimpleNamespace(time=time.time, monotonic=lambda: time.monotonic() + skipped_s))
    async with running(set_up(openstack)) as site:
        name = site.plan(3600)
        await asyncio.to_thread(launch, openstack, 1)
        await surveys(openstack, 2)
        with openstack.outage():
            await until(lambda: site.fleet.notes.sites["hpc"].error, "the outage to be noticed")
            skipped_s = 3000
        await surveys(openstack, 3)
        assert (len(openstack.servers), site.fleet.live()[0].retiring) == (1, None)
        skipped_s = 6000
        assert "has not joined" in (await closed(site, name)).retiring


async def test_an_instance_that_ec2_denies_knowing_is_kept_even_over_a_restart(ec2, monkeypatch):
    monkeypatch.setattr(lifecycle, "VANISH_S", 0)
    with ec2.fault("forgetful"):
        async with running(setup := set_up(ec2)) as site:
            late, never = site.plan(3600), site.plan(3600)
            await until(lambda: site.fleet.drones[never].remote_id, "both launches")
            await surveys(ec2, 3)
    async with running(setup) as site:
        await surveys(ec2, 3)
        assert [drone.state for drone in site.fleet.live()] == [State.SUBMITTED] * 2
        ec2.hidden.remove(site.fleet.drones[late].remote_id)
        await until(lambda: site.fleet.drones[late].state is State.PENDING, "the instance to be listed")
        monkeypatch.setattr(runner, "NEW_VM_S", 0)
        assert ((await closed(site, never)).outcome, len(ec2.launches)) == (Outcome.LOST, 2)
