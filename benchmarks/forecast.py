"""How well signals are forecast from 1 July on: the zones of 2022, DACF's regions, and the German price."""

import csv
import gzip
import time
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import click
import numpy as np

from overlay.cli.forecast import read_hourly
from overlay.predict.forecast import Forecaster
from overlay.predict.forecast_scores import Scores, replay, score

REGIONS = {"ciso": "California", "pjm": "PJM", "erco": "Texas", "isne": "New England", "se": "Sweden", "de": "Germany"}


class Result(NamedTuple):
    first_day: Scores
    second_day: Scores
    bias: float


def evaluated(path: Path, column: str, since: str) -> Result:
    hourly, first_hour = read_hourly(path, column)
    start = int(np.datetime64(since, "h").astype(int)) - first_hour
    rows = replay(hourly, first_hour, start)
    bias = rows[:, :24].mean() / hourly[start:].mean() - 1
    return Result(score(hourly, start, rows), score(hourly, start, rows, days_ahead=2), bias)


def cells(result: Result) -> list[str]:
    def shown(errors):
        return f"{errors.mae:.1f}" if errors.mape is None else f"{errors.mape:.2%}"

    return [cell for s in result[:2] for cell in (shown(s.forecast), shown(s.baseline), f"{s.ratio:.3f}")]


def line(*row: str) -> None:
    print(f"| {' | '.join(row)} |", flush=True)


def heading(name: str, *more: str) -> None:
    row = (name, "Hours 1-24", "Baseline", "Ratio", "Hours 25-48", "Baseline", "Ratio", *more)
    print()
    line(*row)
    print("|---" * len(row) + "|")


def means(results: list[Result]) -> list[str]:
    return [cell for day in (0, 1) for cell in ("", "", f"{mean(result[day].ratio for result in results):.3f}")]


def zones(path: Path) -> None:
    with gzip.open(path, "rt", newline="") as file:
        names = next(csv.reader(file))[1:]
    heading("Zone", "Bias")
    results = []
    for name in names:
        results.append(evaluated(path, name, "2022-07-01"))
        line(name, *cells(results[-1]), f"{results[-1].bias:+.1%}")
    line("mean", *means(results), f"{mean(result.bias for result in results):+.1%}")


def regions(folder: Path) -> None:
    heading("Region", "DACF, hours 1-24")
    results = []
    for key, name in REGIONS.items():
        path = folder / f"dacf_{key}.csv.gz"
        results.append(evaluated(path, "actual", "2021-07-01"))
        published, _ = read_hourly(path, "forecast")
        actual = read_hourly(path, "actual")[0][-len(published) :]
        line(name, *cells(results[-1]), f"{np.mean(np.abs(published - actual) / actual):.2%}")
    line("mean", *means(results), "")


def speed(path: Path) -> None:
    hourly, first_hour = read_hourly(path, "DE")
    for days in (181, 350):
        forecaster, began = Forecaster(), time.process_time()
        for hour in range(24 * days, 24 * (days + 15)):
            forecaster.forecast(hourly[:hour], first_hour)
        print(f"\n15 days of hourly forecasts after {days} days of history: {time.process_time() - began:.2f} s of CPU")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    zones(data / "carbon/intensity_2022_hourly.csv.gz")
    regions(data / "carbon")
    heading("Price")
    line("Germany", *cells(evaluated(data / "prices/de_day_ahead_2022_hourly.csv.gz", "eur_per_mwh", "2022-07-01")))
    speed(data / "carbon/intensity_2022_hourly.csv.gz")


if __name__ == "__main__":
    main()
