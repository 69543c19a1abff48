"""The running daemon, as the web sees it. All of it belongs to the event loop: a thread may be given only a `Cycle`."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from msgspec import Struct

from overlay.daemon.fleet import Fleet
from overlay.daemon.learner import Learner
from overlay.daemon.observer import Observer
from overlay.daemon.predictions import Forecast
from overlay.daemon.workflows import Sorted
from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.pool.messages import PoolView
from overlay.setup import Setup


class Cycle(Struct, frozen=True, kw_only=True, eq=False):
    """What one cycle saw and decided. Nothing in it changes afterwards."""

    setup: Setup
    view: PoolView
    sorted: Sorted
    forecast: Forecast
    snapshot: Snapshot
    plan: Plan
    took_s: float  # from the first look at the pool to the last word to it
    planning_s: float  # the policy's part of that


class Active(Struct, frozen=True):
    fleet: Fleet
    warnings: dict[str, str]  # the present troubles, by topic
    observer: Observer
    wake: Callable[[], None]  # has the next cycle begin at once
    learner: Learner | None = None


class Live:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup  # follows reloads
        self.started_at = time.time()
        self.active: Active | None = None  # None while the daemon stands by
        self.cycle: Cycle | None = None  # the last that was completed
        self.on_cycle: list[Callable[[Cycle], None]] = []  # called in the loop, so each must be quick
        # Awaited when the daemon becomes active, and before a reload takes effect, which a ConfigError prevents.
        self.on_setup: list[Callable[[Setup], Awaitable[None]]] = []
        self.at_ease = asyncio.Event()  # clear during a cycle, when others should keep still
        self.at_ease.set()

    async def prepare(self, setup: Setup) -> None:
        for listener in self.on_setup:
            await listener(setup)

    def publish(self, cycle: Cycle) -> None:
        self.cycle = cycle
        for listener in self.on_cycle:
            listener(cycle)
