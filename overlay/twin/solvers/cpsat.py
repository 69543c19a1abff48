"""A constraint program on OR-Tools' CP-SAT: an optional interval for each task at each site."""

import math

from ortools.sat.python import cp_model

from overlay.twin.solvers.bounds import Bounds
from overlay.twin.solvers.problem import Answer, Effort, Problem


def solve(problem: Problem, effort: Effort) -> Answer:
    model, bounds = cp_model.CpModel(), Bounds(problem)
    one_by_one = sum(max(times.values()) for times in problem.times)
    one_by_one += sum(max((max(lags) for _, lags in parents), default=0) for parents in problem.parents)
    makespan = model.new_int_var(math.floor(bounds.makespan_ms), one_by_one, "")
    starts = [model.new_int_var(head, one_by_one, "") for head in bounds.heads]
    ends = [model.new_int_var(0, one_by_one, "") for _ in starts]
    at = [{s: model.new_bool_var("") for s in times} for times in problem.times]
    for t, times in enumerate(problem.times):
        model.add_exactly_one(at[t].values())
        model.add(ends[t] == starts[t] + sum(times[s] * chosen for s, chosen in at[t].items()))
        model.add(ends[t] >= starts[t] + problem.least[t])
        model.add(makespan >= ends[t] + bounds.tails[t])
        for parent, lags in problem.parents[t]:
            model.add(starts[t] >= ends[parent])
            for s in (s for s in times if lags[s]):
                apart = [at[t][s], ~at[parent][s]] if s in at[parent] else [at[t][s]]
                model.add(starts[t] >= ends[parent] + lags[s]).only_enforce_if(apart)
    for s, site in enumerate(problem.sites):
        able = {t: times[s] for t, times in enumerate(problem.times) if s in times}
        runs = [model.new_optional_fixed_size_interval_var(starts[t], ms, at[t][s], "") for t, ms in able.items()]
        model.add_cumulative(runs, [problem.cores[t] for t in able], site.cores)
        for window in bounds.windows:
            work = sum(able[t] * problem.cores[t] * at[t][s] for t in window.tasks if t in able)
            model.add(site.cores * (makespan - window.margins_ms) >= work)
    model.minimize(makespan)
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = effort.time_limit_s
    solver.parameters.random_seed = effort.seed
    solver.parameters.catch_sigint_signal = False
    # Its whole portfolio of strategies, on one core like every other solver.
    solver.parameters.num_workers, solver.parameters.interleave_search = 1, True
    if (status := solver.solve(model)) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return Answer(None, cut_short=status == cp_model.UNKNOWN)
    sites = [next(s for s, chosen in its.items() if solver.value(chosen)) for its in at]
    schedule = problem.schedule(sites, [solver.value(end) for end in ends])
    return Answer(schedule, solver.best_objective_bound, status != cp_model.OPTIMAL)
