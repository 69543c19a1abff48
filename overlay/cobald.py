"""A site as a pool in a user's own COBalD pipeline. docs/tardis.md shows how.

COBalD's controllers take the place of a policy. All else is the ordinary daemon, in a thread of its own.
"""

import asyncio
import math
import threading
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from cobald.daemon import service
from cobald.interfaces import Pool
from msgspec.structs import replace

from overlay.config.reader import ConfigError, suggest
from overlay.daemon.fleet import Fleet
from overlay.daemon.leadership import lead
from overlay.daemon.live import Live
from overlay.daemon.loop import Daemon
from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.policy.demand import Reading, follow
from overlay.setup import Setup, load_setup
from overlay.store.store import Store


@service(flavour=asyncio)
class SitePool(Pool):  # type: ignore[misc]
    """Counts in cores. Reading a property or setting the demand waits for nothing."""

    def __init__(self, configuration: str, site: str) -> None:
        self._demand = 0.0
        self.reading: Reading | None = None
        self._driver = _Driver.of(Path(configuration).resolve())
        self._driver.add(site, self)

    @property
    def demand(self) -> float:
        return min(self._demand, self.reading.most_demand) if self.reading else self._demand

    @demand.setter
    def demand(self, value: float) -> None:
        if not math.isnan(value):
            self._demand = max(0.0, float(value))

    @property
    def supply(self) -> float:
        return self.reading.supply if self.reading else 0.0

    @property
    def utilisation(self) -> float:
        return self.reading.utilisation if self.reading else 0.0

    @property
    def allocation(self) -> float:
        return self.reading.allocation if self.reading else 0.0

    async def run(self) -> None:
        await self._driver.run()


class _Driver:
    """The one daemon behind all the pools that name one configuration."""

    _all: ClassVar[dict[Path, "_Driver"]] = {}

    def __init__(self, setup: Setup) -> None:
        # As under the policy of that name, nothing is predicted or deferred.
        policy = replace(setup.config.policy, name="cobald", options={})
        self._setup = replace(setup, config=replace(setup.config, policy=policy))
        self._pools: dict[str, SitePool] = {}
        self._started = self._was_stale = False
        self._stop = threading.Event()

    @classmethod
    def of(cls, path: Path) -> "_Driver":
        if path not in cls._all:
            cls._all[path] = cls(load_setup(path))
        return cls._all[path]

    def add(self, site: str, pool: SitePool) -> None:
        source, sites = self._setup.source, self._setup.config.sites
        if site not in sites:
            raise ConfigError(source.locate(("sites",), f'COBalD asks for "{site}". {suggest(str(site), sites)}'))
        if site in self._pools:
            raise ConfigError(source.locate(("sites", site), "two of COBalD's pools name this site. Keep one"))
        self._pools = self._pools | {site: pool}

    async def run(self) -> None:
        if self._started:
            return
        self._started = True
        thread = asyncio.get_running_loop().run_in_executor(None, lambda: asyncio.run(self._serve()))
        try:
            await asyncio.shield(thread)
        finally:
            self._stop.set()
            await thread

    async def _serve(self) -> None:
        async def work(store: Store) -> None:
            daemon = Daemon(live.setup, Fleet(store), planner=self._plan)
            daemon.live, self._was_stale = live, True  # another daemon may have led meanwhile
            await daemon.run()

        running = asyncio.create_task(lead(live := Live(self._setup), work))
        while not (running.done() or self._stop.is_set()):
            await asyncio.wait([running], timeout=0.5)
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running

    def _plan(self, snapshot: Snapshot) -> Plan:
        pools = self._pools
        for site, pool in pools.items():
            if pool.reading is None or self._was_stale:
                # A controller starts from nothing, and would let go of the drones of before a restart.
                # Nor does it know when it goes by readings of a pool that cannot be seen.
                held = sum(d.held_cores for d in snapshot.drones if d.site == site and not d.retiring)
                pool.demand = max(pool.demand, held)
        self._was_stale = bool(snapshot.stale)
        plan, readings = follow(snapshot, {site: pool.demand for site, pool in pools.items()})
        for site, pool in pools.items():
            pool.demand, pool.reading = pool.demand, readings[site]
        return plan
