"""The daemon: observe, plan, act."""

import asyncio
import logging
import secrets
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from overlay.config.drone import DroneConfig
from overlay.config.reader import ConfigError
from overlay.config.schema import SiteConfig
from overlay.daemon import data, systemd
from overlay.daemon.apart import Apart
from overlay.daemon.bookkeeper import Bookkeeper
from overlay.daemon.deferred import deferred
from overlay.daemon.expiry import expiry_warning
from overlay.daemon.fleet import Fleet, KnownSite
from overlay.daemon.garbage import collect_garbage_sparingly
from overlay.daemon.leadership import lead, reload_later
from overlay.daemon.learner import Learner
from overlay.daemon.live import Active, Cycle, Live
from overlay.daemon.notices import Notices
from overlay.daemon.nurse import Nurse
from overlay.daemon.observer import Observer
from overlay.daemon.recorder import record
from overlay.daemon.runner import SiteRunner
from overlay.daemon.signals import Signals
from overlay.daemon.stopping import exit_at_the_latest
from overlay.daemon.verbs import keep_holds
from overlay.model.drone import State, drone_name
from overlay.model.lifecycle import Retire
from overlay.model.plan import Plan
from overlay.model.site import shape_key
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted
from overlay.policy.decide import decide, may_be_slow
from overlay.policy.guard import enforce
from overlay.pool.client import Pool, PoolError
from overlay.pool.messages import Steer
from overlay.setup import Setup, load_setup
from overlay.signals.cache import Cache
from overlay.signals.polling import Pollers
from overlay.sites.ssh_account import forgive
from overlay.store.store import Store, StoreError

log = logging.getLogger(__name__)

# How long a plan waits for every site's first survey, and for any site's.
FIRST_SURVEYS_S, FIRST_SITE_S = 10, 60


async def serve(live: Live, record_to: Path | None) -> None:
    """Until SIGTERM or SIGINT. The drones run on."""

    async def work(store: Store) -> None:
        daemon = Daemon(live.setup, Fleet(store), record_to)
        daemon.live = live
        loop.add_signal_handler(signal.SIGHUP, daemon.ask_to_reload)
        try:
            await daemon.run()
        finally:
            loop.add_signal_handler(signal.SIGHUP, reload_later)

    def stop() -> None:
        systemd.notify("STOPPING=1")
        if not running.cancelling():
            exit_at_the_latest()
            running.cancel()

    loop, running = asyncio.get_running_loop(), asyncio.create_task(lead(live, work))
    loop.add_signal_handler(signal.SIGHUP, reload_later)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        await running


class Daemon:
    def __init__(
        self, setup: Setup, fleet: Fleet, record_to: Path | None = None, planner: Callable[[Snapshot], Plan] = decide
    ) -> None:
        if fleet.live() and fleet.notes.instance != setup.config.name:
            cause = f'the state holds live drones of "{fleet.notes.instance}"'
            raise ConfigError(
                setup.source.locate(("name",), f"{cause}. Keep that name until they end, or use another state")
            )
        self._setup = setup
        self._fleet = fleet
        self._record_to = record_to
        self._planner, self._apart = planner, Apart()
        self._pool = Pool(setup.config.pool)
        self._observer = Observer(fleet, signals=Signals(Pollers(Cache(setup.state_file))))
        self._learner = Learner(setup, fleet, self._warn)
        self._nurse = Nurse(fleet, self._warn)
        self._learner.on_runs.append(self._nurse.ended)
        self._runners: dict[str, tuple[SiteRunner, asyncio.Task[None]]] = {}
        self._notices = Notices(fleet.store)
        self._tasks = asyncio.TaskGroup()
        self._wake = asyncio.Event()
        self._reload_wanted = False
        self._warnings: dict[str, str] = {}
        self._cycle_began_at = self._surveys_began_at = fleet.pool_seen_at = time.monotonic()
        self.live = Live(setup)  # `serve` gives it the one that the web reads

    def ask_to_reload(self) -> None:
        self._reload_wanted = True
        self._wake.set()

    async def run(self) -> None:
        try:
            async with self._tasks:
                self._configure(self._setup)
                self.live.active = Active(self._fleet, self._warnings, self._observer, self._wake.set, self._learner)
                try:
                    await self.live.prepare(self._setup)
                except ConfigError as error:  # a standby has read a new `web`, which must not stop its takeover
                    self._warn("reload", f"the web listens as before:\n{error}")
                collect_garbage_sparingly()
                log.info("%s is watching %s", self._setup.config.name, self._setup.config.pool.collector)
                systemd.notify("READY=1")
                self._tasks.create_task(self._learner.run())
                self._tasks.create_task(Bookkeeper(self.live, self._fleet, self._warn).run())
                if interval_s := systemd.watchdog_interval_s():
                    self._tasks.create_task(self._feed_watchdog(interval_s))
                while True:
                    await self._turn()
        finally:
            self.live.active = self.live.cycle = None
            self.live.at_ease.set()
            await self._apart.close()
            await self._observer.signals.close()
            await self._pool.close()
            await self._fleet.flush()
            log.info("stopped, leaving %s", counted(len(self._fleet.live()), "drone"))

    async def _turn(self) -> None:
        self._cycle_began_at = time.monotonic()
        self._wake.clear()
        try:
            if self._reload_wanted:
                await self._reload()
            await self._cycle()
            self._warn("cycle", None)
        except Exception as error:  # the drones look after themselves, and the next cycle may well work
            self._warn("cycle", f"planning failed: {error}", trace=not isinstance(error, StoreError))
        self.live.at_ease.set()
        with suppress(TimeoutError):  # not wait_for, which in Python 3.11 loses a stop that comes just after a wake
            async with asyncio.timeout(self._cycle_began_at + self._setup.config.cycle_s - time.monotonic()):
                await self._wake.wait()

    async def _cycle(self) -> None:
        self.live.at_ease.clear()
        looked_at = time.monotonic()
        await self._observer.look(self._setup, self._pool)
        if not self._observer.view.stale:
            self._fleet.pool_seen_at = looked_at
        await self._await_first_surveys()
        forecast = await self._learner.forecast(self._observer.view, self._observer.workflows.wanted)
        await self._nurse.make_round(self._setup, self._observer.view)
        unreconciled = frozenset(name for name, (runner, _) in self._runners.items() if not runner.reconciled)
        snapshot = await self._observer.snapshot(self._setup, forecast, unreconciled)
        began_at = time.monotonic()
        # No await from the last check of the limits to `_apply`, so that is made against the fleet as it is.
        plan = self._checked_again(snapshot, await self._plan(snapshot))
        planning_s = time.monotonic() - began_at
        self._fleet.planned_for = {site.name: site for site in snapshot.sites}
        self._apply(plan, snapshot.now)
        keep_holds(self._fleet, snapshot.now)
        self._warn("policy", plan.failure)
        silent = self._observer.view.silent_schedds
        self._warn("pool", snapshot.stale and f"{snapshot.stale}. Nothing is launched until the pool can be seen")
        self._warn("schedds", f"no answer from {', '.join(silent)}" if silent and not snapshot.stale else None)
        self._warn("storage", data.warning(self._observer.view.silent_redirectors))
        odd = self._observer.view.unreadable
        unread = f"{counted(len(odd), 'waiting job')} cannot be read, and no drone is started for such a job"
        self._warn("jobs", f"{unread}. See `overlay explain {min(odd)}`" if odd else None)
        for topic, trouble in self._observer.signals.troubles(self._setup.config, snapshot.now).items():
            self._warn(topic, trouble)
        self._warn("credentials", await asyncio.to_thread(expiry_warning, self._setup, snapshot.now))
        self._forget_drained_sites()
        await self._fleet.flush()
        await self._steer(plan, snapshot)
        self.live.publish(
            Cycle(
                setup=self._setup,
                view=self._observer.view,
                sorted=self._observer.sorted,
                forecast=forecast,
                snapshot=snapshot,
                plan=plan,
                took_s=time.monotonic() - self._cycle_began_at,
                planning_s=planning_s,
            )
        )
        if self._record_to and (snapshot.jobs or plan.launches or plan.cancels or plan.drains):
            self._warn("recording", await asyncio.to_thread(record, self._record_to, snapshot))
        waiting = counted(sum(job.count for job in snapshot.jobs), "waiting job")
        systemd.notify(f"STATUS={waiting}, {counted(len(self._fleet.live()), 'drone')}")

    async def _plan(self, snapshot: Snapshot) -> Plan:
        if not may_be_slow(snapshot.policy):
            return await asyncio.to_thread(self._planner, snapshot)
        self.live.at_ease.set()
        return await self._apart.plan(snapshot)

    def _checked_again(self, snapshot: Snapshot, plan: Plan) -> Plan:
        """Meanwhile drones may have been adopted, or given more cores. Those that ended were paid for till then."""
        drones = {drone.name: drone for drone in snapshot.drones}
        grown = {
            drone.name: replace(seen or drone, held_cores=drone.held_cores)
            for drone in self._fleet.live()
            if (seen := drones.get(drone.name)) is None or seen.held_cores != drone.held_cores
        }
        return enforce(replace(snapshot, drones=tuple((drones | grown).values())), plan) if grown else plan

    async def _await_first_surveys(self) -> None:
        """Else the site that answers first would get all the waiting jobs, however dear it is.

        And with no site open, there would be none for which a job could be put off, so all would fall due.
        """
        sites, view = self._fleet.notes.sites, self._observer.view
        has_choice = len(self._runners) > 1 or any(job.allows_delay or job.workflow for job in view.jobs)
        while (view.jobs or view.gangs) and has_choice:
            heard = {name: runner.reconciled for name, (runner, _) in self._runners.items() if not sites[name].error}
            patience_s = FIRST_SURVEYS_S if any(map(heard.get, self._setup.config.sites)) else FIRST_SITE_S
            if all(heard.values()) or time.monotonic() - self._surveys_began_at >= patience_s:
                return
            await asyncio.sleep(0.05)

    def _apply(self, plan: Plan, now: float) -> None:
        self._fleet.notes.memory = plan.memory
        self._observer.timetable, jobs = plan.timetable, self._observer.sorted.jobs
        self._fleet.notes.deferred = deferred(plan, jobs, now)
        self._observer.refusals.follow(plan, jobs, self._fleet.drones.values(), now)
        for step in (*plan.cancels, *plan.drains):
            self._fleet.report(step.drone, Retire(step.reason), now)
        for launch in plan.launches:
            design = self._setup.designs[shape_key(launch.site, launch.shape)]
            name = drone_name(self._setup.config.name, launch.site, launch.shape, secrets.token_hex(5))
            self._fleet.add(launch.drone(name, design.shape, design.digest, now), now)
            self._runners[launch.site][0].wake.set()

    async def _steer(self, plan: Plan, snapshot: Snapshot) -> None:
        drains = tuple(drone.name for drone in self._fleet.live() if drone.retiring and drone.state is State.DRAINING)
        observer = self._observer
        board, why = await self._notices.make(snapshot, plan, observer.interest(self._setup), self._setup.config.pool)
        self._warn("board", self._notices.trouble)
        request = Steer(
            routes=plan.routes,
            drains=drains,
            braked=self._nurse.braked,
            dead=observer.dead,
            orders=plan.orders,
            cycle_s=self._setup.config.cycle_s,
            screening=observer.screening,
            parts=observer.sorted.parts,
            unjudged=tuple(observer.sorted.unjudged),
            reasons=why,
            board=board,
            reductions=plan.reductions,
        )
        self._fleet.store.check_lead()
        # If the pool is away, the next look says so. A missing right is said once, and shown until a reload.
        with suppress(PoolError):
            for problem in await self._pool.steer(request):
                self._warn(problem, problem)

    async def _reload(self) -> None:
        self._reload_wanted = False
        systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            setup = await asyncio.to_thread(load_setup, self._setup.source.path)
            for key, old, new in (
                ("name", self._setup.config.name, setup.config.name),
                ("state", (self._setup.state, self._setup.state_file), (setup.state, setup.state_file)),
            ):
                if new != old:
                    raise ConfigError(setup.source.locate((key,), "a reload cannot change this. Restart the daemon"))
            await self.live.prepare(setup)
        except ConfigError as error:
            self._warnings.pop("reload", None)
            self._warn("reload", f"the configuration was not reloaded, and the old one stays:\n{error}")
        else:
            if setup.config.pool != self._pool.config:
                await self._pool.close()
                self._pool = Pool(setup.config.pool)
            await self._apart.close()
            self._warnings.clear()
            forgive(setup.state_file.parent)
            self._configure(setup)
            self._learner.reconfigure(setup)
            self._fleet.notes.health.try_again(time.time())
            log.info("reloaded %s", setup.source.path)
        finally:
            systemd.notify("READY=1")

    def _configure(self, setup: Setup) -> None:
        self._setup, now, notes = setup, time.time(), self._fleet.notes
        self.live.setup = setup
        notes.instance, notes.warnings = setup.config.name, list(self._warnings.values())
        for drone in self._fleet.live():
            if drone.state is State.PLANNED:
                self._fleet.report(drone.name, Retire("it was planned under an earlier configuration"), now)
        for name, config in setup.config.sites.items():
            notes.sites.setdefault(name, KnownSite(config, now)).config = _without_drone_settings(config)
        for runner, _ in self._runners.values():
            runner.reconfigure(setup)
        in_use = setup.config.sites.keys() | {drone.site for drone in self._fleet.drones.values()}
        for name in sorted(in_use - self._runners.keys()):
            runner = SiteRunner(
                name, self._fleet, setup, self._is_advertised, self._wake.set, self._sees_pool, self._nurse
            )
            self._runners[name] = runner, self._tasks.create_task(runner.run())
            self._surveys_began_at = time.monotonic()

    def _forget_drained_sites(self) -> None:
        """The note on a site stays: if the site returns, its paced budget must not start afresh."""
        with_drones = {drone.site for drone in self._fleet.drones.values()}
        for name in sorted(self._runners.keys() - self._setup.config.sites.keys() - with_drones):
            self._runners.pop(name)[1].cancel()
            log.info("site %s is no longer configured, and has no drones left", name)

    def _is_advertised(self, name: str) -> bool:
        view = self._observer.view
        return name in view.slots or name in view.used

    def _sees_pool(self) -> bool:
        view = self._observer.view
        return not (view.stale or view.silent_schedds)

    def _warn(self, topic: str, message: str | None, *, trace: bool = False) -> None:
        """Log a trouble when it begins or changes, and show it in `status` while it lasts."""
        if message and message != self._warnings.get(topic):
            log.warning("%s", message, exc_info=trace, extra={"topic": topic})
            self._warnings[topic] = message
        elif not message and topic in self._warnings:
            del self._warnings[topic]
            log.info("the trouble with the %s is over", topic, extra={"topic": topic})
        self._fleet.notes.warnings = list(self._warnings.values())

    async def _feed_watchdog(self, interval_s: float) -> None:
        """Falls silent if the event loop hangs, or if planning stops while the loop still turns."""
        while True:
            if time.monotonic() - self._cycle_began_at < self._setup.config.longest_cycle_s:
                systemd.notify("WATCHDOG=1")
            await asyncio.sleep(interval_s)


def _without_drone_settings(site: SiteConfig) -> SiteConfig:
    """Back ends get those with each launch. Set-up lines and feeds may hold secrets, which stay out of the state."""
    shapes = {name: replace(shape, drone=DroneConfig()) for name, shape in site.shapes.items()}
    return replace(site, drone=DroneConfig(), shapes=shapes, carbon=None, electricity=None, power=None)
