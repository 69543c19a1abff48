"""Whether a busy API delays planning: the real daemon on the lab, with a long queue and a full state.

Quiet and busy spells alternate, so that whatever else the machine does falls on both.
"""

import asyncio
import multiprocessing
import os
import random
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import aiohttp
import click
import msgspec
import numpy as np
import yaml

from overlay.daemon import loop
from overlay.daemon.live import Cycle, Live
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from overlay.model.drone import Drone, Outcome, State
from overlay.model.history import JobRun, Submission
from overlay.setup import Setup, load_setup
from overlay.store.runs import Runs
from overlay.store.store import Store
from overlay.web import remote
from overlay.web.server import serving

CYCLE_S, SPELL_CYCLES = 3, 4
CLIENTS_PER_ROUTE = 2
ROUTES = (
    *("/", "/metrics", "/api/v1/snapshot", "/api/v1/plan", "/api/v1/sites", "/api/v1/drones?limit=1000"),
    *("/api/v1/jobs?limit=1000", "/api/v1/jobs?limit=1000&state=ended", "/api/v1/jobs/99999.0"),
    *("/api/v1/overview", "/api/v1/history", "/api/v1/carbon"),
    *("/api/v1/timelines?limit=100&show=ended", "/api/v1/timelines?search=nowhere"),
)


class Beat(msgspec.Struct):
    ended_at: float
    took_s: float
    planning_s: float
    cpu_s: float
    jobs: int
    classes: int


def run_daemon(config: Path, beats: Path) -> None:
    """What `overlay run` does, with a line for each cycle."""

    def note(cycle: Cycle) -> None:
        jobs = cycle.snapshot.jobs
        times = time.monotonic(), cycle.took_s, cycle.planning_s, time.process_time()
        with beats.open("ab") as file:
            file.write(msgspec.json.encode(Beat(*times, sum(job.count for job in jobs), len(jobs))) + b"\n")

    async def serve() -> None:
        async with serving(live := Live(load_setup(config))):
            live.on_cycle.append(note)
            await loop.serve(live, None)

    # Like a service. Linux shares the processors out by session, and the clients must not use up the daemon's share.
    os.setsid()
    asyncio.run(serve())


def read_beats(file: Path) -> list[Beat]:
    return [msgspec.json.decode(line, type=Beat) for line in file.read_bytes().split(b"\n")[:-1]]


def fill_state(setup: Setup, count: int) -> None:
    """Drones that have ended in the last day, each with four runs."""
    shape, chance, drones, runs = setup.designs["hpc/node"].shape, random.Random(1), [], []
    for number in range(count):
        at, name = time.time() - chance.uniform(4000, 80_000), f"lab.hpc.node.{number:010x}"
        times = {"requested_at": at, "started_at": at, "ended_at": at + 3600}
        kind = {"site": "hpc", "shape": "node", "size": shape.size, "held_cores": 4, "walltime_s": 3600}
        drones.append((Drone(name=name, state=State.ENDED, outcome=Outcome.DONE, **times, **kind), ""))
        for proc in range(4):
            owner, end = f"user{number % 20}", at + chance.uniform(600, 3000)
            place = {"job": f"old#{number}.{proc}#1", "shape": shape.key, "drone": name, "account": owner}
            runs.append(JobRun(submission=Submission(owner=owner), started_at=at, ended_at=end, exit_code=0, **place))
    with Store(setup.state, write=True) as store:
        store.save(drones, [], {})
        Runs(store).add(runs)


async def crowd(url: str, token: str, seconds: float, answers: Counter[str]) -> None:
    """Each client asks again as soon as it has its answer."""

    async def client(method: str, path: str, body: bytes | None = None, token: str = token) -> None:
        while True:
            async with session.request(method, path, data=body, headers={"Authorization": f"Bearer {token}"}) as reply:
                await reply.read()
            answers[f"{method} {path}: {reply.status}"] += 1

    async with aiohttp.ClientSession(url) as session:
        snapshot = await (await session.get("/api/v1/snapshot", headers={"Authorization": f"Bearer {token}"})).read()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), asyncio.TaskGroup() as clients:
                clients.create_task(client("POST", "/api/v1/plan", snapshot))
                for _ in range(CLIENTS_PER_ROUTE):
                    clients.create_task(client("GET", "/api/v1/me", token="wrong"))
                    for path in ROUTES:
                        clients.create_task(client("GET", path))


def report(beats: Sequence[Beat], spells: Sequence[tuple[str, float, float]]) -> None:
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for before, beat in pairwise(beats):
        began_at, due_at = beat.ended_at - beat.took_s, max(before.ended_at, before.ended_at - before.took_s + CYCLE_S)
        for kind in (kind for kind, start, end in spells if start <= began_at < end):
            figures["cycle, ms"][kind].append(1000 * beat.took_s)
            figures["its policy, ms"][kind].append(1000 * beat.planning_s)
            figures["late start, ms"][kind].append(1000 * max(0, began_at - due_at))
            figures["daemon's CPU, %"][kind].append(
                100 * (beat.cpu_s - before.cpu_s) / (beat.ended_at - before.ended_at)
            )
    print(f"{beats[-1].jobs} waiting jobs in {beats[-1].classes} classes; load average {os.getloadavg()[1]:.1f}")
    print(f"{'':24}{'cycles':>8}{'median':>8}{'90%':>8}{'most':>8}")
    for name, kinds in figures.items():
        for kind, values in kinds.items():
            print(f"{name:18}{kind:6}{len(values):8}", *(f"{q:7.0f}" for q in np.percentile(values, (50, 90, 100))))


@click.command(help=__doc__)
@click.option("--jobs", default=10_000, show_default=True)
@click.option("--classes", default=200, show_default=True)
@click.option("--drones", default=5000, show_default=True, help="That have ended, in the state.")
@click.option("--rounds", default=5, show_default=True)
def main(jobs: int, classes: int, drones: int, rounds: int) -> None:
    with Lab() as lab:
        with socket.create_server(("127.0.0.1", 0)) as free:
            listen = f"127.0.0.1:{free.getsockname()[1]}"
        # One token stands for many callers, so its own rate must not be what protects the daemon.
        config = lab.config(cycle=f"{CYCLE_S}s", web={"listen": listen, "rate": 100_000})
        config["sites"]["hpc"]["shapes"]["node"]["options"]["partition"] = "closed"  # so the queue stays as it is
        (path := lab.dir / "overlay.yaml").write_text(yaml.safe_dump(config))
        fill_state(setup := load_setup(path), drones)
        kinds = (f"request_memory = {1000 + n}\nqueue {jobs // classes}" for n in range(classes))
        lab.submit("\n".join(("executable = /bin/true", "transfer_executable = false", *kinds)))

        (file := lab.dir / "beats").touch()
        daemon = multiprocessing.get_context("spawn").Process(target=run_daemon, args=(path, file))
        daemon.start()
        try:
            wait_for(lambda: len(read_beats(file)) > 10, "routes to be written and models trained", 900)
            token = remote.ask(setup, "POST", "tokens", query={"admin": "true"})["token"]
            spells, answers = [], Counter[str]()
            for kind in ("quiet", "busy") * rounds:
                # A second at each end is left out: the other kind of spell reaches into it.
                spells.append((kind, time.monotonic() + 1, time.monotonic() + 1 + (spell_s := SPELL_CYCLES * CYCLE_S)))
                spell = crowd(f"http://{listen}", token, spell_s + 2, answers) if kind == "busy" else None
                asyncio.run(spell or asyncio.sleep(spell_s + 2))
        finally:
            daemon.terminate()
            daemon.join()
        report(read_beats(file), spells)
    print(f"{answers.total() / rounds / (spell_s + 2):.0f} answers a second while busy")
    print(*(f"{count:7} {what}" for what, count in sorted(answers.items())), sep="\n")


if __name__ == "__main__":
    main()
