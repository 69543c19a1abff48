"""`overlay simulate`."""

from pathlib import Path
from typing import BinaryIO

import click
from click.core import ParameterSource

from overlay.cli.options import carbon_price_option, config_option, format_option, json_option, max_delay_option

FILE = click.Path(path_type=Path)


@click.command()
@config_option
@click.option("--trace", type=FILE, metavar="FILE", help="A job log: SWF, condor_history, sacct, WfFormat or CSV.")
@format_option
@click.option(
    "--snapshot", type=click.File("rb"), metavar="FILE", help="Start from this snapshot; - is standard input."
)
@click.option("--replay", type=FILE, metavar="FILE", help="Compare what the policy would have done in these snapshots.")
@click.option("--policy", metavar="NAME", help="Instead of the configured one.")
@click.option(
    "--without",
    type=click.Choice(["prediction", "routing", "backfill", "locality"]),
    multiple=True,
    help="Turn this part of the policy off. May be repeated.",
)
@click.option("--hide-declared", is_flag=True, help="Run the trace as if no job declared a run time.")
@max_delay_option
@carbon_price_option
@click.option("--seed", type=int, default=0, help="For the faults under `twin:`, and the generated load.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="For the records and report.html."
)
@json_option
@click.pass_context
def simulate(
    context: click.Context,
    path: Path,
    trace: Path | None,
    trace_format: str | None,
    snapshot: BinaryIO | None,
    replay: Path | None,
    policy: str | None,
    without: tuple[str, ...],
    hide_declared: bool,
    max_delay_s: float,
    carbon_price: float | None,
    seed: int,
    out: Path | None,
    as_json: bool,
) -> None:
    """Run a policy in the twin.

    Without a trace or snapshot the load is generated, and without -c as well the federation is a bundled example.
    """
    from msgspec.structs import replace

    from overlay.cli import twin_printing
    from overlay.cli.progress import progress_bar
    from overlay.setup import load_setup
    from overlay.twin import engine, scenario
    from overlay.twin.figures import figures
    from overlay.twin.output import make_folder, write_run
    from overlay.twin.replay import replay as replay_snapshots
    from overlay.twin.tuned import settings_for

    if (given := sum(source is not None for source in (trace, snapshot, replay))) > 1:
        raise click.UsageError("Give only one of --trace, --snapshot and --replay.")
    if (trace_format or hide_declared) and not trace:
        raise click.UsageError(f"{'--format' if trace_format else '--hide-declared'} goes with --trace.")
    switches = dict.fromkeys(without, False)
    if replay:
        if out or max_delay_s or seed or carbon_price is not None:
            raise click.UsageError(
                "A replay runs no jobs, so --out, --max-delay, --carbon-price and --seed do not apply."
            )
        configured = replace(load_setup(path, credentials=False).policy, **switches)
        comparisons = list(replay_snapshots(replay, settings_for(policy or configured.name, configured)))
        twin_printing.print_replay(comparisons, as_json)
        return

    use_example = not given and context.get_parameter_source("path") is ParameterSource.DEFAULT
    case = scenario.choose(None if use_example else path, trace, trace_format, snapshot, seed)
    if hide_declared:
        case.trace.jobs = [replace(job, declared_s=None) for job in case.trace.jobs]
    settings = replace(case.settings(policy), **switches)
    if carbon_price is not None:
        settings = replace(settings, carbon_price=carbon_price)
    if out:
        make_folder(out)
    with progress_bar(f"Simulating {settings.name}: jobs", len(case.trace.jobs)) as update:
        run = engine.simulate(
            case.world,
            case.trace,
            settings,
            seed=seed,
            start=case.start,
            max_delay_s=max_delay_s,
            watch=lambda _, __, settled: update(settled),
        )
    result = figures(run, max_delay_s=max_delay_s, carbon_price=carbon_price)
    twin_printing.print_run(case.title, run, result, as_json)
    if out:
        click.echo(f"Wrote the records, and {write_run(out, case.title, run, result)}.", err=True)
    elif not as_json:
        click.echo("For plots, add --out DIR.", err=True)
