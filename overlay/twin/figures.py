"""What a run cost and how it served its jobs."""

from collections import defaultdict

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from overlay.twin.allowances import delays_by_group
from overlay.twin.records import Run
from overlay.twin.transfers import Moved, moved

Column = NDArray[np.float64]


class SiteFigures(Struct, frozen=True, kw_only=True):
    drones: int
    core_hours: float  # allocated
    useful_core_hours: float  # of attempts that finished
    killed_core_hours: float
    money: float
    energy_kwh: float
    carbon_kg: float
    data: Moved | None = None  # its price is part of `money`


class Figures(Struct, frozen=True, kw_only=True):
    bill: float  # money + carbon_cost + wait_cost
    money: float
    carbon_cost: float
    wait_cost: float
    carbon_kg: float
    energy_kwh: float
    efficiency: float
    killed_share: float  # core-hours of killed attempts over those of finished ones
    killed_jobs_share: float
    wait_mean_s: float
    wait_p95_s: float
    wait_max_s: float
    late_share: float
    makespan_s: float  # from the first submission to the last job's end
    jobs_done: int
    jobs_unfinished: int
    drones: int
    drones_unused: int
    futile_share: float  # of the drones requested: those that were cancelled or ran no job
    core_hours: dict[str, float]
    sites: dict[str, SiteFigures]
    workflow_median_s: float | None = None
    workflow_p95_s: float | None = None
    delay_fairness: float = 1.0  # Jain's index of the owners' mean delays
    local_share: float | None = None  # of the input bytes: those read at a site that holds them


def waits(run: Run) -> tuple[NDArray[np.intp], Column]:
    """The jobs that finished, by index in the trace, and how long after becoming ready their last attempt started."""
    # A parallel job has an attempt for each member.
    done = {attempt.job: attempt for attempt in run.attempts if attempt.outcome == "done"}.values()
    waited = [attempt.start - (run.ready_s[attempt.job] or 0.0) for attempt in done]
    return np.array([attempt.job for attempt in done], dtype=np.intp), np.array(waited, dtype=np.float64)


def allowed_s(run: Run, max_delay_s: float) -> Column:
    """For each job of the trace."""
    delays_s = delays_by_group(run.world.setup, run.trace, max_delay_s)
    return np.array([delays_s[job.group] for job in run.trace.jobs], dtype=np.float64)


def figures(run: Run, *, max_delay_s: float = 0.0, carbon_price: float | None = None) -> Figures:
    """`max_delay_s` replaces each group's allowed delay: up to that, waiting is free, and beyond it a job is late."""
    prices, jobs = run.world.setup.config.policy.prices, run.trace.jobs
    sites = _sites(run)
    done, waited = waits(run)
    cores = np.array([jobs[index].cores * (jobs[index].machines or 1) for index in done.tolist()], dtype=np.float64)
    money, carbon_kg, useful = (
        sum(getattr(s, name) for s in sites.values()) for name in ("money", "carbon_kg", "useful_core_hours")
    )
    carbon_cost = carbon_kg * (prices.carbon if carbon_price is None else carbon_price)
    by_job = allowed_s(run, max_delay_s)
    wait_cost = run.world.setup.billed_wait_price * float(cores @ np.maximum(waited - by_job[done], 0)) / 3600
    took, critical, lasts = _workflows(run)
    alone = np.array([not jobs[index].workflow for index in done.tolist()], dtype=bool)
    delays = np.concatenate([waited[alone], np.maximum(took - critical, 0)])
    fairness = _jain(delays, [jobs[index].owner for index in (*done[alone].tolist(), *lasts)])
    allowed = np.concatenate([by_job[done[alone]], by_job[lasts]])
    late = (delays > allowed)[allowed > 0]
    data = [site.data for site in sites.values() if site.data]
    used = len({attempt.drone for attempt in run.attempts})
    waited = waited if len(waited) else np.zeros(1)
    return Figures(
        bill=money + carbon_cost + wait_cost,
        money=money,
        carbon_cost=carbon_cost,
        wait_cost=wait_cost,
        carbon_kg=carbon_kg,
        energy_kwh=sum(site.energy_kwh for site in sites.values()),
        efficiency=_share(useful, sum(site.core_hours for site in sites.values())),
        killed_share=_share(sum(site.killed_core_hours for site in sites.values()), useful),
        killed_jobs_share=_share(len({a.job for a in run.attempts if a.outcome == "killed"}), len(jobs)),
        wait_mean_s=float(waited.mean()),
        wait_p95_s=float(np.percentile(waited, 95)),
        wait_max_s=float(waited.max()),
        late_share=_share(int(late.sum()), len(late)),
        makespan_s=max(attempt.end for attempt in run.attempts) - jobs[0].submit_s if run.attempts else 0.0,
        jobs_done=len(done),
        jobs_unfinished=len(jobs) - len(done),
        drones=len(run.drones),
        drones_unused=sum(drone.started is not None for drone in run.drones) - used,
        futile_share=_share(len(run.drones) - used, len(run.drones)),
        core_hours={name: site.core_hours for name, site in sites.items()},
        sites=sites,
        workflow_median_s=float(np.median(took)) if len(took) else None,
        workflow_p95_s=float(np.percentile(took, 95)) if len(took) else None,
        delay_fairness=fairness,
        local_share=_share(sum(d.near_gb for d in data), sum(d.near_gb + d.far_gb for d in data)) if data else None,
    )


def _sites(run: Run) -> dict[str, SiteFigures]:
    spans: dict[tuple[str, str, str], list[tuple[float, float, int]]] = defaultdict(list)
    shapes = {drone.drone: (drone.site, drone.shape) for drone in run.drones}
    for drone in run.drones:
        if drone.started is not None:
            cores = run.world.sites[drone.site].config.shapes[drone.shape].held_cores
            spans[drone.site, drone.shape, "held"].append((drone.started, drone.ended, cores))
    for attempt in run.attempts:
        spans[*shapes[attempt.drone], attempt.outcome].append(
            (attempt.start, attempt.end, run.trace.jobs[attempt.job].cores)
        )
    sites, data = {}, moved(run)
    for name, site in run.world.sites.items():
        hours = dict.fromkeys(("held", "done", "killed"), 0.0)
        money, watt_hours, grams = data[name].money if name in data else 0.0, 0.0, 0.0
        for (_, shape_name, use), rows in (item for item in spans.items() if item[0][0] == name):
            shape, (start, end, held) = site.config.shapes[shape_name], np.array(rows, dtype=np.float64).T
            core_hours = float(held @ (end - start)) / 3600
            hours[use] += core_hours
            money += core_hours * shape.core_price * (use == "held")
            if shape.watts:
                spans_at = run.trace.epoch + start, run.trace.epoch + end
                watts = site.config.pue * (shape.watts.idle if use == "held" else shape.watts.busy - shape.watts.idle)
                watt_hours += watts * core_hours
                grams += watts * float(held @ site.carbon.integral(*spans_at)) / 3.6e6
                money += watts * float(held @ site.electricity.integral(*spans_at)) / 3.6e6
        sites[name] = SiteFigures(
            drones=sum(drone.site == name for drone in run.drones),
            core_hours=hours["held"],
            useful_core_hours=hours["done"],
            killed_core_hours=hours["killed"],
            money=money + run.world.setup.config.policy.prices.energy * watt_hours / 1000,
            energy_kwh=watt_hours / 1000,
            carbon_kg=grams / 1000,
            data=data.get(name),
        )
    return sites


def _workflows(run: Run) -> tuple[Column, Column, list[int]]:
    """For each: the time from its submission to its last job's end, its critical path at speed 1, and that job."""
    lasts: dict[str, int] = {}
    path: dict[str, float] = {}
    took: dict[str, float] = defaultdict(float)
    critical: dict[str, float] = defaultdict(float)
    for attempt in run.attempts:  # in order of ending, so parents come first
        if attempt.outcome == "done" and (job := run.trace.jobs[attempt.job]).workflow:
            path[job.id] = job.runtime_s + max((path.get(parent, 0.0) for parent in job.parents), default=0.0)
            critical[job.workflow] = max(critical[job.workflow], path[job.id])
            took[job.workflow] = max(took[job.workflow], attempt.end - job.submit_s)
            lasts[job.workflow] = attempt.job
    return np.array(list(took.values())), np.array(list(critical.values())), list(lasts.values())


def _jain(delays: Column, owners: list[str]) -> float:
    """1 if all owners are delayed alike on average, and 1/n if only one of n is."""
    if not delays.any():
        return 1.0
    _, whose = np.unique(owners, return_inverse=True)
    means = np.bincount(whose, delays) / np.bincount(whose)
    return float(means.sum() ** 2 / (len(means) * (means**2).sum()))


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
