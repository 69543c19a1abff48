"""Prometheus's metrics. Anyone may read them, so a label holds only a configured site's name or a word of ours."""

import time
from collections import Counter as Counts
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any, get_args

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from overlay.daemon.live import Active, Cycle, Live
from overlay.daemon.queries import SiteStatus
from overlay.model.drone import Drone, Outcome
from overlay.model.history import JobRun
from overlay.predict.predictor import Accuracy
from overlay.setup import Setup
from overlay.web.derived import Derived
from overlay.web.health import Pulse
from overlay.web.route import Call, Role, Routes
from overlay.web.tally import Standing, result_of, tally
from overlay.web.vitals import Scorer, sick_nodes, site_statuses

# Machines that are no drones, and sites that have left the configuration. No site can have this name.
ELSEWHERE = "(other)"
RESULTS = "succeeded", "failed", "interrupted"
SITE_STATES = "ok", "full", "paused", "draining", "down", "unreachable", "removed"
# A warning's topic may go on to name a site or a schedd, so only its first word counts, and only if it is here.
TOPICS = (
    *("pool", "schedds", "jobs", "cycle", "policy", "reload", "credentials", "recording", "history", "prediction"),
    *("model", "training", "learning", "carbon", "electricity", "power", "accounting", "storage", "sick", "board"),
    "other",
)
CYCLE_BUCKETS_S = 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120
WAIT_BUCKETS_S = 10, 30, 60, 120, 300, 600, 1800, 3600, 2 * 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400


class Counters:
    """What has happened since the daemon started."""

    def __init__(self, live: Live) -> None:
        self._live = live
        self._follows: Active | None = None
        self._active_since = 0.0
        self._counted_at: float | None = None
        self._version = version("overlay")
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        ours: dict[str, Any] = {"namespace": "overlay", "registry": self._registry}
        brief: dict[str, Any] = ours | {"buckets": CYCLE_BUCKETS_S}
        long: dict[str, Any] = ours | {"buckets": WAIT_BUCKETS_S, "labelnames": ["site"]}
        self._cycles = Histogram("cycle_duration_seconds", "From a look at the pool to the last word to it.", **brief)
        self._planning = Histogram("planning_duration_seconds", "The policy's part of a cycle.", **brief)
        self._waits = Histogram("job_wait_seconds", "From submission to first start, of jobs that have ended.", **long)
        self._starts = Histogram("drone_start_seconds", "From request to joining, of drones that have ended.", **long)
        self._runs = Counter("job_runs", "Attempts at jobs that have ended.", ["site", "result"], **ours)
        self._ended = Counter("drones_ended", "Drones that have ended.", ["site", "outcome"], **ours)
        self._moved = Counter("transfer_bytes", "Files moved to and from ended jobs.", ["site", "direction"], **ours)
        self._core_s = Counter("core_seconds", "Time for which drones held cores.", ["site", "use"], **ours)
        self._cost = Counter("cost", "What drones have cost, in the currency of their prices.", ["site"], **ours)
        live.on_setup.append(self._follow)
        live.on_cycle.append(self._cycled)

    def collect(self) -> Iterator[Metric]:
        labels = {"version": self._version, "policy": self._live.setup.policy.name}
        yield _gauge("info", "The release and the policy.", " ".join(labels), [(*labels.values(), 1)])
        for metric in self._registry.collect():
            metric.samples = [sample for sample in metric.samples if not sample.name.endswith("_created")]
            yield metric

    async def _follow(self, setup: Setup) -> None:
        if (active := self._live.active) and active is not self._follows:
            self._follows, self._active_since, self._counted_at = active, time.time(), None
            active.fleet.on_ended.append(self._drone_ended)
            if active.learner:
                active.learner.on_runs.append(self._ran)
        # A series that appears with its first event would hide that event from rate().
        for site in (*setup.config.sites, ELSEWHERE):
            for alone in (self._waits, self._starts, self._cost):
                alone.labels(site)
            for counter, words in (
                (self._runs, RESULTS),
                (self._ended, tuple(Outcome)),
                (self._moved, ("in", "out")),
                (self._core_s, ("busy", "idle")),
            ):
                for word in words:
                    counter.labels(site, word)

    def _site(self, name: str) -> str:
        return name if name in self._live.setup.config.sites else ELSEWHERE

    def _cycled(self, cycle: Cycle) -> None:
        self._cycles.observe(cycle.took_s)
        self._planning.observe(cycle.planning_s)
        now = time.monotonic()
        passed_s, self._counted_at = now - (self._counted_at or now), now
        for name, supply in tally(cycle).sites.items():
            self._core_s.labels(site := self._site(name), "busy").inc(supply.busy * passed_s)
            self._core_s.labels(site, "idle").inc(supply.idle * passed_s)
            self._cost.labels(site).inc(supply.price_per_hour * passed_s / 3600)

    def _drone_ended(self, drone: Drone) -> None:
        self._ended.labels(site := self._site(drone.site), drone.outcome or Outcome.LOST).inc()
        if drone.joined_at is not None:
            self._starts.labels(site).observe(max(0, drone.joined_at - drone.requested_at))

    def _ran(self, runs: Sequence[JobRun]) -> None:
        """A first reading of a history brings months of runs, which are no news."""
        for run in runs:
            if (run.ended_at or 0) >= self._active_since:
                self._runs.labels(site := self._site(run.shape.partition("/")[0]), result_of(run)).inc()
                self._moved.labels(site, "in").inc(max(0, run.bytes_in or 0))
                self._moved.labels(site, "out").inc(max(0, run.bytes_out or 0))
                if run.queued_at is not None:
                    self._waits.labels(site).observe(max(0, run.started_at - run.queued_at))


def _of_daemon(live: Live, pulse: Pulse) -> Iterator[Metric]:
    yield _single("active", "1 for the active daemon, and 0 for a standby.", live.active is not None)
    yield _single("ready", "1 if /readyz answers 200.", not pulse.hindrance())
    yield _single("cycle_interval_seconds", "The configured `cycle`.", live.setup.config.cycle_s)
    if live.active:
        topics = Counts(word if (word := t.partition(" ")[0]) in TOPICS else "other" for t in live.active.warnings)
        rows = [(topic, topics[topic]) for topic in TOPICS]
        yield _gauge("warnings", "Present troubles. `overlay status` has their texts.", "topic", rows)


def _of_pool(cycle: Cycle) -> Iterator[Metric]:
    queue = tally(cycle).queue
    demand = {state: getattr(queue, state) for state in (*get_args(Standing), "running")}
    yield _single("last_cycle_timestamp_seconds", "When the last complete cycle planned.", cycle.snapshot.now)
    yield _single("pool_up", "1 if the last look at the pool worked.", not cycle.snapshot.stale)
    yield _gauge("jobs", "Jobs that wait, or run on drones.", "state", [(s, d.jobs) for s, d in demand.items()])
    yield _gauge("job_cores", "The cores that those ask for.", "state", [(s, d.cores) for s, d in demand.items()])
    yield _single("longest_wait_seconds", "Of a waiting job, beyond the delay that it allows.", queue.longest_wait_s)


def _of_sites(active: Active, cycle: Cycle, statuses: dict[str, SiteStatus]) -> Iterator[Metric]:
    supplies, sites = tally(cycle).sites, statuses.items()
    states = [(name, state, site.state == state) for name, site in sites for state in SITE_STATES]
    yield _gauge("site_state", "1 for the state that the site is in.", "site state", states)
    drones = [(name, state, count) for name, supply in supplies.items() for state, count in supply.drones.items()]
    yield _gauge("drones", "Drones that have not ended.", "site state", drones)
    cores = [(name, use, getattr(its, use)) for name, its in supplies.items() for use in ("busy", "idle", "pending")]
    yield _gauge("cores", "Their cores.", "site use", cores)
    yield _gauge("limit_cores", "The site's `limits.cores`.", "site", [(n, site.limits.cores) for n, site in sites])
    sick = Counts(node.site for node in sick_nodes(active))
    yield _gauge("sick_nodes", "Nodes that are kept out of service.", "site", [(n, sick[n]) for n in statuses])
    draws = [(name, site.most_draw_w) for name, site in sites]
    yield _gauge("power_draw_watts", "What its drones draw with every core busy.", "site", draws)
    for kind, name, meaning in (
        ("power", "power_cap_watts", "The site's power cap."),
        ("carbon", "carbon_intensity", "Grams of CO2e per kWh."),
        ("electricity", "electricity_price", "Per kWh."),
    ):
        rows = [(n, r.value) for n, s in sites for k, r in s.signals.items() if k == kind and r.state != "unknown"]
        yield _gauge(name, meaning, "site", rows)
    budgets = [(name, site.budget, site.committed) for name, site in sites if site.budget]
    for name, meaning, amounts in (
        ("budget_amount", "What the site may spend in the present period.", [b.amount for _, b, _ in budgets]),
        ("budget_spent", "What it has spent of that.", [b.spent for _, b, _ in budgets]),
        ("budget_committed", "What its live drones may still spend.", [committed for *_, committed in budgets]),
    ):
        yield _gauge(
            name, meaning, "site unit", [(n, b.unit, a) for (n, b, _), a in zip(budgets, amounts, strict=True)]
        )


def _of_model(accuracy: Accuracy | None) -> Iterator[Metric]:
    report = accuracy.report if accuracy else None
    errors = [("overlay", report.error_s), ("last_two", report.baseline_error_s)] if report else []
    yield _gauge("prediction_error_seconds", "Mean absolute error on recent runs.", "predictor", errors)
    coverage = report.coverage if report else None
    yield _single("prediction_coverage_ratio", "Of recent runs, those that ended within their bound.", coverage)


def _gauge(name: str, meaning: str, labels: str, rows: Iterable[tuple[Any, ...]]) -> Metric:
    """Each row has the labels' values and then the gauge's, which is None where it is not known."""
    family = GaugeMetricFamily(f"overlay_{name}", meaning, labels=labels.split())
    for *words, value in rows:
        if value is not None:
            family.add_metric(words, value)
    return family


def _single(name: str, meaning: str, value: float | None) -> Metric:
    return _gauge(name, meaning, "", [(value,)])


routes = Routes(Counters, Scorer)


@routes.add("GET", "/metrics", Role.ANYONE, media="text/plain")
async def get_metrics(call: Call) -> web.Response:
    """Metrics for Prometheus."""
    live = call.live
    metrics = [*call.kept(Counters).collect(), *_of_daemon(live, call.kept(Pulse))]
    if (active := live.active) and (cycle := live.cycle):
        statuses = await call.kept(Derived).get(site_statuses, call)
        metrics += [*_of_pool(cycle), *_of_sites(active, cycle, statuses), *_of_model(call.kept(Scorer).accuracy)]
    headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    return web.Response(body=generate_latest(SimpleNamespace(collect=lambda: metrics)), headers=headers)
