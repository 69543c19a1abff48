"""`overlay tune`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from overlay.cli.bench import FILE, Between, names_option, processes_option, run_tasks, slo_option
from overlay.cli.options import config_option, format_option, json_option

if TYPE_CHECKING:
    from overlay.twin.bench.advice import Advice, Verdict


@click.command()
@config_option
@click.option("--trace", type=FILE, required=True, metavar="FILE", help="Your job history.")
@format_option
@click.option("--days", type=Between(0.5, 3660), metavar="N", help="Use only so many of its last days.")
@names_option("--policy", "policies", "all but exact, spade and quota; these are judged too, with their usual settings")
@slo_option
@processes_option
@json_option
def tune(
    path: Path,
    trace: Path,
    trace_format: str | None,
    days: float | None,
    policies: Sequence[str],
    slo_s: float,
    processes: int | None,
    as_json: bool,
) -> None:
    """Find the default policy's best options for your own jobs, and say what they would save. Changes nothing."""
    from overlay.cli.tables import print_json
    from overlay.policy.decide import WITHOUT_DELAYS
    from overlay.setup import load_setup
    from overlay.twin.bench.advice import Tuning, last_days
    from overlay.twin.bench.standings import failure_warning
    from overlay.twin.traces.read import read_trace
    from overlay.twin.world import load_world

    world, history = load_world(load_setup(path, credentials=False)), read_trace(trace, trace_format)
    others = policies or [name for name in WITHOUT_DELAYS if name != "exact"]
    tuning = Tuning(world, last_days(history, days) if days else history, others, slo_s)
    advice = tuning.conclude(run_tasks("The search and the runs", tuning.tasks(), processes))
    for verdict in advice.verdicts:
        if verdict.failed_plans:
            click.echo(failure_warning(verdict.name, verdict.failed_plans), err=True)
    (print_json if as_json else _print_advice)(advice)


def _print_advice(advice: "Advice") -> None:
    import yaml

    from overlay.cli.tables import print_table
    from overlay.twin.bench.advice import TUNED

    click.echo(
        f"{len(advice.trials)} settings were tried on the first {advice.searched_jobs:,} jobs."
        f" On the {advice.judged_jobs:,} after those:\n"
    )
    rows = [(v.name, f"{v.bill:,.2f}", _gain(v), f"{v.met_slo:.1%}", f"{v.unfinished:,}") for v in advice.verdicts]
    print_table(("POLICY", "BILL", "SAVES", "WITHIN THE SLO", "UNFINISHED"), rows)
    tuned = next(verdict for verdict in advice.verdicts if verdict.name == TUNED)
    if advice.change:
        click.echo(f"\nExpect to save {_gain(tuned)} with these keys.{_doubt(tuned)}\n")
        click.echo(yaml.safe_dump(advice.change, sort_keys=False), nl=False)
    else:
        click.echo("\nThe best options for the earlier jobs save nothing on the later ones. Keep yours.")
    if other := advice.better:
        click.echo(f"\n{other.name} would suit this history better, and save {_gain(other)}.{_doubt(other)}\n")
        click.echo(yaml.safe_dump(advice.better_change, sort_keys=False), nl=False)
    else:
        click.echo("\nNo other policy would suit this history better.")


def _gain(verdict: "Verdict") -> str:
    return f"{verdict.gain.mean:z.1%} ±{100 * (verdict.gain.margin or 0):.1f}"


def _doubt(verdict: "Verdict") -> str:
    return "" if verdict.is_sure else " That could be chance: a longer history would tell."
