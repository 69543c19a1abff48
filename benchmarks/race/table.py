"""Results as a Markdown table, and held to the target."""

from collections import defaultdict
from statistics import mean

from benchmarks.race.heat import OVERLAY, Result
from benchmarks.race.workloads import NAMES

COLUMNS = {
    "Allocated": lambda run: run.figures.allocated,
    "Wasted": lambda run: run.figures.wasted,
    "Of it, empty": lambda run: run.figures.empty,
    "Wasted before": lambda run: run.figures.wasted_before,
    "Drones": lambda run: run.figures.drones,
    "Unused": lambda run: run.figures.unused,
    "First job": lambda run: run.figures.first_job_s,
    "Makespan": lambda run: run.figures.makespan_s,
    "Restarts": lambda run: run.figures.restarts,
    "SSH commands": lambda run: run.ssh_commands,
    "Slurm requests": lambda run: run.slurm_requests,
}


def table(results: list[Result]) -> str:
    groups = defaultdict(list)
    for run in sorted(results, key=lambda run: (NAMES.index(run.workload), run.tool != OVERLAY, run.tool)):
        groups[run.workload, run.tool].append(run)
    rows = [["Workload", "Tool", *COLUMNS], ["---"] * (2 + len(COLUMNS))]
    verdicts = []
    for (name, tool), runs in groups.items():
        label = tool if tool == OVERLAY else f"TARDIS `{tool}`"
        rows.append([name, label, *(_spread([column(run) for run in runs]) for column in COLUMNS.values())])
        if tool != OVERLAY and (ours := groups.get((name, OVERLAY))):
            verdicts.append(f"{name}, against {tool}: {verdict(ours, runs)}")
    loads = [run.load for run in results]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", *verdicts, f"Load average: {_spread(loads)}"])


def verdict(ours: list[Result], theirs: list[Result]) -> str:
    waste, makespan = (
        mean(map(COLUMNS[name], ours)) / mean(map(COLUMNS[name], theirs)) for name in ("Wasted", "Makespan")
    )
    met = "met" if 3 * waste <= 1 and makespan <= 1 else "missed"
    return f"{waste:.2f} of its waste, {makespan:.2f} of its makespan. The target is {met}."


def _spread(values: list[float]) -> str:
    return f"{mean(values):.0f}" + (f" ({min(values):g}-{max(values):g})" if len(set(values)) > 1 else "")
