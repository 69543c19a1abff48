"""One run: the real daemon, life after life, among the stand-ins."""

import hashlib
import logging
import random
import sqlite3
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from overlay.daemon.fleet import Fleet
from overlay.daemon.loop import Daemon
from overlay.model.drone import drone_name
from overlay.model.sickness import SickNode
from overlay.setup import load_setup
from overlay.store.store import Store
from tests.simulation.clock import Clock, Process
from tests.simulation.pool import Client, Pool
from tests.simulation.referee import Referee, Violation
from tests.simulation.scenario import STORM_S, draw
from tests.simulation.sites import BatchSystem, Cloud, Lease, Site
from tests.simulation.weather import Weather

TICK_S = 10
# After the last fault, by when all must be over.
CALM_S = 3 * 3600
MOST_STEPS = 300_000
CLOCK_STEPS_S = (45, 600, 7200, 3 * 86400)


class Result(NamedTuple):
    seed: int
    violation: Violation | None
    digest: str  # of all that happened, and when
    took_s: float  # of virtual time
    counts: Counter


class Disk:
    """The real store, on SQLite in memory. It keeps nothing outside the database, so all lives share it."""

    def __init__(self):
        self.store, self._empty = Store(Path(":memory:"), write=True), sqlite3.connect(":memory:")
        with self.store.transaction() as connection:
            self._database = connection.connection.driver_connection
        self._database.backup(self._empty)

    def wipe(self):
        self.set_full(False)
        self._empty.backup(self._database)

    def set_full(self, is_full):
        """SQLite itself then fails each write."""
        self._database.execute(f"PRAGMA query_only = {int(is_full)}")


disk = cache(Disk)


class World(logging.Handler):
    def __init__(self, seed, scenario, setup, echo):
        super().__init__()
        self.clock, self._seed, self._scenario, self._setup, self._echo = Clock(), seed, scenario, setup, echo
        self._digest, self._names = hashlib.sha256(), random.Random(f"names {seed}")
        self._weather = Weather(seed, scenario.faults, self.clock, self._say)
        self._referee = Referee(scenario.config, self.clock, disk().store, self._say)
        self._pool = Pool(setup.config, self._weather, self._referee, scenario.has_history)
        self._sites = {
            name: Site(name, config, self._weather, self._pool, self._referee)
            for name, config in setup.config.sites.items()
        }
        self._processes, self._daemon, self._fleet, self._running = [], None, None, None
        self._full_until = self._set_back_s = 0.0
        self._is_over = False

    def run(self):
        disk().wipe()
        for number, batch in enumerate(self._scenario.batches):
            self.clock.at(batch.at, partial(self._pool.submit, number, batch))
        self._leave_strays()
        self.clock.at(0, self._start)
        self.clock.at(0, self._tick)
        with self._stand_ins():
            for _ in range(MOST_STEPS):
                self.clock.step()
                if self._is_over or self._referee.violation:
                    break
            else:
                self._referee.fail("stuck", "the daemon spins")
            counts = self._weather.met + self._referee.checked
            result = Result(self._seed, self._referee.violation, self._digest.hexdigest()[:12], self.clock.now, counts)
            self._is_over = True
            self._processes[-1].kill()
            while any(process.tasks for process in self._processes):
                self.clock.step()
        return result

    def emit(self, record):
        """The daemon logs a traceback only for what it has not foreseen."""
        if not self._processes[-1].dead:
            if self._echo:
                self._echo(f"{self.clock.now:9.2f} daemon: {self.format(record)}")
            if record.exc_info:
                self._referee.fail("exception", f"{record.getMessage()}: {record.exc_info[1]!r}")

    def _say(self, text):
        self._digest.update(f"{self.clock.now!r} {text}".encode())
        if self._echo and not self._is_over:
            self._echo(f"{self.clock.now:9.2f} {text}")

    @contextmanager
    def _stand_ins(self):
        logger = logging.getLogger("overlay")
        replaced = {
            "time.time": self.clock.wall,
            "time.monotonic": self.clock.monotonic,
            "secrets.token_hex": lambda size: self._names.randbytes(size).hex(),
            "gc.freeze": lambda: None,  # or no run would ever be freed
            "overlay.daemon.bookkeeper.RATES_EVERY_S": 600,  # else a fifth of a run's time goes to constant rates
            "overlay.daemon.loop.Pool": partial(Client, self._pool),
            "overlay.daemon.learner.Pool": partial(Client, self._pool),
            "overlay.daemon.loop.load_setup": lambda _: self._setup,
            "overlay.daemon.runner.open_backend": self._backend,
        }
        with ExitStack() as stack:
            for target, stand_in in replaced.items():
                stack.enter_context(patch(target, stand_in))
            stack.enter_context(patch.multiple(logger, handlers=[self], propagate=False))
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO if self._echo else logging.WARNING)
            yield

    def _backend(self, place):
        site = self._sites[place.site]
        backend = BatchSystem(site) if site.kind == "batch" else Cloud(site, place)
        launch = backend.launch

        async def launch_and_perhaps_die(drone):
            self._perhaps_crash(0.15, most_steps=12)
            return await launch(drone)

        backend.launch = launch_and_perhaps_die
        return backend

    def _leave_strays(self):
        """Drones of a daemon whose state has been lost."""
        for name, site in self._sites.items():
            if self._weather.strikes("stray", 1, name):
                shape = self._setup.designs[f"{name}/a"].shape
                lease = Lease(drone_name("sim", name, "a", self._names.randbytes(5).hex()), shape, shape.idle_exit_s)
                lease.is_stray = True
                self._referee.misled(lease)
                site.submit(lease)

    def _start(self):
        if self._is_over:
            return
        self._say("the daemon starts")
        process = Process(self.clock, self._weather.thread_delay, self._died, partial(self._referee.fail, "exception"))
        self._processes.append(process)
        self._referee.restarted()
        self._fleet = fleet = Fleet(disk().store)
        self._daemon = Daemon(self._setup, fleet)
        self._daemon.live.on_cycle.append(lambda _: self._cycled(fleet))
        self._running = process.create_task(self._daemon.run())
        self._running.add_done_callback(partial(self._exited, process))

    def _cycled(self, fleet):
        self._referee.checked["cycle"] += 1
        self._referee.planned(fleet)

    def _exited(self, process, task):
        error = None if task.cancelled() else task.exception()
        # A daemon that is stopped on a full disk says so, and exits.
        if error and not process.dead and not task.cancelling():
            self._referee.fail("exception", f"the daemon ends with {error!r}")
        process.kill()

    def _died(self):
        self._say("the daemon is dead")
        self.clock.at(self._weather.ends_at(self._weather.dice.choice((10, 60, 500))), self._start)

    def _perhaps_crash(self, chance, most_steps):
        process = self._processes[-1]
        if not process.dead and process.steps_left is None and self._weather.strikes("crash", chance):
            process.steps_left = self._weather.dice.randint(1, most_steps)

    def _tick(self):
        if self._is_over:
            return
        self.clock.after(TICK_S, self._tick)
        for site in self._sites.values():
            site.tick()
        self._pool.tick()
        self._trouble_the_host()
        if self.clock.now >= STORM_S and not self._processes[-1].dead:
            self._look_for_the_end()

    def _trouble_the_host(self):
        weather, process, now = self._weather, self._processes[-1], self.clock.now
        if weather.strikes("full disk", 0.03):
            self._full_until = weather.ends_at(300)
        disk().set_full(now < self._full_until)
        error_s = self.clock.error_s if now < STORM_S else 0
        if weather.strikes("clock step", 0.05):
            error_s = weather.dice.choice((-1, 0, 1)) * weather.dice.choice(CLOCK_STEPS_S)
        if error_s != self.clock.error_s:
            self._say(f"the daemon's clock is off by {error_s} s")
            self._set_back_s += max(0, self.clock.error_s - error_s)
            self.clock.error_s = error_s
        self._perhaps_crash(0.04, most_steps=150)
        if process.dead:
            return
        if weather.strikes("freeze", 0.02):
            process.frozen_until = weather.ends_at(500)
        if weather.strikes("stop", 0.02) and not self._running.cancelling():
            process.call_soon(self._running.cancel)
        if weather.strikes("reload", 0.03):
            process.call_soon(self._daemon.ask_to_reload)
        if weather.strikes("sick node", 0.05):
            at, site = self.clock.wall(), weather.dice.choice(list(self._sites))
            sick = SickNode(site=site, node="n1", symptom="is slow", cause="so it is said", since=at, until=at + 600)
            self._fleet.notes.sick_nodes[sick.key] = sick

    def _look_for_the_end(self):
        left = sum(len(batch.times_s) for batch in self._scenario.batches) - self._pool.finished
        live = [lease.name for site in self._sites.values() for lease in site.leases if lease.is_live]
        if not (left or live or self._fleet.drones or disk().store.open_drones()):
            self._referee.settled(self._set_back_s)
            self._is_over = True
        elif self.clock.now > STORM_S + CALM_S:
            self._referee.fail("stuck", f"left are {left} jobs, the drones {live}, the records {[*self._fleet.drones]}")


def simulate(seed, echo=None, scenario=None):
    """`echo` is given each line of the run's story."""
    scenario = scenario or draw(seed)
    with tempfile.TemporaryDirectory() as folder:
        setup = load_setup(scenario.save(Path(folder, "overlay.yaml")), credentials=False)
        return World(seed, scenario, setup, echo).run()
