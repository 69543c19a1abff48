"""How far the default policy's plans are from the optimum, on the snapshots of simulated runs that can be solved."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from random import Random

import click
import numpy as np

from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.policy.exact.policy import problem_of
from overlay.policy.exact.problem import Choice, Problem
from overlay.policy.exact.program import Program
from overlay.policy.overlay import provision
from overlay.policy.placement import Placement
from overlay.setup import load_setup
from overlay.twin.bench.federations import FEDERATIONS, load_federation
from overlay.twin.bench.load import PATTERNS, generate
from overlay.twin.bench.matrix import LOADS
from overlay.twin.bench.tune import first_days
from overlay.twin.engine import simulate
from overlay.twin.traces.read import read_trace
from overlay.twin.traces.trace import Trace
from overlay.twin.world import World, load_world

MOST_CHOICES, MOST_NODES = 400, 5000


def snapshots(world: World, trace: Trace) -> list[Snapshot]:
    """Those in which a job is first seen: in the others, earlier plans are only repeated."""
    found: list[Snapshot] = []
    before: dict[str, int] = {}

    def watch(snapshot: Snapshot, _: Plan, __: int) -> None:
        nonlocal before
        if any(job.count > before.get(job.id, 0) for job in snapshot.jobs):
            found.append(snapshot)
        before = {job.id: job.count for job in snapshot.jobs}

    simulate(world, trace, world.setup.policy, watch=watch)
    return found


def stakes(problem: Problem, best: Choice) -> tuple[float, float]:
    """Both plans' costs, without the jobs that both leave waiting, whose price would only thin the gap."""
    shared = 0.0
    for demand in problem.demands:
        placed = sum(count for (_, key), count in best.items() if key == demand.job.id)
        shared += demand.waiting * (demand.most - placed)
    return problem.cost(problem.usual) - shared, problem.cost(best) - shared


def measure(name: str, taken: list[Snapshot], *, last_jobs: bool) -> list[float]:
    costs, unsolved = [], 0
    for snapshot in taken:
        provision(usual := Placement(snapshot))
        if not usual.rooms and not usual.launches:
            continue
        problem = problem_of(usual, MOST_CHOICES, last_jobs=last_jobs)
        choice, proven = Program(problem).solve(most_nodes=MOST_NODES, time_limit_s=None) if problem else (None, False)
        if problem and choice and proven:
            costs.append(stakes(problem, choice))
        elif problem and not proven:
            unsolved += 1
    usual_costs, best_costs = np.array(costs).T
    gaps = 100 * (usual_costs / best_costs - 1)
    summed = usual_costs.sum() / best_costs.sum() - 1
    click.echo(
        f"| {name} | {len(gaps)} | {unsolved} | {gaps.mean():.1f}% | {summed:.1%}"
        f" | {np.percentile(gaps, 95):.0f}% | {(gaps < 0.1).mean():.0%} |"
    )
    return list(gaps)


def runs(path: Path | None, traces: tuple[Path, ...], days: float, seed: int) -> Iterator[tuple[str, list[Snapshot]]]:
    if path:
        world = load_world(load_setup(path, credentials=False))
        yield from ((trace.name, snapshots(world, first_days(read_trace(trace, None), days))) for trace in traces)
        return
    for name in FEDERATIONS:
        world = load_federation(name)
        loads = (generate(world, pattern, load, seed, 12).trace for pattern, load in product(PATTERNS, LOADS))
        yield name, [snapshot for trace in loads for snapshot in snapshots(world, trace)]


@click.command(help=__doc__)
@click.option("-c", "--config", "path", type=click.Path(path_type=Path), help="Else the federations of the matrix.")
@click.argument("traces", nargs=-1, type=click.Path(path_type=Path))
@click.option("--days", default=4.0, help="Of each trace.")
@click.option("--sample", default=200, help="Snapshots for each row, drawn at random.")
@click.option("--seed", default=0)
@click.option("--last-jobs", is_flag=True, help="Price the plans as if no other job would ever come.")
def main(path: Path | None, traces: tuple[Path, ...], days: float, sample: int, seed: int, last_jobs: bool) -> None:
    click.echo("| Runs | Solved | Not proven | Mean gap | Gap of the sums | 95th percentile | At the optimum |")
    gaps = []
    for name, taken in runs(path, traces, days, seed):
        gaps += measure(name, Random(seed).sample(taken, min(sample, len(taken))), last_jobs=last_jobs)
    click.echo(f"Over all {len(gaps)}, the mean gap is {np.mean(gaps):.1f}%.")


if __name__ == "__main__":
    main()
