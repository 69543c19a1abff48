"""`overlay model evaluate`."""

from pathlib import Path

import click

from overlay.cli.options import format_option, json_option
from overlay.model.errors import BadInput

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.option("--trace", type=FILE, metavar="FILE", required=True, help="A job log: SWF, condor_history, sacct or CSV.")
@format_option
@click.option("--out", type=FILE, metavar="FILE", help="For CSV with job,expected,bound, in seconds.")
@json_option
def evaluate(trace: Path, trace_format: str | None, out: Path | None, as_json: bool) -> None:
    """Replay a job log, predicting each job as it is submitted, and score the last 30%."""
    import io

    import msgspec

    from overlay.cli.progress import progress_bar
    from overlay.cli.tables import print_json, print_table
    from overlay.model.wording import counted
    from overlay.twin import evaluation
    from overlay.twin.traces.read import read_trace

    log = read_trace(trace, trace_format)
    if out:
        if out.exists() and out.samefile(trace):
            raise BadInput(f"{out}: this is the trace itself. Name another file with --out.")
        write_out(out, "", "a")  # to fail before a long run, not after it
    with progress_bar("Predicting: jobs", len(log.jobs)) as update:
        predictions = evaluation.predict(log.jobs, update)
    if out:
        evaluation.write(text := io.StringIO(), log.jobs, predictions)
        write_out(out, text.getvalue(), "w")
    scores = evaluation.score(log.jobs, predictions)
    if as_json:
        print_json({**msgspec.to_builtins(scores), "left_out": log.left_out, "notes": log.notes})
        return
    rows = [("Jobs scored", f"{scores.jobs:,} of {len(log.jobs):,}")]
    if scores.jobs:
        rows += [
            ("Mean absolute error", f"{scores.error_s:,.0f} s"),
            ("  of the mean of the owner's last two", f"{scores.baseline_error_s:,.0f} s"),
            ("Within their bound", f"{scores.coverage:.1%}"),
        ]
    if energy := scores.energy:
        rows += [
            ("Mean absolute error of energy", f"{energy.error_j:,.0f} J"),
            ("  of watts x predicted time", f"{energy.plain_error_j:,.0f} J"),
        ]
    print_table(("Figure", "Value"), rows)
    for reason, count in log.left_out.items():
        click.echo(f"Left out {counted(count, 'row')}: {reason}.", err=True)
    for note in log.notes:
        click.echo(note, err=True)


def write_out(path: Path, text: str, mode: str) -> None:
    try:
        with path.open(mode, encoding="utf-8", newline="") as file:
            file.write(text)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Name another file with --out.") from None
