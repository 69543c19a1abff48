"""From the pool and the fleet to a snapshot."""

import asyncio
import logging
import time
from functools import reduce

from msgspec.structs import replace

from overlay.config.budget import current_budget
from overlay.config.design import Design
from overlay.config.schema import Signal
from overlay.config.software import LACKS
from overlay.daemon.data import federation
from overlay.daemon.downtimes import by_shape
from overlay.daemon.fleet import Fleet
from overlay.daemon.gangs import Unheard, on_own_startds
from overlay.daemon.predictions import Forecast
from overlay.daemon.refusals import Refusals
from overlay.daemon.signals import Signals
from overlay.daemon.workflows import Sorted, Workflows
from overlay.model.drone import Drone, Outcome, State
from overlay.model.history import JobRun
from overlay.model.lifecycle import Advertised
from overlay.model.resources import NOTHING, Resources
from overlay.model.site import Shape, Site, shape_key
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Timetable
from overlay.policy.allowance import is_proven
from overlay.policy.decide import defers
from overlay.policy.downtimes import before_downtime
from overlay.pool.client import Pool, PoolError
from overlay.pool.messages import DroneSlot, Interest, Offer, PoolView, Screening
from overlay.pool.offer import offer
from overlay.predict.health import Health
from overlay.predict.speeds import paced
from overlay.setup import Setup

log = logging.getLogger(__name__)

# Pairs of a shape and a job class. They are stored whole whenever one changes.
MOST_SHUNNED = 2000
# How long a look waits for DAG files: in the daemon, and in a command, which looks only once.
GRAPHS_WAIT_S, LAST_GRAPHS_WAIT_S = 1, 10


class Observer:
    def __init__(self, fleet: Fleet, *, once: bool = False, signals: Signals | None = None) -> None:
        self._fleet, self._once = fleet, once
        self.view = PoolView(stale="it has not been read yet")
        self.dead: tuple[str, ...] = ()  # still in the collector, although their sites have listed them as ended
        self.signals = signals or Signals()
        self.refusals = Refusals()
        self.workflows = Workflows()
        self.sorted = Sorted()  # as in the last snapshot
        self.screening = Screening.NONE  # likewise
        self.timetable: Timetable | None = None  # of the last plan
        self._troubled_at = 0.0  # when the pool was last unseen, or showed a dead drone
        self._silent_at: dict[str, float] = {}  # by job class: when its schedd last gave no answer
        self._newly_joined: list[Drone] = []
        self._unheard = Unheard()

    async def look(self, setup: Setup, pool: Pool) -> None:
        """Read the pool, and learn from it. If that fails, the last view stays, marked as stale."""
        was_stale = self.view.stale
        await self._read_pool(setup, pool)
        if was_stale or self.view.stale:
            self._troubled_at = time.time()
        await self.workflows.follow(
            self.view.workflows, LAST_GRAPHS_WAIT_S if self._once else GRAPHS_WAIT_S, time.time()
        )

    def interest(self, setup: Setup) -> Interest:
        facts = sorted({LACKS, *(name for design in setup.designs.values() for name in design.detected)})
        return Interest(
            instance=setup.config.name,
            offers=self._offers(setup, time.time()),
            default_runtime_s=setup.default_runtime_s,
            facts=tuple(facts),
            max_delays_s=dict(setup.config.jobs.max_delays_s),
            federation=federation(setup.config),
        )

    async def _read_pool(self, setup: Setup, pool: Pool) -> None:
        await self.signals.refresh(setup)
        cut_short: tuple[JobRun, ...] = ()
        for _ in range(2):
            interest = self.interest(setup)
            live = {drone.name for drone in self._fleet.live()}
            try:
                view = await pool.observe(interest, str(setup.config.data.token_file or ""), once=self._once)
            except PoolError as error:
                self.view = replace(self.view, stale=str(error), cut_short=cut_short)
                return
            self._learn(setup, view, time.time())
            cut_short += view.cut_short
            self.view = replace(view, cut_short=cut_short)
            await self._find_dead(view.slots.keys() - live)
            # A drone that differs from its shape changes which jobs are demand.
            if interest.offers == self._offers(setup, time.time()):
                return

    async def snapshot(self, setup: Setup, forecast: Forecast, unreconciled: frozenset[str] = frozenset()) -> Snapshot:
        self.screening = _screening(setup)
        self.sorted = await asyncio.to_thread(
            self.workflows.sort, setup, self.view, forecast, time.time(), defers=bool(self.screening), last=self._once
        )
        sites = await self.sites(setup, unreconciled)
        now, ended = time.time(), self._fleet.take_ended()
        self._judge_matches([drone for drone in ended if drone.outcome is Outcome.DONE], now)
        self._fleet.notes.start_times.observe((*ended, *self._fleet.live()), now)
        digests = {key: design.digest for key, design in setup.designs.items()} if self._health.shunned else {}
        drones = tuple(self._as_seen(drone, setup, forecast, now) for drone in self._fleet.live())
        return Snapshot(
            now=now,
            seed=int(now),
            policy=setup.policy,
            sites=self.signals.marked(
                tuple(self._as_expected(site, setup, forecast, now) for site in sites), setup.config, now
            ),
            drones=drones,
            jobs=tuple(self._health.without_shunned(job, digests, now) for job in self.sorted.jobs),
            foreign=self.view.foreign,
            stale=self.view.stale,
            memory=self._fleet.notes.memory,
            timetable=self.timetable,
            stages=tuple(self.sorted.stages),
            gangs=on_own_startds(self.view.gangs, setup.designs),
            unheard_of=self._unheard.gangs(self.view, drones, self._fleet.notes.memory),
        )

    async def sites(self, setup: Setup, unreconciled: frozenset[str] = frozenset()) -> tuple[Site, ...]:
        """Nothing is launched at an `unreconciled` site: it may hold drones of ours that we do not know of."""
        now, sites = time.time(), []
        for name, config in setup.config.sites.items():
            known = self._fleet.notes.sites.get(name)
            budget = None
            if config.budget:
                budget = current_budget(config.budget, now, known.first_seen_at if known else now)
                budget = replace(budget, spent=await self._fleet.spent(name, budget, now))
            shapes = tuple(self._shape(setup.designs[shape_key(name, shape)], now) for shape in config.shapes)
            closed = known.error if known and known.error else "not surveyed yet" if name in unreconciled else None
            closed = str(self._fleet.notes.holds.sites.get(name) or "") or closed
            sites.append(setup.site(name, shapes, budget, closed))
        return tuple(sites)

    @property
    def _health(self) -> Health:
        return self._fleet.notes.health

    def _offers(self, setup: Setup, now: float) -> dict[str, Offer]:
        return {
            key: offer(design, self._health.corrections(design.digest, now)) for key, design in setup.designs.items()
        }

    def _shape(self, design: Design, now: float) -> Shape:
        shape = offer(design, self._health.corrections(design.digest, now)).shape
        return self._health.marked(shape, design.digest, now)

    def _as_expected(self, site: Site, setup: Setup, forecast: Forecast, now: float) -> Site:
        timed = (self._fleet.notes.start_times.marked(shape, now) for shape in site.shapes)
        down = by_shape(setup.config.sites[site.name], self._fleet.notes.sites.get(site.name), now)
        cut = (before_downtime(shape, down[shape.name], now, setup.config.cycle_s) for shape in timed)
        shapes = tuple(paced(shape, forecast.speeds) for shape in cut)
        link = site.link and self._fleet.notes.throughput.marked(site.name, site.link, now)
        return replace(site, shapes=shapes, link=link)

    def _learn(self, setup: Setup, view: PoolView, now: float) -> None:
        for drone in self._fleet.live():
            slot, before = view.slots.get(drone.name), self.view.slots.get(drone.name)
            worked = drone.name in view.used or bool(slot and slot.worked)
            # An ad outlives its drone, so only one that has been renewed is a sign of life.
            if slot and (before is None or slot.heard_at != before.heard_at or worked > drone.worked):
                self._fleet.report(drone.name, Advertised(slot.ends_at, worked), now)
                design = setup.designs.get(drone.shape_key)
                if drone.joined_at is None and design and design.digest == drone.design and not drone.retiring:
                    self._welcome(drone, slot, design, now)
            if is_proven(drone := self._fleet.drones[drone.name], now):
                self._health.proved(drone)
        self._health.forget_old(now)

    async def _find_dead(self, names: set[str]) -> None:
        records = [await self._fleet.record(name) for name in sorted(names)]
        ended = [drone for drone in records if drone and drone.state is State.ENDED]
        self.dead = tuple(drone.name for drone in ended if drone.outcome is not Outcome.LOST) + self.view.dead_nodes
        if ended or self.view.dead_nodes:
            self._troubled_at = time.time()

    def _welcome(self, drone: Drone, slot: DroneSlot, design: Design, now: float) -> None:
        if not slot.facts.get(LACKS):
            self._newly_joined.append(drone)
        if difference := self._health.compare(drone, slot.size, slot.facts, design, now):
            self._fleet.tell(drone.name, difference.removeprefix(f"drone {drone.name} "), now, logging.WARNING)

    def _judge_matches(self, done: list[Drone], now: float) -> None:
        """Notice jobs that fit a shape on paper and do not run on its drones, which would be launched without end."""

        def has_left(drone: Drone) -> bool:
            """The pool misses an idle drone a little before its site lists it as ended."""
            return drone.name not in self.view.slots and drone.held_s(0, now) > drone.idle_exit_s

        shunned = []
        for drone in self._newly_joined:
            if slot := self.view.slots.get(drone.name):
                cause = f"drone {drone.name} does not match jobs that its shape does. See drone.condor_config"
                unmatched = (
                    job for job in self.sorted.jobs if drone.shape_key in job.shapes and slot.kind not in job.kinds
                )
                shunned += [(drone, job.id, cause) for job in unmatched if not self.refusals.bars(drone, job.id)]
        self._newly_joined.clear()
        self._silent_at = {job.id: now if job.stale else self._silent_at.get(job.id, 0) for job in self.sorted.jobs}
        waiting_since = {
            job.id: max(job.waiting_since, self.refusals.released_at(job.id), self._silent_at[job.id])
            for job in self.sorted.jobs
            if not job.stale
        }
        for drone in (*done, *filter(has_left, self._fleet.live())):
            # The negotiator may have given its jobs to a dead drone's slot, or have had no collector to ask.
            had_its_chance = (drone.joined_at or 0) > self._troubled_at and not self.refusals.excuses(drone, now)
            if had_its_chance and drone.was_passed_over(waiting_since.get(drone.job_class)):
                cause = (
                    f"drone {drone.name} was launched for waiting jobs, and the negotiator gave it none. See `condor_q"
                    " -better-analyze`, quotas and concurrency limits, and that idle_exit outlasts a negotiation cycle"
                )
                shunned.append((drone, drone.job_class, cause))
        for cause in {cause for drone, job_class, cause in shunned if self._health.shun(drone, job_class, cause, now)}:
            log.warning("%s", cause)
        if len(pauses := self._health.shunned) > MOST_SHUNNED:
            # Those stay whose jobs still wait, and of these the longest pauses.
            ranked = sorted(pauses, key=lambda key: (key.rpartition(" ")[2] in waiting_since, pauses[key].until))
            self._health.shunned = {key: pauses[key] for key in ranked[-MOST_SHUNNED:]}

    def _as_seen(self, drone: Drone, setup: Setup, forecast: Forecast, now: float) -> Drone:
        shape = design.shape if (design := setup.designs.get(drone.shape_key)) else None
        drone = replace(drone, used=self.view.used.get(drone.name, NOTHING), jobs=forecast.jobs.get(drone.name, ()))
        drone = replace(drone, paused=True) if drone.name in self._fleet.notes.holds.drones else drone
        if (slot := self.view.slots.get(drone.name)) and slot.gang and not drone.job_class:  # it was adopted
            drone = replace(drone, job_class=slot.gang)
        if slot is None or drone.state not in (State.SERVING, State.DRAINING):
            return replace(drone, free_by_node=shape.free_by_node) if shape and shape.nodes > 1 else drone
        if not slot.nodes:
            return replace(drone, kind=slot.kind, size=slot.size)
        nodes = [(size, self.view.used_on[name]) for name, size in slot.nodes.items()]
        # Nodes join one by one. One that is missing for longer has died: it is no room, but is still paid for.
        if shape and design and design.digest == drone.design and now - (drone.joined_at or 0) < shape.boot_s:
            nodes += [(slot.size, NOTHING)] * (shape.nodes - len(nodes))
        size, used = (reduce(Resources.plus, column) for column in zip(*nodes, strict=True))
        free = tuple(size.plus(used, -1) for size, used in nodes)
        return replace(drone, kind=slot.kind, size=size, used=used, free_by_node=free)


def _screening(setup: Setup) -> Screening:
    """Screening costs a job a cycle, which is worth it only where some hours can be better than others."""
    signals = [signal for site in setup.config.sites.values() for signal in (site.carbon, site.electricity)]
    if not defers(setup.policy) or not any(isinstance(signal, Signal) for signal in signals):
        return Screening.NONE
    return Screening.GROUPS if any(setup.config.jobs.max_delays_s.values()) else Screening.OWNERS
