"""`overlay forecast`: our own forecast of a signal."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from overlay.cli.evaluate import FILE, write_out
from overlay.cli.options import Unit, json_option
from overlay.files import cells
from overlay.model.errors import BadInput
from overlay.model.wording import moment

if TYPE_CHECKING:
    from overlay.predict.forecast_inputs import Floats
    from overlay.predict.forecast_scores import Scores

HOUR_S, DAY_S = 3600, 86400
MOST_DAYS = 3660


def _midnight(text: str) -> float:
    try:
        time, _ = cells.instant(text.strip(), "--from")
    except ValueError:
        raise ValueError(f"{cells.quoted(text)} is not a date from 1970 to 2299. Write it like 2027-03-31") from None
    if time % DAY_S:
        raise ValueError(f"{cells.quoted(text)} is not 00:00 UTC, when forecasts are made. Give only the date")
    return time


@click.group()
def forecast() -> None:
    """Evaluate the forecast of carbon intensity and prices."""


@forecast.command()
@click.option("--file", "path", type=FILE, metavar="FILE", required=True, help="CSV with a time in each row.")
@click.option("--column", metavar="NAME", required=True, help="The signal's column.")
@click.option("--from", "since", type=Unit("date", _midnight), required=True, help="The first day, like 2022-07-01.")
@click.option("--out", type=FILE, metavar="FILE", help="For CSV with utc,forecast.")
@json_option
def evaluate(path: Path, column: str, since: float, out: Path | None, as_json: bool) -> None:
    """Forecast each day at 00:00 UTC from earlier values, and score that against same-hour-yesterday."""
    import msgspec

    from overlay.cli.progress import progress_bar
    from overlay.cli.tables import print_json
    from overlay.predict.forecast_scores import replay, score

    hourly, first_hour = read_hourly(path, column)
    start = int(since // HOUR_S) - first_hour
    days = -((start - len(hourly)) // 24)
    if start <= 0:
        raise BadInput(
            f"{path}: there is no history before --from, since the values begin at {moment(first_hour * HOUR_S)}."
            " Give a later day, best by some weeks."
        )
    if days <= 0:
        last = moment((first_hour + len(hourly) - 1) * HOUR_S)
        raise BadInput(f"{path}: --from is after the last value, in the hour from {last}. Give an earlier day.")
    if days > MOST_DAYS:
        raise BadInput(f"{path}: it goes on for {days:,} days, and the limit is {MOST_DAYS:,}. Give a later --from.")
    if out:
        if out.exists() and out.samefile(path):
            raise BadInput(f"{out}: this is the signal's own file. Name another file with --out.")
        write_out(out, "", "a")  # to fail before a long run, not after it
    with progress_bar("Forecasting: days", days) as update:
        rows = replay(hourly, first_hour, start, update)
    if out:
        lines = (
            f"{datetime.fromtimestamp(since + hour * HOUR_S, UTC):%Y-%m-%dT%H:%M:%SZ},{value:.6g}\n"
            for hour, value in enumerate(rows[:, :24].ravel())
        )
        write_out(out, "utc,forecast\n" + "".join(lines), "w")
    scores = score(hourly, start, rows)
    if as_json:
        nothing = {"hours": 0, "forecast": None, "baseline": None, "measure": None, "ratio": None}
        print_json({"days": days, **(msgspec.to_builtins(scores) or nothing)})
    else:
        _print(scores, days)


def read_hourly(path: Path, column: str) -> tuple["Floats", int]:
    """The mean of each hour that has a row, NaN for the others, and the first one's Unix hour."""
    import numpy as np

    from overlay.signals.points import hourly
    from overlay.signals.series import read_series

    series = read_series(path, column)
    hours = series.times // HOUR_S
    ends = np.minimum(np.append(series.times[1:], np.inf), (hours + 1) * HOUR_S)
    return hourly(series.times, ends, series.values, int(hours[0]), int(hours[-1]) + 1), int(hours[0])


def _print(scores: "Scores | None", days: int) -> None:
    from overlay.cli.tables import print_table

    if scores is None:
        click.echo("Nothing can be scored: no hour from that day on has a value 24 hours before it.")
        return
    rows = [
        (name, "-" if errors.mape is None else f"{errors.mape:.2%}", f"{errors.mae:.4g}")
        for name, errors in (("Overlay", scores.forecast), ("Same hour yesterday", scores.baseline))
    ]
    print_table(("Forecast", "MAPE", "Mean absolute error"), rows)
    click.echo(f"\nScored {scores.hours:,} of {24 * days:,} hours.")
    if scores.measure == "mae":
        click.echo("There is no MAPE, since some values are zero or negative.")
    if scores.ratio is not None:
        name = "MAPE" if scores.measure == "mape" else "mean absolute error"
        click.echo(f"Overlay's {name} is {scores.ratio:.3f} of same-hour-yesterday's.")
