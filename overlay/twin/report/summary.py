"""A run, reduced to what its report shows: small enough to send between processes."""

from collections import defaultdict

import numpy as np
from msgspec import Struct

from overlay.model.snapshot import PolicySettings
from overlay.signals.series import Series
from overlay.twin.figures import Column, Figures, waits
from overlay.twin.records import Run

BINS = 240
WAIT_SHARES = np.linspace(0, 1, 401)
_ONE = Series.constant(1.0)


class SiteSeries(Struct, frozen=True, kw_only=True):
    held: Column  # mean cores in each bin
    busy: Column
    money: Column  # so far, at each edge
    carbon_kg: Column


class Summary(Struct, frozen=True, kw_only=True):
    label: str
    figures: Figures
    policy: PolicySettings
    edges: Column  # of the bins, in Unix time
    waiting: Column  # mean cores in each bin
    running: Column
    sites: dict[str, SiteSeries]
    wait_quantiles_s: Column  # at WAIT_SHARES; empty if no job finished
    unfinished: dict[str, int]  # jobs, by reason
    left_out: dict[str, int]  # rows of the trace, by reason
    notes: list[str]


def summarise(run: Run, figures: Figures, label: str) -> Summary:
    epoch, jobs = run.trace.epoch, run.trace.jobs
    # By site, then shape: rows of start, end and cores.
    held: dict[tuple[str, str], list[tuple[float, float, int]]] = defaultdict(list)
    busy: dict[tuple[str, str], list[tuple[float, float, int]]] = defaultdict(list)
    places = {drone.drone: (drone.site, drone.shape) for drone in run.drones}
    for drone in run.drones:
        if drone.started is not None:
            cores = run.world.sites[drone.site].config.shapes[drone.shape].held_cores
            held[drone.site, drone.shape].append((drone.started, drone.ended, cores))
    # A killed job waits again from the kill. A run does not say when a job was given up, so that last wait is left out.
    queued, since = [], [ready or 0.0 for ready in run.ready_s]
    for index, drone_name, start, end, _ in run.attempts:
        busy[places[drone_name]].append((start, end, jobs[index].cores))
        queued.append((since[index], start, jobs[index].cores))
        since[index] = end

    groups = [queued, *held.values(), *busy.values()]
    first = min((row[0] for rows in groups for row in rows), default=jobs[0].submit_s if jobs else 0.0)
    last = max((row[1] for rows in groups for row in rows), default=first)
    bins = _Bins(epoch, np.linspace(first, max(last, first + run.world.setup.config.cycle_s), BINS + 1))

    sites = {}
    for name, site in run.world.sites.items():
        held_s, busy_s, money, carbon_kg = np.zeros((4, BINS + 1))
        for shape_name, shape in site.config.shapes.items():
            drones, attempts = held[name, shape_name], busy[name, shape_name]
            held_s += (core_seconds := bins.so_far(drones))
            busy_s += bins.so_far(attempts)
            money += core_seconds * shape.core_price / 3600
            if watts := shape.watts:
                for total, signal, unit in ((carbon_kg, site.carbon, 3.6e9), (money, site.electricity, 3.6e6)):
                    idle, extra = bins.so_far(drones, signal), bins.so_far(attempts, signal)
                    total += site.config.pue * (watts.idle * idle + (watts.busy - watts.idle) * extra) / unit
        sites[name] = SiteSeries(held=bins.means(held_s), busy=bins.means(busy_s), money=money, carbon_kg=carbon_kg)

    _, waited = waits(run)
    return Summary(
        label=label,
        figures=figures,
        policy=run.policy,
        edges=epoch + bins.edges,
        waiting=bins.means(bins.so_far(queued)),
        running=sum((series.busy for series in sites.values()), np.zeros(BINS)),
        sites=sites,
        wait_quantiles_s=np.quantile(waited, WAIT_SHARES, method="inverted_cdf") if len(waited) else waited,
        unfinished=run.unfinished,
        left_out=run.trace.left_out,
        notes=[*run.trace.notes, *run.world.notes(epoch + first, epoch + last), *run.failure_notes],
    )


class _Bins(Struct, frozen=True):
    epoch: float
    edges: Column  # from the epoch

    def so_far(self, spans: list[tuple[float, float, int]], signal: Series = _ONE) -> Column:
        """The exact integral of cores times the signal, up to each edge. The spans are start, end and cores."""
        start, end, cores = np.array(spans, dtype=np.float64).reshape(-1, 3).T
        # A span is a step up and a step down, each of which lasts for ever: so no span is cut into bins.
        times, steps = np.concatenate([start, end]), np.concatenate([cores, -cores])
        area, area_at_edges = (signal.integral(self.epoch + self.edges[0], self.epoch + t) for t in (times, self.edges))
        next_edge = np.searchsorted(self.edges, times)
        level, before = (np.bincount(next_edge, weights, BINS + 1).cumsum() for weights in (steps, steps * area))
        return np.asarray(level * area_at_edges - before, dtype=np.float64)

    def means(self, so_far: Column) -> Column:
        return np.maximum(np.diff(so_far) / np.diff(self.edges), 0)
