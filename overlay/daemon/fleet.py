"""The daemon's knowledge of its drones and sites: changed in memory, then written to the store in one go."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from overlay.config.budget import current_budget
from overlay.config.schema import SiteConfig
from overlay.config.token import redact
from overlay.daemon.deferred import Deferred
from overlay.daemon.holds import Holds
from overlay.model.drone import Drone, Outcome, State
from overlay.model.history import EnergySource
from overlay.model.lifecycle import Report, Retire, advance
from overlay.model.sickness import SickNode
from overlay.model.site import Budget, Downtime, Site
from overlay.model.wording import one_line
from overlay.policy.allowance import Allowance
from overlay.predict.health import Health
from overlay.predict.throughput import Throughput
from overlay.predict.waits import StartTimes
from overlay.store.store import Event, Store

log = logging.getLogger(__name__)


class KnownSite(Struct):
    """Kept with its configuration, so that a site which leaves the file can still be drained after a restart."""

    config: SiteConfig
    first_seen_at: float
    error: str | None = None
    downtimes: dict[str, list[Downtime]] = field(default_factory=dict)  # by shape, as the site last announced them


class Notes(Struct):
    instance: str = ""
    sites: dict[str, KnownSite] = field(default_factory=dict)
    health: Health = field(default_factory=Health)
    memory: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # about the pool and the configuration
    start_times: StartTimes = field(default_factory=StartTimes)
    throughput: Throughput = field(default_factory=Throughput)
    trained: bool = False  # there has been a model, so its file is missed if it goes
    deferred: Deferred = field(default_factory=Deferred)
    holds: Holds = field(default_factory=Holds)
    sick_nodes: dict[str, SickNode] = field(default_factory=dict)  # by key, also those that are being tried again
    start_by: dict[str, float] = field(default_factory=dict)  # by drone: until when its own token covers its walltime


class Fleet:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._saved_notes = store.notes()
        stored = {key: msgspec.json.decode(value) for key, value in self._saved_notes.items()}
        self.notes = msgspec.convert(stored, Notes, dec_hook=lambda _, text: Path(text))
        self.drones = {drone.name: drone for drone in store.open_drones()}  # the ended stay until their log is stored
        self.measured = 0  # how many drones have been closed with their energy
        self.planned_for: dict[str, Site] = {}  # by name, as the last plan saw them
        self.pool_seen_at = math.inf  # by the monotonic clock: when the last look that succeeded began
        self.on_ended: list[Callable[[Drone], None]] = []
        self._changed: set[str] = set()
        self._logs: dict[str, str] = {}
        self._events: list[Event] = []
        self._done: list[Drone] = []
        self._closed_spending: dict[tuple[str, float], tuple[float, float]] = {}
        self._turn = asyncio.Lock()

    def live(self, site: str | None = None) -> list[Drone]:
        return [d for d in self.drones.values() if d.state is not State.ENDED and site in (None, d.site)]

    def awaiting_logs(self, site: str) -> list[Drone]:
        ended = (drone for drone in self.drones.values() if drone.state is State.ENDED and drone.site == site)
        return [drone for drone in ended if drone.name not in self._logs]

    def take_ended(self) -> list[Drone]:
        """The drones that have ended since the last call."""
        done, self._done = self._done, []
        return done

    def add(self, drone: Drone, now: float) -> None:
        self.drones[drone.name] = drone
        self._changed.add(drone.name)
        self.tell(drone.name, f"{drone.state}: {drone.reason}", now)

    async def recall(self, name: str) -> bool:
        """Take a closed record back, because its site lists it after all."""
        async with self._turn:
            if story := await asyncio.to_thread(self.store.story, name):
                await asyncio.to_thread(self.store.save, [(story.drone, None)], [], {})
                self.drones[name] = story.drone
                self._closed_spending.clear()
        return story is not None

    async def record(self, name: str) -> Drone | None:
        """Whether it is open or closed."""
        async with self._turn:
            if name in self.drones:
                return self.drones[name]
            story = await asyncio.to_thread(self.store.story, name)
        return story.drone if story else None

    def give_up(self, drone: Drone, cause: str, now: float) -> None:
        """Its site took it, but has in effect refused it."""
        self.report(drone.name, Retire(cause), now)
        self._pause(drone, cause, now)

    def report(self, name: str, report: Report, now: float) -> None:
        if (before := self.drones.get(name)) is None or (after := advance(before, report, now)) == before:
            return
        self.drones[name] = after
        self._changed.add(name)
        self._logs.pop(name, None)
        if after.retiring != before.retiring:
            self.tell(name, f"told to go: {after.retiring}", now)
        if after.remote_id != before.remote_id and after.remote_id != name:
            self.tell(name, f"is job {after.remote_id} at {after.site}", now)
        if before.started_at is None and after.started_at is not None:
            self.notes.health.found_room(after)
        if after.state is State.ENDED:
            self._ended(after, now)
        elif after.state is not before.state:
            self.tell(name, after.state, now)

    def keep_energy(self, name: str, joules: float, source: EnergySource) -> None:
        """What an ended drone drew in all. Call it before `keep_log`, which closes the record."""
        if (drone := self.drones[name]).state is State.ENDED:
            self.drones[name] = replace(drone, joules=joules, energy_source=source)
            self._changed.add(name)

    def keep_log(self, name: str, text: str, now: float) -> None:
        if (drone := self.drones[name]).state is not State.ENDED:
            return
        self._logs[name] = text = "\n".join(one_line(line, 1000) for line in redact(text).splitlines())
        self._changed.add(name)
        lines = [line for line in text.splitlines() if line and not line.startswith("drone: exit")]
        if (drone.died_young or (drone.outcome is Outcome.CANCELLED and "drone: failed" in text)) and lines:
            cause = next((line for line in lines if line.startswith("drone: failed")), lines[-1]).removeprefix(
                "drone: "
            )
            self.drones[name] = replace(drone, detail=one_line(cause))
            self.notes.health.explain_failure(drone, f"{name} {one_line(cause)}")
            self.tell(name, cause, now, logging.WARNING)

    def tell(self, name: str, text: str, now: float, level: int = logging.INFO) -> None:
        self._events.append(Event(name, now, text))
        log.log(level, "%s %s", name, text, extra={"drone": name})

    async def refusal(self, drone: Drone) -> str | None:
        """The limit that this planned drone would pass. Surveys since its plan may have shown more than was known."""
        if (site := self.planned_for.get(drone.site)) is None:
            return None
        known, budget, now = self.notes.sites[site.name], None, time.time()
        if known.config.budget:
            budget = current_budget(known.config.budget, now, known.first_seen_at)
            budget = replace(budget, spent=await self.spent(site.name, budget, now))
        shapes = {shape.name: replace(shape, paused=None, probing=False) for shape in site.shapes}
        site = replace(site, shapes=tuple(shapes.values()), budget=budget, closed=None)
        others = [other for other in self.live(site.name) if other.state is not State.PLANNED]
        return Allowance(site, others, now).refusal(replace(shapes[drone.shape], walltime_s=drone.walltime_s))

    async def spent(self, site: str, budget: Budget, now: float) -> float:
        async with self._turn:
            if (key := (site, budget.starts_at)) not in self._closed_spending:
                self._closed_spending[key] = await asyncio.to_thread(self.store.spent, *key)
            core_hours, money = self._closed_spending[key]
            return (money if budget.unit == "money" else core_hours) + sum(
                budget.cost(drone.held_cores, drone.price, drone.held_s(budget.starts_at, now))
                for drone in self.drones.values()
                if drone.site == site
            )

    async def flush(self) -> None:
        """If this raises, nothing is lost: the next call writes it all."""
        # A write that has begun must keep its turn until it is done, even if its caller is cancelled.
        writing = asyncio.create_task(self._flush())
        # Asking for the exception keeps asyncio from logging one whose caller has gone.
        writing.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(writing)

    async def _flush(self) -> None:
        async with self._turn:
            changed = [(self.drones[name], self._logs.get(name)) for name in sorted(self._changed)]
            told = list(self._events)
            noted = {key: _json(getattr(self.notes, key)) for key in self.notes.__struct_fields__}
            news = {key: value for key, value in noted.items() if self._saved_notes.get(key) != value}
            if changed or told or news:
                await asyncio.to_thread(self.store.save, changed, told, news)
            self._saved_notes = noted
            del self._events[: len(told)]
            for drone, text in changed:
                if self.drones[drone.name] is drone and self._logs.get(drone.name) is text:
                    self._changed.remove(drone.name)
                    if text is not None:
                        del self.drones[drone.name], self._logs[drone.name]
                        self._closed_spending.clear()
                        self.measured += drone.joules is not None

    def _ended(self, drone: Drone, now: float) -> None:
        how = f"{drone.outcome}: {one_line(drone.detail)}"
        self.tell(drone.name, f"ended, {how}", now, logging.WARNING if drone.died_young else logging.INFO)
        if drone.died_young:
            self._pause(drone, how, now)
        elif drone.outcome is Outcome.DONE:
            self.notes.health.proved(drone)
        elif drone.outcome is Outcome.FULL and self.notes.health.found_full(drone, one_line(drone.detail), now):
            log.info("%s: %s", drone.shape_key, self.notes.health.pause(drone.design, now))
        self._done.append(drone)
        for listener in self.on_ended:
            listener(drone)

    def _pause(self, drone: Drone, cause: str, now: float) -> None:
        if self.notes.health.died_young(drone, f"{drone.name} {cause}", now):
            log.warning("%s: %s", drone.shape_key, self.notes.health.pause(drone.design, now))


def _json(value: Any) -> str:
    return msgspec.json.encode(value, enc_hook=str).decode()
