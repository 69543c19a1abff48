"""What has been learnt, as people read it."""

from collections.abc import Sequence

import click

from overlay.cli.tables import print_table
from overlay.daemon.training import Knowledge, Trained
from overlay.model.history import EnergySource, JobRun
from overlay.model.wording import counted, moment, span
from overlay.predict.predictor import Report

SOURCES: dict[EnergySource, str] = {
    "slurm": "measured by Slurm",
    "rapl": "measured by RAPL",
    "modelled": "modelled from watts",
}


def print_trained(trained: Trained) -> None:
    click.echo(f"Read {counted(trained.stored_runs, 'stored run')}, and {trained.pool_runs} more from the pool.")
    click.echo(trained.reason)
    click.echo(f"Promoted, and written to {trained.file}." if trained.promoted else "Nothing was promoted.")


def print_knowledge(known: Knowledge) -> None:
    report = known.predictor
    click.echo(f"History:   {counted(known.stored_runs, 'run')}, with {counted(known.lower_bounds, 'lower bound')}")
    click.echo(f"Run time:  {_in_use(report, known.file)}")
    if report.error_s is not None and report.baseline_error_s is not None and report.coverage is not None:
        click.echo(
            f"Accuracy:  a mean error of {span(report.error_s)} on {counted(report.recent_runs, 'recent run')},"
            f" against {span(report.baseline_error_s)} for the mean of the owner's last two"
        )
        click.echo(f"Bounds:    cover {report.coverage:.1%} of them")
    by_model = f"a model for {', '.join(report.energy_shapes)}, else " if report.energy_shapes else ""
    click.echo(f"Energy:    predicted by {by_model}watts x time\n")
    print_table(
        ("SHAPE", "SPEED", "HINT", "COMPARISONS", "QUEUE WAIT", "BOOT"),
        (
            (
                key,
                f"{shape.speed:.2f}",
                "none" if shape.speed_hint is None else f"{shape.speed_hint:g}",
                shape.comparisons,
                "unknown" if shape.queue_wait_s is None else span(shape.queue_wait_s),
                span(shape.boot_s),
            )
            for key, shape in known.shapes.items()
        ),
    )
    if known.energy:
        click.echo()
        rows = ((SOURCES[source], used.runs, _energy(used.kwh * 3.6e6)) for source, used in known.energy.items())
        print_table(("ENERGY", "RUNS", "IN ALL"), rows)
    for warning in known.warnings:
        click.echo(f"\nwarning: {warning}")


def print_runs(runs: Sequence[JobRun]) -> None:
    for run in runs:
        took = span((run.ended_at or 0) - run.started_at)
        used = f", using {_energy(run.joules or 0)} ({SOURCES[run.energy_source]})" if run.energy_source else ""
        click.echo(
            f"From {moment(run.started_at)} it ran for {took}{used}{'' if run.finished else ', and did not finish'}."
        )


def _in_use(report: Report, file: str) -> str:
    if report.trained_at is not None:
        return f"the model in {file}, trained at {moment(report.trained_at)}"
    return "rules, as there is no model" if report.runs else "declared or default times, until jobs have ended"


def _energy(joules: float) -> str:
    return f"{joules / 3.6e6:,.2f} kWh" if joules >= 3.6e6 else f"{joules / 3600:.3g} Wh"
