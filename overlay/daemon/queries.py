"""What the commands want to know. They read the state and the pool themselves, so they work with no daemon."""

import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from msgspec import Struct
from msgspec.structs import replace

from overlay.config.signals import Kind
from overlay.daemon.deferred import Deferred, allowance, put_off
from overlay.daemon.downtimes import by_shape, present
from overlay.daemon.expiry import expiry_warning
from overlay.daemon.fleet import Fleet
from overlay.daemon.gangs import gang_obstacles
from overlay.daemon.holds import Hold, Holds
from overlay.daemon.modes import modes
from overlay.daemon.observer import Observer
from overlay.daemon.predictions import Forecast, Predictions, read_models, replayed
from overlay.daemon.signals import Signals
from overlay.daemon.workflows import Sorted
from overlay.model.drone import Drone, State
from overlay.model.history import JobRun, Submission
from overlay.model.job import JobClass
from overlay.model.plan import Route
from overlay.model.sickness import SickNode
from overlay.model.site import Budget, Downtime, Limits, Site
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted, moment, one_line, span
from overlay.policy.allowance import Allowance
from overlay.policy.bill import Bill
from overlay.policy.decide import decide, goes_by_bills, predicts
from overlay.policy.gangs.fit import NEVER
from overlay.policy.overlay import bills
from overlay.policy.power import drawn_w
from overlay.pool.client import Pool, PoolError
from overlay.pool.messages import REFUSES_EDITS, JobReport, PoolView
from overlay.setup import Setup
from overlay.signals.track import Reading
from overlay.store.lock import daemon_runs
from overlay.store.model_file import ModelFile
from overlay.store.runs import Runs
from overlay.store.store import Store, Story

log = logging.getLogger(__name__)


class SiteStatus(Struct, kw_only=True):
    state: str  # ok, full, paused, draining, down, unreachable or removed
    drones: int
    pending: int
    cores: int
    limits: Limits
    budget: Budget | None
    committed: float
    warnings: list[str]
    signals: dict[Kind, Reading]
    most_draw_w: float  # of its drones, with every core busy
    downtimes: dict[str, list[Downtime]]  # by shape: the present one and those to come
    hold: Hold | None


class Status(Struct, kw_only=True):
    name: str
    daemon_running: bool
    warnings: list[str]
    sites: dict[str, SiteStatus]
    drones: list[Drone]
    deferred: Deferred
    holds: Holds
    sick_nodes: list[SickNode]  # those that are out of service


class JobExplanation(Struct, kw_only=True):
    job: JobReport
    summary: str
    shapes: dict[str, list[str]]  # by shape key: what stands in the way, if anything
    drone: Story | None
    runs: list[JobRun]  # those that have ended and are stored
    bills: list[Bill]  # of the default policy
    route: Route | None  # in the next plan
    allowance: str  # the delay that it allows, and its place in its workflow
    modes: str = ""


async def status(setup: Setup) -> Status:
    with Store(setup.state, write=False) as store:
        fleet, now = Fleet(store), time.time()
        sites = {site.name: site for site in await Observer(fleet).sites(setup)}
    removed = {drone.site: Site(name=drone.site, shapes=()) for drone in fleet.live() if drone.site not in sites}
    running = daemon_runs(setup.state)
    await (signals := Signals()).refresh(setup, forecast=False)
    readings, troubles = signals.readings(setup.config, now), filter(None, signals.troubles(setup.config, now).values())
    expiring = filter(None, [expiry_warning(setup, now)])
    return Status(
        name=setup.config.name,
        daemon_running=running,
        warnings=list(dict.fromkeys([*(fleet.notes.warnings if running else []), *troubles, *expiring])),
        sites={
            name: site_status(setup, fleet, site, readings.get(name, {}), now)
            for name, site in (sites | removed).items()
        },
        drones=[replace(drone, paused=drone.name in fleet.notes.holds.drones) for drone in fleet.live()],
        holds=fleet.notes.holds,
        sick_nodes=[node for _, node in sorted(fleet.notes.sick_nodes.items()) if now < node.until],
        deferred=fleet.notes.deferred if running else Deferred(),
    )


def site_status(setup: Setup, fleet: Fleet, site: Site, signals: dict[Kind, Reading], now: float) -> SiteStatus:
    error = known.error if (known := fleet.notes.sites.get(site.name)) else None
    downtimes = by_shape(setup.config.sites[site.name], known, now) if site.shapes else {}
    down = present(downtimes, now)
    warnings = [error] if error and not down else []
    for shape in site.shapes:
        warnings += [
            f"{shape.name}: {text}" for text in fleet.notes.health.warnings(setup.designs[shape.key].digest, now)
        ]
    full = all(fleet.notes.health.is_full(setup.designs[shape.key].digest, now) for shape in site.shapes)
    state = "full" if full else "paused" if all(shape.paused for shape in site.shapes) else "ok"
    held = Allowance(site, fleet.live(site.name), now)
    state = "down" if down else "unreachable" if error else state
    if hold := fleet.notes.holds.sites.get(site.name):
        state = "draining" if hold.drain and held.drones else "paused"
    return SiteStatus(
        state=state if site.shapes else "removed",
        hold=hold,
        drones=held.drones,
        pending=held.pending,
        cores=held.cores,
        limits=site.limits,
        budget=site.budget,
        committed=held.committed,
        warnings=warnings,
        signals=signals,
        downtimes={shape: its for shape, its in downtimes.items() if its},
        most_draw_w=sum(drawn_w(site, drone, drone.held_cores) for drone in fleet.live(site.name) if site.shapes),
    )


async def snapshot(setup: Setup) -> Snapshot:
    async with _look(setup) as (taken, *_):
        return taken


def sick_node(setup: Setup, key: str) -> SickNode | None:
    with Store(setup.state, write=False) as store:
        return Fleet(store).notes.sick_nodes.get(key)


def story(setup: Setup, drone: str) -> Story | None:
    with Store(setup.state, write=False) as store:
        return store.story(drone)


async def explain_jobs(setup: Setup, schedd: str | None, cluster: int, proc: int | None) -> list[JobExplanation]:
    async with _look(setup) as (taken, pool, store, fleet, nodes):
        reports = [_as_planned(report, cluster, nodes, fleet) for report in await pool.inspect(schedd, cluster, proc)]
        unroutable = {job.id for report in reports if (job := report.job_class) and not job.routable}
        taken = replace(taken, jobs=tuple(replace(j, routable=False) if j.id in unroutable else j for j in taken.jobs))
        plan, explained = decide(taken), []
        for report in reports:
            shapes = {key: list(obstacles) for key, obstacles in report.obstacles.items()}
            summary = report.note
            class_id = report.job_class.id if report.job_class else ""
            unread = nodes.unread.get((report.job_class.workflow, cluster)) if report.job_class else None
            route = next((route for route in plan.routes if route.job_class == class_id), None)
            if job := report.job_class:
                for key in shapes.keys() - job.shapes:
                    if cause := fleet.notes.health.correction_cause(setup.designs[key].digest, taken.now):
                        shapes[key].append(cause)
                for key in job.shapes:
                    if hold := fleet.notes.holds.sites.get(key.partition("/")[0]):
                        shapes[key].append(f"its site was {hold}")
                    if pause := fleet.notes.health.shunning(setup.designs[key].digest, job.id, taken.now):
                        shapes[key].append(f"not launched until {moment(pause.until)}: {pause.cause}")
                    if paused := fleet.notes.health.pause(setup.designs[key].digest, taken.now):
                        shapes[key].append(paused)
                if job.id not in plan.waits:
                    launched = [launch for launch in plan.launches if launch.job_class == job.id]
                    summary = "there is room for it, free or on its way, and the negotiator decides when it starts"
                    if launched:
                        summary = f"the next plan launches {launched[0].site}/{launched[0].shape}: {launched[0].reason}"
                elif all(report.obstacles.values()):
                    summary = "it fits no shape, so it starts no drone"
                elif all(shapes.values()):
                    summary = "each shape that it fits is paused, so it starts no drone for now"
                else:
                    who = "it cannot" if job.count == 1 else f"not all of the {job.count} jobs like it can"
                    summary = f"{who} get a drone now. {plan.waits[job.id]}"
                for key, obstacle in _downtimes_against(job, taken):
                    shapes[key].append(obstacle)
                summary += _on_their_way(job, taken) + _room_passed_over(job, route, taken) + _room_paused(job, taken)
                running = daemon_runs(setup.state)
                if not all(report.obstacles.values()):
                    summary = put_off(report, route if running else None, taken.now) or summary
                if not running:
                    summary += ". The daemon is not running"
            if gang := next((gang for gang in taken.gangs if report.gang and gang.id == report.gang.id), None):
                shapes = gang_obstacles(report, gang, taken.sites, taken.policy, taken.now)
                summary = NEVER if all(shapes.values()) else plan.waits[gang.id]
                summary += "" if daemon_runs(setup.state) else ". The daemon is not running"
            drone = store.story(report.drone) if report.drone else None
            runs = Runs(store).of_job(report.schedd, report.id)
            if job := next((job for job in taken.jobs if job.id == class_id), None):
                report = replace(report, job_class=job)
            explained.append(
                JobExplanation(
                    job=report,
                    summary=summary,
                    shapes=shapes,
                    drone=drone,
                    runs=runs,
                    bills=bills(taken, class_id) if job and goes_by_bills(taken.policy) else [],
                    route=route,
                    allowance=allowance(report, unread),
                    modes=modes(report, plan),
                )
            )
        return explained


def _as_planned(report: JobReport, cluster: int, nodes: Sorted, fleet: Fleet) -> JobReport:
    """With the class that the daemon has for it. Only the daemon tries edits, and so knows where they are refused."""
    if (seen := report.job_class) is None:
        return report
    class_id = nodes.parts.get(seen.id, {}).get(cluster, seen.id)
    job = next((job for job in nodes.jobs if job.id == class_id), seen)
    refused = any(warning.startswith(f"{REFUSES_EDITS.format(report.schedd)} ") for warning in fleet.notes.warnings)
    return replace(report, job_class=replace(job, routable=job.routable and not refused))


def _downtimes_against(job: JobClass, taken: Snapshot) -> Iterator[tuple[str, str]]:
    for shape in (shape for site in taken.sites for shape in site.shapes if shape.key in job.shapes):
        if shape.cut_s and shape.usable_s < job.runtime_s:
            yield shape.key, f"a new drone has only {span(shape.usable_s)} for jobs before its {shape.downtime}"
        elif shape.downtime and shape.paused and shape.downtime.starts_at < taken.now + shape.walltime_s:
            yield shape.key, f"it has a {shape.downtime}"


def _on_their_way(job: JobClass, taken: Snapshot) -> str:
    coming = [
        drone
        for drone in taken.drones
        if drone.shape_key in job.shapes and drone.state not in (State.SERVING, State.DRAINING) and not drone.retiring
    ]
    if not coming:
        return ""
    first = min(coming, key=lambda drone: drone.requested_at)
    said = f", and its site says {one_line(first.detail)}" if first.detail else ""
    return f". Of {counted(len(coming), 'drone')} on the way, the oldest is {first.name}: it is {first.state}{said}"


def _room_passed_over(job: JobClass, route: Route | None, taken: Snapshot) -> str:
    sites = {
        drone.site
        for drone in taken.drones
        if route and route.sites and drone.site not in route.sites
        if drone.kind in job.kinds and not (drone.retiring or drone.paused) and drone.holds(job.need)
    }
    return f". Cores are free at {', '.join(sorted(sites))}, but its route keeps it from there" if sites else ""


def _room_paused(job: JobClass, taken: Snapshot) -> str:
    names = [d.name for d in taken.drones if d.paused and not d.retiring and d.kind in job.kinds and d.holds(job.need)]
    return f". There is room on {counted(len(names), 'drone')} that an admin has paused: {names[0]}" if names else ""


@asynccontextmanager
async def _look(setup: Setup) -> AsyncIterator[tuple[Snapshot, Pool, Store, Fleet, Sorted]]:
    with Store(setup.state, write=False) as store:
        observer = Observer(fleet := Fleet(store), once=True)
        async with Pool(setup.config.pool) as pool:
            await observer.look(setup, pool)
            if observer.view.stale:
                raise PoolError(f"{observer.view.stale}. Run `overlay check --connect`")
            for trouble in filter(None, observer.signals.troubles(setup.config, time.time()).values()):
                log.warning("%s", trouble)
            taken = await observer.snapshot(setup, _forecast(setup, fleet, observer.view, observer.workflows.wanted))
            yield taken, pool, store, fleet, observer.sorted


def _forecast(setup: Setup, fleet: Fleet, view: PoolView, nodes: set[Submission]) -> Forecast:
    if predicts(setup.policy) or (setup.policy.prediction and any(job.reducible for job in view.jobs)):
        models, trouble = read_models(ModelFile(setup.state_file), expected=fleet.notes.trained)
        if trouble:
            log.warning("%s", trouble)
        try:
            return Predictions(replayed(setup, models, Runs(fleet.store).all())).forecast(
                setup, view, time.time(), nodes
            )
        except Exception as error:  # as in the daemon
            log.warning("prediction failed, so jobs are planned by their declared times: %r", error)
    return Predictions().forecast(setup, view, time.time(), nodes)
