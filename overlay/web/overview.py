"""The federation at a glance, and what is wrong with it."""

import asyncio
import heapq
import time
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from overlay.daemon.live import Active, Cycle
from overlay.daemon.notices import reasons
from overlay.daemon.queries import SiteStatus
from overlay.model.resources import Resources
from overlay.model.sickness import SickNode
from overlay.model.signal import HORIZON_S
from overlay.model.wording import counted, one_line, span
from overlay.predict.predictor import Accuracy
from overlay.store.browse import Results, results_since
from overlay.web.derived import Derived
from overlay.web.health import Pulse
from overlay.web.reading import Reader
from overlay.web.route import Call, Role, Routes
from overlay.web.tally import Queue, Standing, Supply, tally
from overlay.web.vitals import Scorer, sick_nodes, site_statuses

MOST_CLASSES, MOST_NAMED, MOST_DETAIL = 4, 3, 1000
CARBON_STEP_S = 3600
# As in monitoring/alerts.yml.
BUDGET_SHARE, FAILED_SHARE, FEWEST_FAILED, LONG_WAIT_S = 0.9, 0.25, 10, 4 * 3600
GRAVE_TOPICS = "pool", "cycle", "policy"


class Trouble(Struct, frozen=True):
    severity: Literal["error", "warning"]
    text: str
    site: str | None = None


class SiteGlance(Struct, frozen=True, kw_only=True):
    name: str
    backend: str | None
    status: SiteStatus
    supply: Supply
    sick_nodes: list[SickNode]


class Waiters(Struct, frozen=True, kw_only=True):
    """One class of jobs."""

    owner: str
    count: int
    need: Resources
    since: float
    standing: Standing
    reason: str
    detail: str  # the policy's own words, if it has any


class Glance(Struct, frozen=True, kw_only=True):
    name: str
    at: float
    troubles: list[Trouble]
    # Before the first cycle has finished there is nothing more.
    planned_at: float | None = None
    queue: Queue | None = None
    waiters: list[Waiters] = []  # the classes that want the most cores
    sites: list[SiteGlance] = []
    last_day: Results | None = None
    accuracy: Accuracy | None = None


class SiteCarbon(Struct, frozen=True):
    site: str
    grams: list[float]  # per kWh, from `starts_at` on
    forecast: bool  # else the present value is repeated


class CarbonOutlook(Struct, frozen=True):
    starts_at: float
    step_s: int
    sites: list[SiteCarbon]  # those whose intensity is known


routes = Routes(Scorer)


@routes.add("GET", "/api/v1/overview", Role.ADMIN)
async def get_overview(call: Call) -> Glance:
    """The queue, the sites, the model's accuracy, and all that is wrong."""
    active, cycle, name = call.active, call.live.cycle, call.live.setup.config.name
    troubles = [Trouble("error" if t in GRAVE_TOPICS else "warning", text) for t, text in active.warnings.items()]
    if call.kept(Pulse).is_stuck and "cycle" not in active.warnings:
        troubles.append(Trouble("error", "planning has stopped. Restart the daemon"))
    if cycle is None:
        return Glance(name=name, at=time.time(), troubles=troubles)
    hour, day = await call.kept(Derived).get(_recent_results, call)
    statuses = await call.kept(Derived).get(site_statuses, call)
    waiters = await call.kept(Derived).get(_waiters, call)
    sites, queue = list(_sites(active, cycle, statuses)), tally(cycle).queue
    troubles += [*(trouble for site in sites for trouble in _of_site(site)), *_of_jobs(queue, hour)]
    return Glance(
        name=name,
        at=time.time(),
        troubles=sorted(troubles, key=lambda trouble: trouble.severity),
        planned_at=cycle.snapshot.now,
        queue=queue,
        waiters=waiters,
        sites=sites,
        last_day=day,
        accuracy=call.kept(Scorer).accuracy,
    )


@routes.add("GET", "/api/v1/carbon", Role.USER)
async def get_carbon(call: Call) -> CarbonOutlook:
    """Each site's carbon intensity for the next 48 hours, as the policy expects it."""
    cycle, sites = call.cycle, []
    now, readings = cycle.snapshot.now, call.active.observer.signals.readings(cycle.setup.config, cycle.snapshot.now)
    times = [now + ahead_s for ahead_s in range(0, HORIZON_S, CARBON_STEP_S)]
    for site in cycle.snapshot.sites:
        if (reading := readings[site.name].get("carbon")) and reading.state != "unknown":
            curve = site.carbon_ahead
            grams = [round(curve.at(at) if curve else site.carbon, 1) for at in times]
            sites.append(SiteCarbon(site.name, grams, curve is not None))
    return CarbonOutlook(now, CARBON_STEP_S, sites)


async def _recent_results(call: Call) -> list[Results]:
    """Of the last hour, and of the last day."""
    return await call.kept(Reader).read(lambda store: [results_since(store, time.time() - s) for s in (3600, 86400)])


def _sites(active: Active, cycle: Cycle, statuses: dict[str, SiteStatus]) -> Iterator[SiteGlance]:
    sick = sick_nodes(active)
    for name, status in statuses.items():
        yield SiteGlance(
            name=name,
            backend=config.backend if (config := cycle.setup.config.sites.get(name)) else None,
            status=status,
            supply=tally(cycle).sites.get(name) or Supply(),
            sick_nodes=[node for node in sick if node.site == name],
        )


async def _waiters(call: Call) -> list[Waiters]:
    cycle = call.cycle
    widest = heapq.nlargest(MOST_CLASSES, tally(cycle).classes, key=lambda pair: pair[0].count * pair[0].need.cores)
    theirs = replace(cycle.snapshot, jobs=tuple(job for job, _ in widest))
    why = await asyncio.to_thread(reasons, theirs, cycle.plan) if widest and not theirs.stale else {}
    return [
        Waiters(
            owner=job.owner,
            count=job.count,
            need=job.need,
            since=job.waiting_since,
            standing=standing,
            reason=why.get(job.id, "the queue cannot be seen, so this may be out of date"),
            detail=one_line(cycle.plan.waits.get(job.id, ""), MOST_DETAIL),
        )
        for job, standing in widest
    ]


def _of_site(site: SiteGlance) -> Iterator[Trouble]:
    status = site.status
    if status.state != "full":
        severity: Literal["error", "warning"] = "error" if status.state == "unreachable" else "warning"
        yield from (Trouble(severity, text, site.name) for text in status.warnings)
    if site.sick_nodes:
        named = ", ".join(f"{node.node} {node.symptom}" for node in site.sick_nodes[:MOST_NAMED])
        yield Trouble("warning", f"{counted(len(site.sick_nodes), 'sick node')} out of service: {named}", site.name)
    if (budget := status.budget) and budget.amount and (share := budget.spent / budget.amount) > BUDGET_SHARE:
        yield Trouble("warning", f"{share:.0%} of its budget is spent", site.name)


def _of_jobs(queue: Queue, hour: Results) -> Iterator[Trouble]:
    if hour.failed >= FEWEST_FAILED and hour.failed > FAILED_SHARE * hour.runs:
        yield Trouble("warning", f"{hour.failed} of {counted(hour.runs, 'run')} on drones failed in the last hour")
    if queue.longest_wait_s > LONG_WAIT_S:
        yield Trouble("warning", f"a job that fits a shape has waited for {span(queue.longest_wait_s)}")
