"""What the daemon, and not only its back end, makes of a Slurm that does the unexpected."""

import asyncio
import time

from overlay.lab.waiting import wait_for
from overlay.model.drone import Outcome, State
from overlay.model.lifecycle import Retire
from overlay.setup import load_setup
from tests.daemon.test_runner import running, until


def sleeping(overlay):
    """Its drones start no HTCondor."""
    overlay.config["drone"]["setup"] = ["sleep 600"]
    return running(load_setup(overlay.save()))


async def test_a_drone_that_starts_while_it_is_being_cancelled_is_drained_instead(overlay):
    overlay.shape["options"] = {"partition": "closed"}
    calls, scontrol = overlay.lab.work_dir / "calls", overlay.lab.bin_dir / "scontrol"
    async with sleeping(overlay) as site:
        name = site.plan(3600)
        await until(lambda: site.fleet.drones[name].state is State.PENDING, "it to be listed")
        job = site.fleet.drones[name].remote_id
        move = f"{scontrol} update job={job} partition=batch >/dev/null 2>&1"  # Slurm may say to try again
        start = f"until squeue -h -t R | grep -q .; do {move}; sleep 0.2; done"
        for command in ("scontrol", "scancel"):
            overlay.shim(command, f'case "$*" in *show*) ;; *) echo {command} >>{calls}; {start} ;; esac; real "$@"')
        site.fleet.report(name, Retire("it is spare"), time.time())
        await until(lambda: site.fleet.drones[name].state is State.DRAINING, "it to be drained")
        await asyncio.to_thread(overlay.wait_for_surveys, 2)
    assert calls.read_text().split().count("scancel") == 1
    assert overlay.slurm_jobs("R") == [name]


async def test_a_drone_that_times_out_is_ended_once_and_is_neither_cancelled_nor_a_fault(overlay):
    overlay.shim("scancel", f"touch {(cancelled := overlay.lab.work_dir / 'cancelled')}")
    async with sleeping(overlay) as site:
        name = site.plan(3600)
        await until(lambda: site.fleet.drones[name].state is State.BOOTING, "it to start")
        overlay.lab.run("scontrol", "update", f"job={site.fleet.drones[name].remote_id}", "EndTime=now+1", admin=True)
        await until(lambda: name not in site.fleet.drones, "its record to be closed")
        assert (await site.fleet.record(name)).outcome is Outcome.WALLTIME
        site.plan(3600)  # or the site would seldom be asked
        await asyncio.to_thread(overlay.wait_for_surveys, 2)
        assert overlay.slurm_jobs("TIMEOUT") == [name] and name not in site.fleet.drones
        assert (site.fleet.notes.sites["hpc"].error, site.fleet.notes.health.failing) == (None, {})
    assert not cancelled.exists()


def test_a_site_at_which_every_drone_seems_lost_is_not_flooded(overlay):
    overlay.shape["options"] = {"partition": "closed"}
    overlay.site |= {"limits": {"pending": 3}, "timeout": "10s"}
    overlay.shim("squeue", "true")  # as if it asked another cluster
    overlay.submit(count=100)
    overlay.start()
    overlay.says("ended, lost", 180)
    wait_for(lambda: overlay.json("status")["sites"]["hpc"]["state"] == "paused", "the pause")
    cycles = overlay.lab.work_dir / "cycles"
    overlay.shim("squeue", f"echo >>{cycles}")
    wait_for(lambda: cycles.exists() and len(cycles.read_text()) >= 3, "three more surveys")
    # On a slow machine the first pause may be over, and a single drone tries the site.
    assert 3 <= len(overlay.slurm_jobs()) <= 3 + 1
