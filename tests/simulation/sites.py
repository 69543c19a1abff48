"""Stand-ins for a batch system and for clouds: what is true there, and the back ends through which it is seen."""

import itertools
import time
from typing import NamedTuple

from overlay.model.drone import Outcome
from overlay.model.lifecycle import Listed, Phase
from overlay.sites.backend import Full, Refused, Unsure
from overlay.sites.machines import MachineSite
from tests.simulation.clock import EPOCH
from tests.simulation.weather import Wire

# For how long an ended job is listed: Slurm's default, and EC2's hour. A pod stays until it is deleted.
LISTED_S = {"batch": 300, "vm": 3600, "pod": float("inf")}


class Stage(NamedTuple):
    since: float
    phase: Phase | None  # None while the site does not know it
    ran_from: float | None = None
    outcome: Outcome | None = None


class Lease:
    """A drone, as its site has it."""

    def __init__(self, name, shape, idle_exit_s):
        self.name, self.shape, self.idle_exit_s = name, shape, idle_exit_s
        self.cores = shape.held_cores
        self.id = self.node = None
        self.stages = [Stage(0, None)]
        self.due_at = 0.0  # of its start while it pends, and of its end while it leaves
        self.runs_s = []  # those that are over
        self.avoid = ()
        self.unbounded = False  # its site fails to end it
        self.is_stray = False

    @property
    def stage(self):
        return self.stages[-1]

    @property
    def is_live(self):
        return self.stage.phase not in (None, Phase.ENDED)


class Site:
    def __init__(self, name, config, weather, pool, referee):
        self.name, self.kind, self.referee = name, config.backend, referee
        self.wire = Wire(name, weather, config.timeout_s, Unsure)
        self.leases = []
        self._weather, self._clock, self._dice, self._pool = weather, weather.clock, weather.dice, pool
        self._ids = itertools.count(1)

    def submit(self, lease):
        if self._weather.strikes("refusal", 0.25, lease.name):
            return self._dice.choice((Refused, Full))("refused")
        lease.id = str(next(self._ids))
        lease.due_at = self._clock.now + self._dice.uniform(0, 20 if self.kind == "vm" else 100)
        self.leases.append(lease)
        self._enter(lease, Phase.PENDING)
        if self._weather.strikes("false refusal", 0.6 if lease.avoid else 0.15, lease.name):
            self.referee.misled(lease)
            return Refused("refused, and yet started")
        return lease.id

    def listing(self):
        """The state of each lease, and the moment that it is from."""
        at, weather = self._clock.now, self._weather
        if weather.strikes("stale listing", 0.3, self.name):
            at = max(0, at - self._dice.uniform(1, 60))
        partial = weather.strikes("partial listing", 0.4, self.name)
        found = []
        for lease in self.leases:
            stage = next(stage for stage in reversed(lease.stages) if stage.since <= at)
            purged = stage.phase is Phase.ENDED and at - stage.since > LISTED_S[self.kind]
            if stage.phase and not purged and not (partial and self._dice.random() < 0.5):
                found.append((lease, stage))
        return found, at

    def cancel(self, ids, only_pending):
        for lease in self.leases:
            if lease.id in ids and (lease.stage.phase is Phase.PENDING or not only_pending):
                self.referee.cancelled(lease, self._pool.jobs_on(lease.name))
                self._end(lease, Outcome.CANCELLED)
                if self.kind == "pod":
                    self._remove(lease)
        return ids if not only_pending else [each.id for each in self.leases if each.id in ids and not each.is_live]

    def tick(self):
        self.wire.tick()
        for lease in self.leases:
            phase, is_due = lease.stage.phase, self._clock.now >= lease.due_at
            if phase is Phase.PENDING and is_due:
                self._start(lease)
            elif phase is Phase.RUNNING:
                self._run(lease)
            elif phase is Phase.LEAVING and is_due:
                self._enter(lease, Phase.ENDED, lease.stage.ran_from, lease.stage.outcome)

    def _start(self, lease):
        lease.node = self._dice.choice([node for node in ("n1", "n2", "n3", "n4") if node not in lease.avoid] or ["n5"])
        if self.kind == "batch" and self._weather.strikes("extra cores", 0.4, lease.name):
            lease.cores = lease.shape.held_cores + 2
        self._enter(lease, Phase.RUNNING, self._clock.now)
        if not self._weather.strikes("failed boot", 0.4, lease.name):
            self._pool.boot(lease, lambda: self._end(lease, Outcome.DONE))
        elif self.kind == "batch" or self._dice.random() < 0.5:
            self._end(lease, Outcome.DONE if self.kind == "vm" else Outcome.FAILED)
        else:
            lease.unbounded = True

    def _run(self, lease):
        weather = self._weather
        if self._clock.now >= lease.stage.ran_from + lease.shape.walltime_s and not lease.unbounded:
            self._end(lease, Outcome.WALLTIME)
        elif self.kind == "batch" and weather.strikes("requeue", 0.04, lease.name):
            self._pool.lose(lease.name)
            lease.due_at, lease.unbounded = self._clock.now + self._dice.uniform(5, 150), False
            self._enter(lease, Phase.PENDING)
        elif weather.strikes("pre-emption", 0.03, lease.name):
            self._end(lease, Outcome.PREEMPTED)
            if self.kind == "pod":
                self._remove(lease)
        elif weather.strikes("hung drone", 0.01, lease.name):
            self._pool.lose(lease.name)
            # The daemon does not know the walltime of a batch job that it has adopted, and so leaves it to the site.
            lease.unbounded = not (lease.is_stray and self.kind == "batch")

    def _end(self, lease, outcome):
        if lease.stage.phase is Phase.PENDING:
            self._enter(lease, Phase.ENDED, None, outcome)
        elif lease.stage.phase is Phase.RUNNING:
            self._pool.lose(lease.name)
            lease.due_at = self._clock.now + self._dice.uniform(0, 20)
            self._enter(lease, Phase.LEAVING, lease.stage.ran_from, outcome)

    def _remove(self, lease):
        self._enter(lease, None)

    def _enter(self, lease, phase, ran_from=None, outcome=None):
        if lease.stage.phase in (Phase.RUNNING, Phase.LEAVING) and phase is not Phase.LEAVING:
            lease.runs_s.append(self._clock.now - lease.stage.ran_from)
        lease.stages.append(Stage(self._clock.now, phase, ran_from, outcome))
        self._weather.say(f"{lease.name} is {phase or 'gone'} at its site {outcome or ''}")


class _Client:
    """What the back ends share. The referee hears each launch and each listing as the daemon does."""

    def __init__(self, site):
        self._site = site

    async def launch(self, drone):
        idle_exit_s = int(drone.script.partition("\nidle_exit=")[2].partition("\n")[0])
        lease = Lease(drone.name, drone.design.shape, idle_exit_s)
        lease.avoid = drone.avoid
        self._site.referee.launching(lease)
        return await self._site.wire.call(f"launch {drone.name}", lambda: self._site.submit(lease))

    async def survey(self, known_ids):
        asked_at = time.monotonic()
        rows = await self._survey(known_ids)
        self._site.referee.listed(self._site.name, rows, asked_at)
        return rows

    async def close(self):
        pass

    async def _rows_now(self):
        found, at = await self._site.wire.call("listing", self._site.listing)
        return [(lease.name, self._row(lease, stage, at)) for lease, stage in found]

    async def _delete(self, remote_ids, *, only_pending):
        what = f"cancel {remote_ids}{' if pending' if only_pending else ''}"
        return await self._site.wire.call(what, lambda: self._site.cancel(remote_ids, only_pending))


class BatchSystem(_Client):
    """Lists as Slurm does: with its own count of the present run, and without a word of earlier ones."""

    async def cancel(self, remote_ids, *, only_pending):
        await self._delete(remote_ids, only_pending=only_pending)

    async def collect_logs(self, names):
        return await self._site.wire.call("logs", dict)

    async def _survey(self, known_ids):
        return dict(await self._rows_now())

    def _row(self, lease, stage, at):
        over = stage.phase is Phase.ENDED
        elapsed_s = 0 if stage.ran_from is None else int((stage.since if over else at) - stage.ran_from)
        return Listed(lease.id, stage.phase, elapsed_s, lease.cores, stage.outcome if over else None)


class Cloud(_Client, MachineSite):
    """The real code that the clouds' back ends share. As they do, it times a running machine by the daemon's clock."""

    def __init__(self, site, place):
        _Client.__init__(self, site)
        MachineSite.__init__(self, place)
        self.machine = site.kind

    _survey = MachineSite.survey

    async def _list(self, expected_ids):
        return await self._rows_now()

    async def _read_log(self, remote_id):
        return await self._site.wire.call("log", str)

    def _row(self, lease, stage, at):
        over = stage.phase is Phase.ENDED
        until = stage.since if over else time.time() - EPOCH
        elapsed_s = None if stage.ran_from is None else max(0.0, until - stage.ran_from)
        return Listed(lease.id, stage.phase, elapsed_s, outcome=stage.outcome, remains=over and self.machine == "pod")
