"""A stand-in for HTCondor: a schedd, a collector, and startds that keep the rules of drones/."""

from dataclasses import dataclass

from msgspec.structs import replace

from overlay.model.history import JobRun
from overlay.model.job import JobClass
from overlay.model.plan import Gap, Route
from overlay.model.resources import NOTHING, Resources
from overlay.pool.client import PoolError
from overlay.pool.messages import DroneSlot, PoolView
from overlay.predict.submission import describe
from tests.simulation.clock import EPOCH
from tests.simulation.weather import Wire

UPDATE_S, AD_LIFETIME_S, EXIT_MARGIN_S, ROUTE_S, LEASE_CYCLES = 60, 180, 30, 150, 4
SCHEDD = "schedd"


@dataclass(eq=False)
class Job:
    name: str
    batch: int
    submission: object
    time_s: float
    since: float
    least_s: int = 0
    route: Route | None = None
    route_until: float = 0.0
    run: JobRun | None = None
    allowed_s: float = 0.0  # as a filler
    fills: Gap | None = None

    @property
    def cores(self):
        return self.submission.cores

    @property
    def job_class(self):
        return f"{self.batch}-{self.least_s}"


class Startd:
    def __init__(self, lease, joins_at, leave):
        self.lease, self.joins_at, self.leave = lease, joins_at, leave
        self.ends_at = lease.stage.ran_from + lease.shape.walltime_s - EXIT_MARGIN_S
        self.busy_at = self.update_at = joins_at
        self.jobs = []
        self.worked = self.draining = self.routed_only = False
        self.gap = None

    @property
    def free(self):
        return self.lease.shape.size.cores - sum(job.cores for job in self.jobs)


class Pool:
    def __init__(self, config, weather, referee, has_history):
        self.wire = Wire("pool", weather, config.pool.timeout_s, PoolError)
        self.waiting, self.finished = [], 0
        self._weather, self._clock, self._referee, self._cycle_s = weather, weather.clock, referee, config.cycle_s
        self._startds, self._ads = {}, {}
        self._history, self._has_history, self._cut_short = [], has_history, []
        self._classes = {}  # as last observed
        self._orders, self._drains, self._pulse_at = {}, (), float("-inf")
        self._schedd_back_at, self._last_queue = 0.0, ((), {}, ())

    def submit(self, number, batch):
        submission = describe(owner=f"user{number % 2}", executable="ab"[number % 2] * (number + 1), cores=batch.cores)
        submission = replace(submission, declared_s=batch.declared_s, memory_mb=128)
        for n, time_s in enumerate(batch.times_s):
            self.waiting.append(Job(f"{SCHEDD}#{number}.{n}#0", number, submission, time_s, self._clock.now))

    def boot(self, lease, leave):
        self._startds[lease.name] = Startd(lease, self._clock.now + self._weather.dice.uniform(10, 60), leave)

    def lose(self, name):
        """Its ad stays."""
        if startd := self._startds.pop(name, None):
            for job in list(startd.jobs):
                self._stop(startd, job, finished=False)

    def jobs_on(self, name):
        return [job.name for job in self._startds[name].jobs] if name in self._startds else []

    def tick(self):
        now = self._clock.now
        self.wire.tick()
        if self._weather.strikes("collector restart", 0.03):
            self._ads, self._orders, self._drains = {}, {}, ()
        if self._weather.strikes("silent schedd", 0.02):
            self._schedd_back_at = self._weather.ends_at(300)
        self._ads = {name: ad for name, ad in self._ads.items() if EPOCH + now - ad.heard_at < AD_LIFETIME_S}
        for startd in list(self._startds.values()):
            if now >= startd.joins_at:
                self._serve(startd, now)

    def _serve(self, startd, now):
        name, steered = startd.lease.name, now - self._pulse_at < LEASE_CYCLES * self._cycle_s
        for job in list(startd.jobs):
            if (ran_s := EPOCH + now - job.run.started_at) >= job.time_s:
                self._stop(startd, job, finished=True)
            elif job.fills and job.fills == startd.gap and EPOCH + now >= job.fills.ends_at:
                self._referee.evicted(job.name, ran_s, job.allowed_s)
                job.least_s = int(2 * max(ran_s, job.allowed_s))
                self._stop(startd, job, finished=False)
        order = self._orders.get(name) if steered else None
        startd.draining |= name in self._drains
        startd.routed_only, startd.gap = (order.routed_only, order.gap) if order else (False, None)
        for job in list(self.waiting) if now >= self._schedd_back_at else ():
            if job.cores <= startd.free and self._admits(startd, job, now, steered):
                self._start(startd, job, now)
        if startd.jobs:
            startd.busy_at = now
        # It does not leave for want of work while a daemon that has gone quiet may be keeping jobs from it.
        may_leave = not steered or self._pulse_at > startd.busy_at
        is_idle = not startd.jobs and (
            startd.draining or (may_leave and now - startd.busy_at >= startd.lease.idle_exit_s)
        )
        if is_idle or now >= startd.ends_at:
            self._ads.pop(name, None)
            startd.leave()
        elif now >= startd.update_at:
            startd.update_at = now + UPDATE_S
            self._ads[name] = DroneSlot(
                kind=startd.lease.shape.key,
                size=startd.lease.shape.size,
                ends_at=EPOCH + startd.ends_at,
                heard_at=EPOCH + now,
                worked=startd.worked,
                facts={"Arch": "X86_64", "OpSys": "LINUX"},
                hosts={startd.lease.node: startd.lease.node},
            )

    def _admits(self, startd, job, now, steered):
        """START, as in overlay/config/start.py."""
        route, shape, left_s = job.route if now < job.route_until else None, startd.lease.shape, startd.ends_at - now
        gap = startd.gap if startd.gap and not startd.gap.is_for(job.cores) else None
        declared_s = job.submission.declared_s
        if route is None:
            return not (startd.routed_only or startd.draining or gap) and declared_s <= left_s
        is_here = shape.site in (route.sites or [shape.site])
        if steered and not (is_here and startd.lease.name in (route.drones or [startd.lease.name])):
            return False
        if route.guess_within_s.get(shape.key, left_s) < left_s < route.safe_s.get(shape.key, declared_s):
            return False
        if gap:
            return shape.key in route.fills and route.runtime_on(shape.key) <= min(left_s, gap.ends_at - EPOCH - now)
        return not startd.draining and route.runtime_on(shape.key) <= left_s

    def _start(self, startd, job, now):
        lease = startd.lease
        job.fills = startd.gap if startd.gap and not startd.gap.is_for(job.cores) else None
        if job.fills:
            job.allowed_s = job.route.runtime_on(lease.shape.key)
            self._weather.met["filler"] += 1
        job.route, job.route_until = None, 0.0
        job.run = JobRun(
            job=job.name, submission=job.submission, shape=lease.shape.key, drone=lease.name, started_at=EPOCH + now
        )
        self.waiting.remove(job)
        startd.jobs.append(job)
        startd.worked = True
        self._weather.say(f"{job.name} starts on {lease.name}")

    def _stop(self, startd, job, *, finished):
        now = self._clock.now
        startd.jobs.remove(job)
        startd.busy_at = now
        run = replace(job.run, ended_at=EPOCH + now, finished=finished, exit_code=0 if finished else None)
        if finished:
            self._history += [run] if self._has_history else []
            self.finished += 1
        else:
            self._cut_short.append(run)
            job.since = now
            self.waiting.append(job)
        self._weather.say(f"{job.name} {'is done' if finished else 'is cut short'}")

    def observe(self, interest):
        """As the real reader does, it repeats what a silent schedd last said."""
        silent = {SCHEDD: "no answer"} if self._clock.now < self._schedd_back_at else {}
        cut_short = ()
        if not silent:
            self._classes = {}
            for job in self.waiting:
                self._classes.setdefault(job.job_class, []).append(job)
            self._last_queue = (
                tuple(_job_class(key, jobs, interest.offers) for key, jobs in self._classes.items()),
                {key: jobs[0].submission for key, jobs in self._classes.items()},
                tuple(job.run for startd in self._startds.values() for job in startd.jobs),
            )
            cut_short, self._cut_short = tuple(self._cut_short), []
        jobs, submissions, running = self._last_queue
        used = {}
        for run in running:
            used[run.drone] = used.get(run.drone, NOTHING).plus(Resources(run.submission.cores, 128))
        kinds = {ad.kind for ad in self._ads.values()}
        return PoolView(
            jobs=tuple(
                replace(job, stale=bool(silent), kinds=tuple(key for key in job.shapes if key in kinds)) for job in jobs
            ),
            submissions=submissions,
            running=running,
            cut_short=cut_short,
            slots=dict(self._ads),
            used=used,
            silent_schedds=silent,
            stale="no schedd answers" if silent else None,
        )

    def steer(self, request):
        now = self._pulse_at = self._clock.now
        self._orders, self._drains = {order.drone: order for order in request.orders}, request.drains
        routes = {route.job_class: route for route in request.routes}
        for key, jobs in self._classes.items() if now >= self._schedd_back_at else ():
            for job in (job for job in jobs if job in self.waiting and job.job_class == key):
                job.route, job.route_until = routes.get(key), now + ROUTE_S
        for name in request.dead:
            self._ads.pop(name, None)
        return []

    def history(self, cursor):
        return self._history[int(cursor or 0) :], str(len(self._history) or "")


def _job_class(key, jobs, offers):
    job, need = jobs[0], Resources(jobs[0].cores, 128)
    return JobClass(
        id=key,
        count=len(jobs),
        need=need,
        runtime_s=job.submission.declared_s,
        basis="declared",
        waiting_since=EPOCH + min(job.since for job in jobs),
        owner=job.submission.owner,
        shapes=tuple(key for key, offer in offers.items() if offer.shape.size.holds(need)),
        least_s=job.least_s,
    )


class Client:
    """In place of `overlay.pool.client.Pool`."""

    def __init__(self, pool, config):
        self._pool, self.config = pool, config

    async def observe(self, interest, storage_token_file="", *, once=False):
        return await self._pool.wire.call("observe", lambda: self._pool.observe(interest))

    async def steer(self, request):
        return await self._pool.wire.call("steer", lambda: self._pool.steer(request))

    async def schedds(self):
        return await self._pool.wire.call("schedds", lambda: [SCHEDD])

    async def history(self, request, on_reads):
        return await self._pool.wire.call("history", lambda: self._pool.history(request.cursor))

    async def close(self):
        pass
