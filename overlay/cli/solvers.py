"""`overlay bench solvers`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from overlay.cli.bench import FILE, processes_option
from overlay.cli.options import DURATION, json_option

if TYPE_CHECKING:
    from overlay.twin.solvers.contest import Report, Result


@click.command()
@click.argument("paths", type=FILE, nargs=-1, metavar="[WORKFLOW]...")
@click.option("--federation", metavar="NAME", help="A bundled one. Default: unlike.")
@click.option("-c", "--config", type=FILE, metavar="FILE", help="Use this configuration's sites instead.")
@click.option(
    "--cores", type=click.IntRange(1, 4096), metavar="N", help="That each site lends. Default: 2, or the widest task's."
)
@click.option(
    "--solver",
    "names",
    multiple=True,
    metavar="NAME",
    help="May be repeated. Default: milp, cp-sat, heft, olb, genetic, annealing, swarm and ant-colony.",
)
@click.option("--transfers/--no-transfers", default=None, help="Only with or without transfer times. Default: both.")
@click.option("--time-limit", "limit_s", type=DURATION, default="10s", show_default=True, help="For each solver's run.")
@click.option(
    "--evaluations", type=click.IntRange(1), default=5000, show_default=True, metavar="N", help="For each search."
)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, show_default=True, metavar="N")
@processes_option
@json_option
def solvers(
    paths: Sequence[Path],
    federation: str | None,
    config: Path | None,
    cores: int | None,
    names: Sequence[str],
    transfers: bool | None,
    limit_s: float,
    evaluations: int,
    seed: int,
    processes: int | None,
    as_json: bool,
) -> None:
    """Map WfFormat workflows, or a small example, onto a federation with exact solvers, heuristics and searches."""
    from overlay.cli.progress import progress_bar
    from overlay.cli.tables import print_json
    from overlay.setup import load_setup
    from overlay.twin.bench.federations import load_federation
    from overlay.twin.bench.workers import run_all
    from overlay.twin.solvers import contest
    from overlay.twin.solvers.problem import Effort, lenders
    from overlay.twin.solvers.workflow import example, read_workflow
    from overlay.twin.world import load_world

    if federation and config:
        raise click.UsageError("Give --federation or -c, not both.")
    if not limit_s:
        raise click.UsageError("--time-limit must be longer than 0.")
    chosen, notes = contest.choose(list(dict.fromkeys(name.lower() for name in names)))
    world = load_world(load_setup(config, credentials=False)) if config else load_federation(federation or "unlike")
    cases = [
        contest.Case(workflow, lenders(world, workflow, cores), timed)
        for workflow in [read_workflow(path) for path in dict.fromkeys(paths)] or [example()]
        for timed in ((False, True) if transfers is None else (transfers,))
    ]
    tasks = contest.tasks(cases, chosen, Effort(limit_s, evaluations, seed))
    with progress_bar("Runs", len(tasks)) as update:
        attempts = run_all(tasks, processes, update)
    report = contest.conclude(world.setup.config.name, cases, chosen, attempts, notes)
    (print_json if as_json else _print)(report)


def _print(report: "Report") -> None:
    from overlay.cli.tables import print_table
    from overlay.model.wording import counted, one_line

    for case in report.cases:
        lent = ", ".join(f"{cores} at {site}" for site, cores in case.cores.items())
        click.echo(f"{one_line(case.workflow)}, {'with' if case.transfers else 'without'} transfer times")
        click.echo(f"{counted(case.tasks, 'task')}. Cores: {lent}.", nl=False)
        click.echo(f" {'The optimum is' if case.is_optimum else 'No schedule beats'} {case.bound_s:,.1f} s.\n")
        gap = "ABOVE OPTIMUM %" if case.is_optimum else "ABOVE BOUND %"
        print_table(("SOLVER", "MAKESPAN S", gap, "CPU S", "NOTE"), map(_row, case.results))
        click.echo()
    if report.standings[0].cases > 1:
        rows = [
            (
                *(each.solver, "yes" if each.transfers else "no", f"{each.solved}/{each.cases}", each.best),
                *(_percent(each.mean_gap), _percent(each.worst_gap), f"{each.mean_cpu_s:.3f}"),
            )
            for each in report.standings
        ]
        print_table(("SOLVER", "TRANSFERS", "SOLVED", "BEST IN", "MEAN GAP %", "WORST GAP %", "MEAN CPU S"), rows)
    for note in report.notes:
        click.echo(f"note: {one_line(note, 2000)}")


def _row(result: "Result") -> tuple[str, ...]:
    makespan = "no schedule" if result.makespan_s is None else f"{result.makespan_s:,.1f}"
    note = "stopped at the time limit" if result.cut_short else ""
    return result.solver, makespan, _percent(result.gap), f"{result.cpu_s:.3f}", note


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}"
