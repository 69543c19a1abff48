"""The queue and the supply over time: means over steps of four lengths, of which a fixed number is kept."""

import asyncio
import logging
import math
import time
from typing import Literal

from msgspec import Struct

from overlay.daemon.live import Active, Cycle, Live
from overlay.setup import Setup
from overlay.store.samples import Samples, read_samples, save_samples
from overlay.store.store import Store, StoreError
from overlay.web.route import Call, Role, Routes
from overlay.web.tally import tally

log = logging.getLogger(__name__)

Period = Literal["1h", "24h", "7d", "30d"]
# The length of each, and of its steps.
PERIODS: dict[Period, tuple[int, int]] = {
    "1h": (3600, 30),
    "24h": (86400, 600),
    "7d": (7 * 86400, 3600),
    "30d": (30 * 86400, 6 * 3600),
}
SAVED_EVERY_CYCLES, SAVED_EVERY_S = 5, 60


class Sample(Struct, frozen=True):
    """Mean cores."""

    at: float
    waiting: float
    deferred: float
    busy: float
    idle: float
    pending: float


class Past(Struct, frozen=True):
    starts_at: float
    ends_at: float
    step_s: int
    samples: list[Sample]  # none for a step in which the daemon did not run, or did not see the pool


class PastAsked(Struct):
    period: Period = "24h"


class Chronicle:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._read_for: Active | None = None
        self._sums: Samples = {}  # of cores times seconds, and of the seconds
        self._changed: set[tuple[int, float]] = set()
        self._noted_at = self._saved_at = 0.0
        self._saving: asyncio.Task[None] | None = None
        live.on_setup.append(self._read)
        live.on_cycle.append(self._note)

    def past(self, period: Period, now: float) -> Past:
        length_s, step_s = PERIODS[period]
        steps = sorted((at, sums) for (step, at), sums in self._sums.items() if step == step_s)
        samples = [
            Sample(at, *(round(sums.get(name, 0) / sums["seconds"], 2) for name in Sample.__struct_fields__[1:]))
            for at, sums in steps
            if now - length_s - step_s < at <= now
        ]
        return Past(now - length_s, now, step_s, samples)

    def add(self, since: float, until: float, cores: dict[str, float]) -> None:
        for length_s, step_s in PERIODS.values():
            for n in range(int(max(since, until - length_s) // step_s), math.ceil(until / step_s)):
                seconds = min(until, (n + 1) * step_s) - max(since, n * step_s)
                old = self._sums.get(key := (step_s, float(n * step_s)), {})
                self._sums[key] = {k: old.get(k, 0) + v * seconds for k, v in (cores | {"seconds": 1}).items()}
                self._changed.add(key)

    async def save(self, store: Store, now: float) -> None:
        kept_from = {step_s: now - length_s - step_s for length_s, step_s in PERIODS.values()}
        self._sums = {key: sums for key, sums in self._sums.items() if key[1] >= kept_from.get(key[0], 0)}
        changed, self._changed = {key: self._sums[key] for key in self._changed & self._sums.keys()}, set()
        try:
            await asyncio.to_thread(save_samples, store, changed, kept_from)
        except StoreError as error:  # the cycle meets it too, and says so
            log.debug("%s", error)
            self._changed |= changed.keys()

    async def close(self) -> None:
        if self._saving:
            await self._saving

    async def _read(self, _: Setup) -> None:
        if (active := self._live.active) and active is not self._read_for:
            self._sums, self._read_for = await asyncio.to_thread(read_samples, active.fleet.store), active

    def _note(self, cycle: Cycle) -> None:
        now, cycle_s, active = cycle.snapshot.now, cycle.setup.config.cycle_s, self._live.active
        since, self._noted_at = self._noted_at, now
        if cycle.snapshot.stale or active is None:
            return
        queue, sites = tally(cycle).queue, tally(cycle).sites.values()
        cores: dict[str, float] = {"waiting": queue.waiting.cores, "deferred": queue.deferred.cores}
        cores |= {use: sum(getattr(site, use) for site in sites) for use in ("busy", "idle", "pending")}
        self.add(since if 0 < now - since < 2 * cycle_s + cycle.took_s + 60 else now - 1, now, cores)
        is_due = abs(now - self._saved_at) >= min(SAVED_EVERY_S, SAVED_EVERY_CYCLES * cycle_s)
        if is_due and (self._saving is None or self._saving.done()):
            self._saving, self._saved_at = asyncio.create_task(self.save(active.fleet.store, now)), now


routes = Routes(Chronicle)


@routes.add("GET", "/api/v1/history", Role.ADMIN)
async def get_history(call: Call, asked: PastAsked) -> Past:
    """The cores that jobs wanted, and that drones held, over time."""
    _ = call.active  # a standby's are not current
    return call.kept(Chronicle).past(asked.period, time.time())
