"""Tells the detector what the pool and the sites show of each node, and carries out its verdicts."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence

from overlay.daemon.fleet import Fleet
from overlay.model.drone import Drone, Outcome
from overlay.model.history import JobRun
from overlay.model.lifecycle import Retire
from overlay.model.sickness import SickNode, node_key
from overlay.pool.messages import PoolView
from overlay.predict.sick.detector import RECORD_S, Detector, Verdicts
from overlay.predict.sick.evidence import QUICK_S, Attempt, Life, kind_of, site_of
from overlay.setup import Setup

log = logging.getLogger(__name__)

# drones/sick.sh writes this.
NODE_IN_LOG = re.compile(r"^drone: its node is ([\w.-]{1,253})$", re.MULTILINE | re.ASCII)
# A drone's last runs reach us after its end.
REMEMBERED_S = 3600
# Their names go into each drone's script, for which a cloud has little room.
MOST_DOUBTED = 50
# As in drones/brake.sh: a job that ends on one of these was removed or evicted.
SENT_SIGNALS = (None, 3, 9, 15)
# These refuse a drone that excludes their only node. At others it would wait for ever.
REFUSING = ("slurm", "slurm-rest", "pyslurm")


class _Seen:
    def __init__(self) -> None:
        self.nodes: dict[str, str] = {}  # keys, by the host in its slots' names
        self.owners: set[str] = set()
        self.failures: set[tuple[str, str]] = set()  # that it has told of
        self.at = 0.0

    def node_of(self, run: JobRun) -> str | None:
        return next(iter(self.nodes.values())) if len(self.nodes) == 1 else self.nodes.get(run.node or "")


class Nurse:
    def __init__(self, fleet: Fleet, warn: Callable[[str, str | None], None] = lambda *_: None) -> None:
        self._fleet, self._warn = fleet, warn
        self._detector, self._verdicts = Detector(), Verdicts()
        self._seen: dict[str, _Seen] = {}  # by drone
        self._lasting: set[tuple[str, float]] = set()  # the running jobs that the detector knows
        self._runs: list[JobRun] = []
        self._closed: list[tuple[Drone, str]] = []
        self._out: set[str] = set()
        self._refusing: set[str] = set()  # sites
        self.braked: tuple[str, ...] = ()  # the drones that are to keep their brakes on

    def ended(self, runs: Sequence[JobRun]) -> None:
        self._runs += [run for run in runs if run.drone in self._seen]

    def closed(self, drone: Drone, text: str) -> None:
        """With the end of its log."""
        self._closed.append((drone, text))

    def sick_at(self, site: str) -> list[str]:
        now = time.time()
        return sorted(n.node for n in self._fleet.notes.sick_nodes.values() if n.site == site and now < n.until)

    def avoided_at(self, site: str) -> list[str]:
        alone = self._verdicts.alone if site in self._refusing else frozenset()
        return sorted({*self.sick_at(site), *_names(self._verdicts.avoided | alone, site)})

    def doubted_at(self, site: str) -> list[str]:
        return _names(self._verdicts.doubted, site)[:MOST_DOUBTED]

    async def make_round(self, setup: Setup, view: PoolView) -> None:
        """Once a cycle, before the plan, which must not depend on it."""
        try:
            await self._make_round(setup, view)
        except Exception as error:
            log.debug("the search for sick nodes failed", exc_info=True)
            self._warn("sick nodes", f"the search for sick nodes failed: {error!r}")

    async def _make_round(self, setup: Setup, view: PoolView) -> None:
        notes, now = self._fleet.notes, time.time()
        runs, closed, self._runs, self._closed = self._runs, self._closed, [], []
        self._refusing = {name for name, site in setup.config.sites.items() if site.backend in REFUSING}
        if not setup.config.sick_nodes.enabled:
            notes.sick_nodes, self._detector, self._verdicts, self._seen = {}, Detector(), Verdicts(), {}
            self._lasting = set()
        else:
            notes.sick_nodes = {key: node for key, node in notes.sick_nodes.items() if now < node.until + RECORD_S}
        out = {key for key, node in notes.sick_nodes.items() if now < node.until}
        for key in sorted(self._out - out):
            log.info("node %s is %s", key, "tried again" if key in notes.sick_nodes else "cleared")
        if setup.config.sick_nodes.enabled:
            live, record, back = self._fleet.live(), dict(notes.sick_nodes), self._out - out

            def examine() -> Verdicts:
                for key in back:
                    self._detector.forgive(key, now)
                self._note(view, live, runs, closed, now)
                return self._detector.judge(record, now, setup.config.sick_nodes.pause_s)

            self._verdicts = await asyncio.to_thread(examine)
        for node in self._verdicts.sick:
            notes.sick_nodes[node.key] = node
            log.warning("%s", node)
        self._carry_out(out | {node.key for node in self._verdicts.sick}, now)

    def _carry_out(self, out: set[str], now: float) -> None:
        self._out, braked, record = out, [], self._fleet.notes.sick_nodes
        for drone in self._fleet.live() if out or self._verdicts.braked else ():
            nodes = set(seen.nodes.values()) if (seen := self._seen.get(drone.name)) else set()
            if sick := [record[key] for key in sorted(nodes & out) if key in record]:
                self._fleet.report(drone.name, Retire(_reason(sick[0])), now)
            if sick or nodes & self._verdicts.braked:
                braked.append(drone.name)
                if not sick and drone.name not in self.braked:
                    self._fleet.tell(drone.name, "keeps its brake on until other nodes have run such jobs", now)
        self.braked = tuple(braked)
        spared = ", ".join(sorted(self._verdicts.spared))
        too_many = f"sick, but not excluded, as half of the site's nodes are: {spared}. Look at the site"
        self._warn("sick nodes", too_many if spared else None)

    def _note(
        self, view: PoolView, live: list[Drone], runs: list[JobRun], closed: list[tuple[Drone, str]], now: float
    ) -> None:
        told: list[Attempt] = []
        for drone in live:
            if slot := view.slots.get(drone.name):
                seen = self._seen.setdefault(drone.name, _Seen())
                seen.nodes |= {name: node_key(drone.site, host) for name, host in slot.hosts.items()}
                told += self._told(drone, seen, slot.failures)
            if drone.name in self._seen:
                self._seen[drone.name].at = now
        lasting = {(run.job, run.started_at): run for run in view.running if now - run.started_at >= QUICK_S}
        for run in (*view.running, *runs):
            if run.drone in self._seen:
                self._seen[run.drone].owners.add(run.submission.owner)
        news = [*(lasting[key] for key in lasting if key not in self._lasting), *runs, *view.cut_short]
        self._lasting = {key for key, run in lasting.items() if run.drone in self._seen}
        for attempt in (*told, *sorted(self._attempts(news), key=lambda each: each.ended_at or each.started_at)):
            self._detector.note_job(attempt)
        for drone, text in (*((drone, "") for drone in live if drone.name in view.slots), *closed):
            for life in self._lives(drone, text, now):
                self._detector.note_drone(life)
        self._seen = {name: seen for name, seen in self._seen.items() if now - seen.at < REMEMBERED_S}

    def _told(self, drone: Drone, seen: _Seen, failures: dict[str, list[tuple[str, str, int]]]) -> Iterator[Attempt]:
        known, seen.failures = seen.failures, set()
        for host, its in failures.items():
            for job, owner, at in its:
                seen.failures.add((job, str(at)))
                if (job, str(at)) not in known:
                    yield Attempt(node_key(drone.site, host), job, owner, None, drone.shape_key, at, at, "failed")

    def _attempts(self, runs: list[JobRun]) -> Iterator[Attempt]:
        for run in runs:
            if (seen := self._seen.get(run.drone)) and (node := seen.node_of(run)):
                failed = bool(run.exit_code) or run.exit_signal not in SENT_SIGNALS
                yield Attempt(
                    node=node,
                    job=run.job.partition("#")[2].partition("#")[0],
                    owner=run.submission.owner,
                    kind=kind_of(run.submission),
                    shape=run.shape,
                    started_at=run.started_at,
                    ended_at=run.ended_at,
                    result="failed" if failed else "done" if run.finished else "cut",
                )

    def _lives(self, drone: Drone, text: str, now: float) -> Iterator[Life]:
        seen = self._seen.get(drone.name) or _Seen()
        nodes = set(seen.nodes.values()) or {node_key(drone.site, host) for host in NODE_IN_LOG.findall(text)}
        lived = drone.name, drone.shape_key, drone.started_at or drone.ended_at or now, drone.ended_at or now
        for node in nodes:
            if drone.outcome is None:
                yield Life(node, *lived, "lives", frozenset(seen.owners))
            # Of a drone on several nodes, the site does not say which has failed.
            elif drone.outcome is Outcome.FAILED and not drone.retiring and len(nodes) == 1:
                yield Life(node, *lived, "died", frozenset(seen.owners))
            elif drone.outcome in (Outcome.DONE, Outcome.WALLTIME) and drone.joined_at is not None:
                yield Life(node, *lived, "left", frozenset(seen.owners))


def _names(keys: frozenset[str], site: str) -> list[str]:
    return sorted(key.partition("/")[2] for key in keys if site_of(key) == site)


def _reason(node: SickNode) -> str:
    return f"its node {node.node} {node.symptom}: {node.cause}"
