"""`run --dry-run`: a plan in every cycle, of which nothing is carried out or kept. It only reads."""

import asyncio
import logging
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from overlay.config.reader import ConfigError
from overlay.daemon import systemd
from overlay.daemon.fleet import Fleet
from overlay.daemon.observer import Observer
from overlay.daemon.predictions import Predictions, read_models, replayed
from overlay.daemon.recorder import record
from overlay.daemon.signals import Signals
from overlay.daemon.training import known_runs
from overlay.daemon.workflows import Workflows
from overlay.model.errors import Failure
from overlay.model.plan import Plan
from overlay.model.site import shape_key
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted, moment, one_line
from overlay.policy.decide import decide, predicts
from overlay.pool.client import Pool
from overlay.setup import Setup, load_setup
from overlay.signals.cache import Cache
from overlay.signals.polling import Pollers
from overlay.store.model_file import ModelFile
from overlay.store.store import Store

log = logging.getLogger(__name__)

RELEARN_S = 1800
MOST_STEPS = 20


async def dry_run(setup: Setup, record_to: Path | None) -> None:
    """Until SIGTERM or SIGINT. SIGHUP reloads."""
    # They would tell of drones and shapes as if something had been noted or done.
    for name in ("fleet", "observer"):
        logging.getLogger(f"overlay.daemon.{name}").setLevel(logging.ERROR)
    loop, reload = asyncio.get_running_loop(), asyncio.Event()
    running = asyncio.create_task(_run(setup, record_to, reload))
    loop.add_signal_handler(signal.SIGHUP, reload.set)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: running.cancelling() or running.cancel())
    with suppress(asyncio.CancelledError):
        await running
    log.info("stopped, having changed nothing")


async def _run(setup: Setup, record_to: Path | None, reload: asyncio.Event) -> None:
    log.info("dry run: %s is watching %s, and changes nothing", setup.config.name, setup.config.pool.collector)
    systemd.notify("READY=1")
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_feed_watchdog())
        while True:
            await _DryRun(setup, record_to).run_until(reload)
            reload.clear()
            try:
                setup = await asyncio.to_thread(load_setup, setup.source.path, credentials=False)
                log.info("reloaded %s", setup.source.path)
            except ConfigError as error:
                log.warning("the configuration was not reloaded, and the old one stays:\n%s", error)


async def _feed_watchdog() -> None:
    while interval_s := systemd.watchdog_interval_s():
        systemd.notify("WATCHDOG=1")
        await asyncio.sleep(interval_s)


class _DryRun:
    def __init__(self, setup: Setup, record_to: Path | None) -> None:
        self._setup, self._record_to = setup, record_to
        self._workflows = Workflows()
        self._predictions, self._learnt_at = Predictions(), float("-inf")
        self._last: Plan | None = None
        self._steps: set[str] | None = None
        self._troubles: set[str] = set()

    async def run_until(self, reload: asyncio.Event) -> None:
        with tempfile.TemporaryDirectory(prefix="overlay-dry-run-") as folder:
            # A daemon's feeds are read from its cache, which leaves their rate limits to it.
            cached = Cache(self._setup.state_file).folder.exists()
            signals = Signals(None if cached else Pollers(Cache(Path(folder, "state"))))
            try:
                async with Pool(self._setup.config.pool) as pool:
                    while not reload.is_set():
                        due_at = time.monotonic() + self._setup.config.cycle_s
                        try:
                            troubles = await self._cycle(pool, signals)
                        except Failure as error:
                            troubles = {f"planning failed: {error}"}
                        for trouble in sorted(troubles - self._troubles):
                            log.warning("%s", trouble)
                        self._troubles = troubles
                        with suppress(TimeoutError):
                            async with asyncio.timeout(due_at - time.monotonic()):
                                await reload.wait()
            finally:
                await signals.close()

    async def _cycle(self, pool: Pool, signals: Signals) -> set[str]:
        """Returns the troubles. The state is read anew, as a daemon may have changed it."""
        setup = self._setup
        if predicts(setup.policy) and time.monotonic() - self._learnt_at > RELEARN_S:
            runs = await known_runs(setup)
            models, _ = await asyncio.to_thread(read_models, ModelFile(setup.state_file), expected=False)
            self._predictions = Predictions(await asyncio.to_thread(replayed, setup, models, runs))
            self._learnt_at = time.monotonic()
        with await asyncio.to_thread(Store, setup.state, write=False) as store:
            observer = Observer(await asyncio.to_thread(Fleet, store), signals=signals)
            observer.workflows = self._workflows
            await observer.look(setup, pool)
            forecast = await asyncio.to_thread(
                self._predictions.forecast, setup, observer.view, time.time(), self._workflows.wanted
            )
            snapshot = await observer.snapshot(setup, forecast)
        if self._last:
            snapshot = replace(snapshot, memory=self._last.memory, timetable=self._last.timetable)
        self._last = await asyncio.to_thread(decide, snapshot)
        self._tell(self._last, snapshot)
        troubles = [snapshot.stale, self._last.failure, *signals.troubles(setup.config, snapshot.now).values()]
        if self._record_to and snapshot.jobs:
            troubles.append(await asyncio.to_thread(record, self._record_to, snapshot))
        return set(filter(None, troubles))

    def _tell(self, plan: Plan, snapshot: Snapshot) -> None:
        if (now := steps(plan, snapshot)).keys() == self._steps:
            return
        self._steps = set(now)
        waiting = counted(sum(job.count for job in snapshot.jobs), "waiting job")
        seen = f"{waiting}, {counted(len(snapshot.drones), 'drone')}"
        log.info("with %s, %s", seen, "it would:" if now else "it would do nothing")
        for step, reason in list(now.items())[:MOST_STEPS]:
            log.info("would %s: %s", step, one_line(reason))
        if len(now) > MOST_STEPS:
            log.info("would take %s more. `overlay plan` lists all", counted(len(now) - MOST_STEPS, "step"))


def steps(plan: Plan, snapshot: Snapshot) -> dict[str, str]:
    """Each with its reason, whose figures change all the time. Jobs are told by their owner for the same cause."""
    whose = {job.id: f"jobs of {one_line(job.owner) or 'nobody'}" for job in snapshot.jobs}
    reasons = {shape_key(launch.site, launch.shape): launch.reason for launch in reversed(plan.launches)}
    launches = Counter(shape_key(launch.site, launch.shape) for launch in plan.launches)
    found = {f"launch {count} x {key}": reasons[key] for key, count in launches.items()}
    found |= {f"cancel {step.drone}": step.reason for step in plan.cancels}
    found |= {f"drain {step.drone}": step.reason for step in plan.drains}
    for route in plan.routes:
        if route.not_before and route.not_before > snapshot.now:
            found[f"put off {whose[route.job_class]} until {moment(route.not_before)}"] = route.reason
        elif route.sites:
            found[f"route {whose[route.job_class]} to {', '.join(route.sites)}"] = route.reason
    found |= {f"keep a gap in {order.drone}": order.reason for order in plan.orders if order.gap}
    return found | {f"leave {whose[job]} waiting": reason for job, reason in plan.waits.items()}
