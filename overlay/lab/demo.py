"""The demo: plain condor_submit against a pool with no machines."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

import yaml
from msgspec import Struct

from overlay.daemon import queries
from overlay.daemon.fleet import Fleet
from overlay.daemon.loop import Daemon
from overlay.lab.errors import LabError
from overlay.lab.figures import Figures, measure
from overlay.lab.lab import Lab
from overlay.model.drone import Drone
from overlay.setup import Setup, load_setup
from overlay.store.lock import sole_daemon
from overlay.store.store import Store

JOB = "arguments = {}\nrequest_cpus = {}\nrequest_memory = {}\nqueue {}\n"
# Seconds, cores, memory, count. The last fits no shape.
JOBS = ((10, 1, "1GB", 48), (20, 8, "8GB", 1), (10, 1, "500GB", 1))
LONGEST_S = 150


class Scene(Struct, frozen=True):
    elapsed_s: float
    jobs: Counter[str]  # waiting, running and done
    drones: list[tuple[Drone, int]]  # with the number of jobs on each


class Ending(Struct, frozen=True):
    figures: Figures
    spent: float
    misfit: list[queries.JobExplanation]


def run_demo(say: Callable[[str], object], show: Callable[[Scene], object]) -> Ending:
    with Lab(progress=say) as lab:
        config = lab.config(cycle="1s")
        config["drone"]["idle_exit"] = "5s"
        site = config["sites"]["hpc"]
        site["shapes"]["wide"] = {"cores": 8, "memory": "16GiB", "walltime": "1h", "price": 0.015}
        (path := lab.dir / "overlay.yaml").write_text(yaml.safe_dump(config))
        setup = load_setup(path)
        with sole_daemon(setup.state_file), Store(setup.state_file, write=True) as store:
            return asyncio.run(_play(lab, setup, Fleet(store), say, show))


async def _play(
    lab: Lab, setup: Setup, fleet: Fleet, say: Callable[[str], object], show: Callable[[Scene], object]
) -> Ending:
    daemon = asyncio.create_task(Daemon(setup, fleet).run())
    try:
        say("The pool has no machines. Overlay may start drones of 4 or 8 cores on Slurm, over SSH, up to 32 cores.")
        say("condor_submit: 48 one-core jobs, one 8-core job, and one that asks for 500 GB of memory.")
        cluster = await asyncio.to_thread(
            lab.submit, "executable = /bin/sleep\n" + "".join(JOB.format(*j) for j in JOBS)
        )
        began, total = time.monotonic(), sum(job[3] for job in JOBS)
        while True:
            queue = (await asyncio.to_thread(lab.run, "condor_q", "-af", "RemoteHost")).split()
            hosts = Counter(host.split("@")[1] for host in queue if "@" in host)
            jobs = Counter(waiting=len(queue) - hosts.total(), running=hosts.total(), done=total - len(queue))
            show(Scene(time.monotonic() - began, jobs, [(drone, hosts[drone.name]) for drone in fleet.live()]))
            if len(queue) == 1 and not fleet.live():
                break
            if daemon.done() or time.monotonic() - began > LONGEST_S:
                troubles = [text for site in (await queries.status(setup)).sites.values() for text in site.warnings]
                raise LabError(f"The demo did not finish. {'; '.join(troubles + fleet.notes.warnings)}")
            await asyncio.sleep(0.5)
        await fleet.flush()
        budget = (await queries.status(setup)).sites["hpc"].budget
        misfit = await queries.explain_jobs(setup, None, cluster, total - 1)
        return Ending(measure(lab.run, [cluster], "lab."), budget.spent if budget else 0, misfit)
    finally:
        daemon.cancel()
        await asyncio.wait([daemon])
