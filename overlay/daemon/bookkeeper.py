"""The daemon's two tasks for the accounts: one keeps them, and one tells AUDITOR. Planning waits for neither."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from overlay.config.budget import current_budget
from overlay.config.state import Postgres
from overlay.daemon.accounts import first_start, unrecorded
from overlay.daemon.fleet import Fleet
from overlay.daemon.live import Live
from overlay.model.backoff import Backoff, back_off
from overlay.model.errors import Failure
from overlay.pool.messages import PoolView
from overlay.setup import Setup
from overlay.signals.threads import off_loop
from overlay.store.model_copy import share_model
from overlay.store.model_file import ModelFile
from overlay.store.rates import UNTIL, RateBook, read_rates, record_rates
from overlay.store.rollup import RollUp
from overlay.store.store import StoreError
from overlay.store.usage import Sightings

log = logging.getLogger(__name__)

RATES_EVERY_S = 60
ROLL_UP_EVERY_S = 3600
LONGEST_REST_S = 300
UNKEPT = "the accounts cannot be kept: {}"


class Bookkeeper:
    def __init__(self, live: Live, fleet: Fleet, warn: Callable[[str, str | None], None]) -> None:
        self._live, self._fleet, self._store, self._warn = live, fleet, fleet.store, warn
        self._sightings: Sightings | None = None
        self._seen: PoolView | None = None
        self._recorded: tuple[Setup, float] | None = None
        self._rolled_up_at = float("-inf")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._repeat("accounting", self._keep, UNKEPT))
            waits = "AUDITOR: {}. The records wait in the state. Check the server and accounting.auditor"
            tasks.create_task(self._repeat("accounting at AUDITOR", self._audit, waits))

    async def _repeat(self, topic: str, step: Callable[[Setup], Awaitable[None]], message: str) -> None:
        trouble: Backoff | None = None
        while True:
            setup = self._live.setup
            rest_s = float(setup.config.cycle_s)
            try:
                await step(setup)
            except Exception as error:
                log.debug("%s failed", topic, exc_info=True)
                cause, now = str(error).rstrip(".") if isinstance(error, Failure) else repr(error), time.monotonic()
                self._warn(topic, (UNKEPT if isinstance(error, StoreError) else message).format(cause))
                trouble = back_off(trouble, cause, now, first_s=rest_s, longest_s=LONGEST_REST_S)
                rest_s = trouble.until - now
            else:
                self._warn(topic, trouble := None)
            await asyncio.sleep(rest_s)

    async def _audit(self, setup: Setup) -> None:
        if auditor := setup.config.accounting.auditor:
            from overlay.daemon.auditor import audit  # needs aiohttp

            await audit(self._store, auditor, setup.config.name)

    async def _keep(self, setup: Setup) -> None:
        if self._sightings is None:
            mark = (await asyncio.to_thread(read_rates, self._store, time.time())).last(UNTIL)
            self._sightings = await asyncio.to_thread(Sightings, self._store, mark.value if mark else 0)
        if (cycle := self._live.cycle) and not (view := cycle.view).stale and view is not self._seen:
            await asyncio.to_thread(self._sightings.follow, view.running, view.silent_schedds, cycle.snapshot.now)
            self._seen = view
        last_setup, recorded_at = self._recorded or (None, 0)
        if setup is not last_setup or time.monotonic() - recorded_at >= RATES_EVERY_S:
            await self._record_rates(setup, time.time())
            await asyncio.to_thread(self._sightings.tidy, time.time())
            if isinstance(setup.state, Postgres):
                await asyncio.to_thread(share_model, self._store, ModelFile(setup.state_file))
            self._recorded = setup, time.monotonic()
        if time.monotonic() - self._rolled_up_at >= ROLL_UP_EVERY_S:
            await self._roll_up(setup, time.time())
            self._rolled_up_at = time.monotonic()

    async def _record_rates(self, setup: Setup, now: float) -> None:
        def read() -> tuple[RateBook, float]:
            with self._store.transaction() as connection:
                first_at = first_start(connection, now)
            return read_rates(self._store, now), first_at

        # A signal's file may be on a file system that hangs.
        changes = await off_loop(unrecorded, setup, *await asyncio.to_thread(read), now)
        await asyncio.to_thread(record_rates, self._store, changes, now)

    async def _roll_up(self, setup: Setup, now: float) -> None:
        known, accounting = self._fleet.notes.sites, setup.config.accounting
        cuts = {
            name: current_budget(site.config.budget, now, site.first_seen_at).starts_at
            for name, site in known.items()
            if site.config.budget
        }
        roll_up = await asyncio.to_thread(
            RollUp, self._store, now, keep_s=accounting.keep_s, audited=accounting.auditor is not None, cuts=cuts
        )
        while await asyncio.to_thread(roll_up.step):
            await asyncio.sleep(0.05)  # for the drones that wait to be stored
        await asyncio.to_thread(roll_up.finish)
