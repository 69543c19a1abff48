"""Two heuristics that place each task once: HEFT and OLB."""

from heapq import heappop, heappush
from statistics import fmean

from overlay.twin.solvers.encoding import Calendar
from overlay.twin.solvers.problem import Answer, Effort, Problem


def heft(problem: Problem, _: Effort) -> Answer:
    """The task with the longest mean way to the end goes next, to where it ends first, into a gap if one fits."""
    count, apart = len(problem.tasks), len(problem.sites) > 1
    ranks = [0.0] * count
    for t in reversed(range(count)):
        ranks[t] += fmean(problem.times[t].values())
        for parent, lags in problem.parents[t]:
            ranks[parent] = max(ranks[parent], ranks[t] + apart * fmean(lags))
    calendars = [Calendar(site.cores) for site in problem.sites]
    sites, ends = [0] * count, [0] * count
    for t in sorted(range(count), key=lambda t: -ranks[t]):
        ends[t], sites[t] = min(
            (calendars[s].first_gap(problem.cores[t], problem.ready_at(t, s, sites, ends), time_ms) + time_ms, s)
            for s, time_ms in problem.times[t].items()
        )
        calendars[sites[t]].book(problem.cores[t], ends[t] - problem.times[t][sites[t]], ends[t])
    return Answer(problem.schedule(sites, ends))


def olb(problem: Problem, _: Effort) -> Answer:
    """The task that is ready first goes to the site that is free first, whatever its speed and the transfers."""
    free_at = [[0] * site.cores for site in problem.sites]  # of each core, the earliest first
    sites, ends = [0] * len(problem.tasks), [0] * len(problem.tasks)
    unplaced = [len(parents) for parents in problem.parents]
    ready = [(0, t) for t, count in enumerate(unplaced) if not count]
    while ready:
        width = problem.cores[t := heappop(ready)[1]]
        free, site = min((free_at[s][width - 1], s) for s in problem.times[t])
        sites[t], ends[t] = site, max(free, problem.ready_at(t, site, sites, ends)) + problem.times[t][site]
        free_at[site] = sorted(free_at[site][width:] + [ends[t]] * width)
        for child in problem.children[t]:
            unplaced[child] -= 1
            if not unplaced[child]:
                heappush(ready, (max(ends[parent] for parent, _ in problem.parents[child]), child))
    return Answer(problem.schedule(sites, ends))
