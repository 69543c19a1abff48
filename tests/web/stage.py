"""The real web, state, signals, policy and predictor around a made-up federation, larger than a lab can hold."""

import asyncio
import math
import random
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from itertools import count

import aiohttp
from msgspec.structs import replace

from overlay.daemon.fleet import Fleet, KnownSite
from overlay.daemon.learner import Learner
from overlay.daemon.live import Active, Cycle, Live
from overlay.daemon.observer import Observer
from overlay.model.drone import Drone, Outcome, State
from overlay.model.history import JobRun, Submission
from overlay.model.job import JobClass
from overlay.model.resources import NOTHING, Resources
from overlay.policy.decide import decide
from overlay.pool.messages import Members, PoolView
from overlay.store.store import Store
from overlay.web import remote
from overlay.web.server import serving
from tests.config.files import loaded
from tests.web.rig import reserved_port

HEAD = """\
name: physics
state: sqlite:///state.db
cycle: 1h
pool: {collector: "127.0.0.1:9", token_file: overlay.token}
drone: {token_file: drone.token}
"""
PLAIN = """\
sites:
  campus: {backend: slurm, shapes: {node: {cores: 8, memory: 32GiB, walltime: 4h}}}
"""
FEDERATION = """\
sites:
  campus:
    backend: slurm
    limits: {cores: 256}
    carbon: {file: carbon.csv, column: campus}
    budget: {core_hours: 60000, per: month}
    shapes: {node: {cores: 8, memory: 32GiB, walltime: 4h, watts: {idle: 3, busy: 10}}}
  national:
    backend: slurm
    limits: {cores: 1024}
    carbon: {file: carbon.csv, column: national}
    power: 20kW
    budget: {amount: 4000, per: month}
    shapes: {node: {cores: 32, memory: 128GiB, walltime: 4h, price: 0.012, watts: {idle: 3, busy: 9}}}
  nordic:
    backend: pbs
    limits: {cores: 512}
    carbon: {file: carbon.csv, column: nordic}
    electricity: 0.11
    budget: {amount: 9000, per: quarter}
    shapes: {node: {cores: 16, memory: 64GiB, walltime: 4h, price: 0.02, watts: {idle: 2, busy: 8}}}
"""
# The owner, cores and usual time of each kind of job.
KINDS = ("ada", 1, 2400), ("ada", 4, 5000), ("boris", 2, 900), ("chen", 8, 3300), ("dara", 4, 400)


def many_sites(count):
    site = """\
  {name}:
    backend: slurm
    carbon: {{file: carbon.csv, column: {grid}}}
    budget: {{amount: {amount}, per: month}}
    shapes: {{node: {{cores: 8, memory: 32GiB, walltime: 4h, price: 0.01}}}}
"""
    grids = "campus", "national", "nordic"
    return "sites:\n" + "".join(
        site.format(name=f"site-{n:02}", grid=grids[n % 3], amount=100_000 // (n + 1)) for n in range(count)
    )


class Stage:
    def __init__(self, folder, sites=FEDERATION):
        self.now, self.random, self._serial = time.time(), random.Random(1), count(1)
        self._write_carbon(folder / "carbon.csv")
        self._holder, port = reserved_port()
        self.url = f"http://127.0.0.1:{port}"
        self.setup = loaded(folder, f"{HEAD}web: {{listen: '127.0.0.1:{port}', rate: 1000}}\n{sites}")
        self.live, self.warnings = Live(self.setup), {}
        self.waiting, self.running, self.ended = [], [], []
        self._stack, self._serving = AsyncExitStack(), AsyncExitStack()

    async def __aenter__(self):
        self._stack.enter_context(self._holder)
        self.fleet = Fleet(self._stack.enter_context(Store(self.setup.state, write=True)))
        self.fleet.notes.sites = {name: KnownSite(site, self.now) for name, site in self.setup.config.sites.items()}
        self.observer = Observer(self.fleet)
        self.learner = Learner(self.setup, self.fleet, lambda *_: None)
        self.learner._loaded.set()  # `turn` does what its tasks would
        self.http = await self._stack.enter_async_context(aiohttp.ClientSession(self.url))
        await self._stack.enter_async_context(self._serving)
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def start(self):
        self.live = Live(self.setup)
        self.application = await self._serving.enter_async_context(serving(self.live))
        self.live.active = Active(self.fleet, self.warnings, self.observer, lambda: None, self.learner)
        await self.live.prepare(self.setup)

    async def stop(self):
        await self._serving.aclose()

    async def ask(self, method, *path, **query):
        """Over the Unix socket."""
        return await asyncio.to_thread(remote.ask, self.setup, method, *path, query=query)

    async def link(self, owner=None):
        return (await self.ask("POST", "tokens", **({"owner": owner} if owner else {"admin": "true"})))["link"]

    async def turn(self, stale=None):
        if self.ended:
            await self.learner._keep(self.ended)
            await self.learner._load(await self.learner._source())
            self.ended = []
        used = {}
        for run in self.running:
            used[run.drone] = used.get(run.drone, NOTHING).plus(Resources(run.submission.cores))
        view = self.observer.view = PoolView(
            jobs=tuple(job for job, _ in self.waiting),
            submissions={job.id: submission for job, submission in self.waiting},
            members={job.id: Members("ap", (int(job.id), 0, job.count - 1)) for job, _ in self.waiting},
            running=tuple(self.running),
            used=used,
            stale=stale,
        )
        await self.observer.signals.refresh(self.setup)
        forecast = await self.learner.forecast(view)
        snapshot = await self.observer.snapshot(self.setup, forecast)
        await self.fleet.flush()
        seen = {"setup": self.setup, "view": view, "sorted": self.observer.sorted, "forecast": forecast}
        self.live.publish(Cycle(**seen, snapshot=snapshot, plan=decide(snapshot), took_s=0.2, planning_s=0.01))

    def submit(self, kind, jobs, waited_s=60, fits=True):
        owner, cores, _ = kind
        job = JobClass(
            id=str(next(self._serial)),
            count=jobs,
            need=Resources(cores, 2048 * cores),
            runtime_s=7200,
            waiting_since=self.now - waited_s,
            owner=owner,
            shapes=tuple(self.setup.designs) if fits else (),
        )
        self.waiting.append((job, _submission(kind)))
        return f"{job.id}.0"

    def launch(self, site, age_s, *, lived_s=None, jobs=True, **fields):
        """One that has waited for five minutes, booted for one, and then been given jobs at random."""
        design, asked_at = self.setup.designs[f"{site}/node"], self.now - age_s
        shape, serial = design.shape, next(self._serial)
        drone = Drone(
            name=f"physics.{site}.node.{serial * 2654435761 % 16**10:010x}",
            site=site,
            shape="node",
            size=shape.size,
            held_cores=shape.held_cores,
            price=shape.price,
            walltime_s=shape.walltime_s,
            requested_at=asked_at,
            reason="the cheapest place for waiting jobs",
            remote_id=str(serial),
            state=State.PENDING,
        )
        if age_s > 360:
            drone = replace(drone, state=State.SERVING, started_at=asked_at + 300, joined_at=asked_at + 360)
        if lived_s:
            drone = replace(drone, state=State.ENDED, ended_at=asked_at + lived_s, outcome=Outcome.DONE)
        self.fleet.add(drone := replace(drone, **fields), asked_at)
        if lived_s:
            self.fleet.keep_log(drone.name, f"drone: started\n{drone.detail}", self.now)
        if jobs and drone.joined_at:
            self._fill(drone)
        return drone

    def run(self, drone, kind, started_at, took_s, **fields):
        run = JobRun(
            job=f"ap#{next(self._serial)}.0#1",
            submission=_submission(kind),
            shape=drone.shape_key,
            drone=drone.name,
            started_at=started_at,
            account=kind[0],
        )
        if started_at + took_s > self.now:
            self.running.append(run)
        else:
            end = {"ended_at": started_at + took_s, "queued_at": started_at - 400, "bytes_in": 10**8, "exit_code": 0}
            self.ended.append(replace(run, **end | fields))

    def _fill(self, drone):
        free, until = drone.held_cores, drone.ended_at or math.inf
        while free:
            kind = self.random.choice([kind for kind in KINDS if kind[1] <= free])
            free, at = free - kind[1], drone.joined_at
            while (at := at + self.random.expovariate(1 / 150)) < self.now:
                if at + (took_s := kind[2] * self.random.lognormvariate(0, 0.25)) > until:
                    break
                self.run(drone, kind, at, took_s, exit_code=int(self.random.random() < 0.03))
                at += took_s

    def _write_carbon(self, path):
        rows = ["utc,campus,national,nordic"]
        for hour in range(int(self.now // 3600) - 2, int(self.now // 3600) + 60):
            day, weather = math.sin(hour * math.tau / 24), math.sin(hour / 9)
            grams = (
                330 + 90 * day + 40 * weather,
                170 + 45 * math.sin((hour + 3) * math.tau / 24) - 40 * weather,
                45 + 9 * day,
            )
            rows.append(",".join([datetime.fromtimestamp(hour * 3600, UTC).isoformat(), *(f"{g:.0f}" for g in grams)]))
        path.write_text("\n".join(rows))


def _submission(kind):
    return Submission(owner=kind[0], executable=str(kind), cores=kind[1], memory_mb=2048 * kind[1])
