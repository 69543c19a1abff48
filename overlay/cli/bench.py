"""`overlay bench` and `overlay compare`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from overlay.cli.options import DURATION, carbon_price_option, format_option, json_option, max_delay_option

T = TypeVar("T")
FILE = click.Path(path_type=Path)


class Between(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = float(super().convert(value, param, ctx))
        if number != number:  # which is neither above nor below any bound
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def _once(_: click.Context, __: click.Parameter, values: Sequence[T]) -> tuple[T, ...]:
    """What is named twice must not count as two samples."""
    return tuple(dict.fromkeys(values))


def names_option(flag: str, name: str, default: str = "all") -> Callable[[Callable[..., None]], Callable[..., None]]:
    text = f"May be repeated. Default: {default}."
    return click.option(flag, name, multiple=True, callback=_once, metavar="NAME", help=text)


slo_option = click.option(
    "--slo", "slo_s", type=DURATION, default="15m", show_default=True, help="The SLO's limit on a job's wait."
)
window_option = click.option(
    "--window",
    type=click.IntRange(0, 10**9),
    default=50,
    show_default=True,
    metavar="CYCLES",
    help="Left out of the steady state after the start and after each change of load.",
)
processes_option = click.option("--processes", type=click.IntRange(1, 1024), metavar="N", help="Default: all cores.")
out_option = click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Write report.html here."
)


@click.group(invoke_without_command=True)
@names_option("--federation", "federations", "one-site, alike, unlike, tiers and gpu-mix")
@names_option("--pattern", "patterns", "constant, burst, step, sine and random-walk")
@click.option(
    "--load",
    "loads",
    type=Between(0.01, 2),
    multiple=True,
    callback=_once,
    metavar="SHARE",
    help="Of the federation's cores. May be repeated. Default: 0.3 and 0.8.",
)
@names_option("--policy", "policies")
@click.option("--seeds", type=click.IntRange(1, 1000), default=4, show_default=True, metavar="N", help="For each cell.")
@click.option("--hours", type=Between(0.1, 744), default=24, show_default=True, metavar="N", help="Of submissions.")
@slo_option
@window_option
@click.option("--closed-loop", is_flag=True, help="An owner submits nothing while one of their jobs misses the SLO.")
@click.option(
    "--modes",
    type=click.Choice(["on", "off"], case_sensitive=False),
    help="Give jobs deadlines, with or without reduced modes, and score latency, throughput and quality.",
)
@processes_option
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="For runs.csv and report.html."
)
@json_option
@click.pass_context
def bench(
    context: click.Context,
    federations: Sequence[str],
    patterns: Sequence[str],
    loads: Sequence[float],
    policies: Sequence[str],
    seeds: int,
    hours: float,
    slo_s: float,
    window: int,
    closed_loop: bool,
    modes: str | None,
    processes: int | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Rank the policies on bundled federations under generated loads."""
    if command := context.invoked_subcommand:
        if any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in context.params):
            raise click.UsageError(f"Options before `{command}` would be ignored. Put its own after it.")
        return
    from overlay.cli import bench_printing
    from overlay.cli.tables import print_json
    from overlay.policy.decide import WITHOUT_DELAYS
    from overlay.twin.bench.federations import FEDERATIONS
    from overlay.twin.bench.load import PATTERNS
    from overlay.twin.bench.matrix import LOADS, Matrix, conclude, write_runs
    from overlay.twin.output import make_folder

    matrix = Matrix(
        federations=federations or FEDERATIONS,
        patterns=patterns or tuple(PATTERNS),
        loads=loads or LOADS,
        policies=policies or WITHOUT_DELAYS,
        seeds=seeds,
        hours=hours,
        slo_s=slo_s,
        window_cycles=window,
        closed_loop=closed_loop,
        modes=None if modes is None else modes == "on",
    )
    tasks = matrix.tasks()
    if out:
        make_folder(out)
    results = run_tasks("Runs", tasks, processes)
    found = conclude(matrix, results)
    if as_json:
        print_json(found)
    else:
        bench_printing.print_standings(found.overall, found.groups, found.notes, found.cells, found.service)
    bench_printing.print_warnings(found.overall)
    if out:
        with writing(out):
            write_runs(out / "runs.csv", matrix, results)
            bench_printing.report(
                out,
                "The benchmark matrix",
                found.overall,
                found.groups,
                found.notes,
                cells=found.cells,
                service=found.service,
            )


@bench.command()
@names_option("--federation", "federations")
@names_option("--policy", "policies", "all rivals")
@click.option("-c", "--config", "path", type=FILE, metavar="FILE", help='With --trace: tune the scenario "logs".')
@click.option("--trace", "traces", type=FILE, multiple=True, callback=_once, metavar="FILE", help="May be repeated.")
@format_option
@click.option("--days", type=Between(0.01, 3660), metavar="N", help="Use only the start of each trace.")
@processes_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="tuned.json",
    show_default=True,
    help="The record of every trial. Its other searches are kept.",
)
def tune(
    federations: Sequence[str],
    policies: Sequence[str],
    path: Path | None,
    traces: Sequence[Path],
    trace_format: str | None,
    days: float | None,
    processes: int | None,
    out: Path,
) -> None:
    """Search for the settings that give each rival its lowest bill."""
    from overlay.cli.bench_printing import print_searches
    from overlay.setup import load_setup
    from overlay.twin.bench import tune as tuning
    from overlay.twin.bench.federations import FEDERATIONS
    from overlay.twin.output import make_folder
    from overlay.twin.traces.read import read_trace
    from overlay.twin.tuned import LOGS
    from overlay.twin.world import load_world

    if (path or traces or days or trace_format) and not (path and traces and not federations):
        raise click.UsageError("To tune on job logs, give both -c and --trace, and no --federation.")
    if unknown := [name for name in policies if name not in tuning.LADDERS]:
        raise click.UsageError(f'"{unknown[0]}" is not tuned. Use one of: {", ".join(tuning.LADDERS)}.')
    policies = policies or tuple(tuning.LADDERS)
    if path:
        world, logs = load_world(load_setup(path, credentials=False)), [read_trace(t, trace_format) for t in traces]
        logs = [tuning.first_days(log, days) if days else log for log in logs]
        tasks = {(LOGS, policy): tuning.task(world, logs, policy) for policy in policies}
    else:
        tasks = {}
        for policy in policies:
            for federation in federations or FEDERATIONS:
                tasks |= tuning.federation_tasks(federation, policy)
    make_folder(out.parent)
    with writing(out):
        tuning.write_searches(out, {})  # a bad file is better found before the search than after it
    found: tuning.Searches = {}
    for (scenario, policy), trials in zip(tasks, run_tasks("Searches", list(tasks.values()), processes), strict=True):
        found.setdefault(scenario, {})[policy] = trials
    print_searches(found)
    with writing(out):
        tuning.write_searches(out, found)
    click.echo(f"Wrote {out}.", err=True)


@click.command()
@click.option(
    "-c",
    "--config",
    "paths",
    type=FILE,
    multiple=True,
    callback=_once,
    required=True,
    metavar="FILE",
    help="A configuration. May be repeated.",
)
@click.option("--trace", type=FILE, required=True, metavar="FILE", help="A job log.")
@format_option
@names_option("--policy", "policies", "all for one configuration, and each one's own for several")
@max_delay_option
@carbon_price_option
@slo_option
@window_option
@click.option("--block", "block_s", type=DURATION, default="1d", show_default=True, help="The length of one sample.")
@processes_option
@out_option
@json_option
def compare(
    paths: Sequence[Path],
    trace: Path,
    trace_format: str | None,
    policies: Sequence[str],
    max_delay_s: float,
    carbon_price: float | None,
    slo_s: float,
    window: int,
    block_s: float,
    processes: int | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Rank configurations and policies on your own job log."""
    from overlay.cli import bench_printing
    from overlay.cli.tables import print_json
    from overlay.twin.bench.compare import Contest, contenders
    from overlay.twin.output import make_folder
    from overlay.twin.traces.read import read_trace

    if not block_s:
        raise click.UsageError("--block must be longer than 0.")
    contest = Contest(
        contenders=contenders(paths, policies, delays=max_delay_s > 0),
        trace=read_trace(trace, trace_format),
        slo_s=slo_s,
        window_cycles=window,
        block_s=block_s,
        max_delay_s=max_delay_s,
        carbon_price=carbon_price,
    )
    tasks = contest.tasks()
    if out:
        make_folder(out)
    outcomes = run_tasks("Runs", tasks, processes)
    found = contest.conclude(outcomes)
    if as_json:
        print_json(found)
    else:
        left_out = [f"Rows of the trace left out ({rows:,}): {why}" for why, rows in found.left_out.items()]
        bench_printing.print_standings(found.overall, {}, [*found.notes, *left_out])
    bench_printing.print_warnings(found.overall)
    if out:
        with writing(out):
            summaries = [summary for _, summary in outcomes]
            bench_printing.report(out, f"A comparison on {trace.name}", found.overall, {}, found.notes, summaries)


def run_tasks(what: str, tasks: Sequence[Callable[[], T]], processes: int | None) -> list[T]:
    from overlay.cli.progress import progress_bar
    from overlay.twin.bench.workers import run_all

    with progress_bar(what, len(tasks)) as update:
        return run_all(tasks, processes, update)


@contextmanager
def writing(out: Path) -> Iterator[None]:
    from overlay.model.errors import Failure

    try:
        yield
    except OSError as error:
        raise Failure(f"{error.filename or out}: {error.strerror}. Choose another --out.") from None
