import csv
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.predict.forecast import Forecaster
from tests.predict.test_forecast import a_grid

BEGIN = datetime(2024, 1, 1, tzinfo=UTC)
START = 20 * 24


def a_file(path, values, minutes=60):
    rows = [f"{BEGIN + timedelta(minutes=n * minutes)},{v}\n" for n, v in enumerate(values) if np.isfinite(v)]
    path.write_text("utc,DE\n" + "".join(rows))
    return path


def run(path, *more):
    arguments = ["--file", path, "--column", "DE", "--from", "2024-01-21", "--out", path.with_suffix(".out"), *more]
    return CliRunner().invoke(main, ["forecast", "evaluate", *map(str, arguments)])


def evaluated(path):
    result = run(path, "--json")
    assert result.exit_code == 0, result.output
    rows = csv.DictReader(path.with_suffix(".out").read_text().splitlines())
    return json.loads(result.stdout), {row["utc"]: float(row["forecast"]) for row in rows}


def test_it_writes_the_forecasters_hours_and_scores_them(tmp_path):
    values = a_grid(25)
    scores, written = evaluated(path := a_file(tmp_path / "a.csv", values))
    assert list(written)[::119] == ["2024-01-21T00:00:00Z", "2024-01-25T23:00:00Z"]
    ours, actual = np.array(list(written.values())), values[START:]
    assert ours[:24] == pytest.approx(Forecaster().forecast(values[:START], int(BEGIN.timestamp()) // 3600)[:24], 1e-4)
    mape, yesterdays = (np.mean(np.abs(guess / actual - 1)) for guess in (ours, values[START - 24 : -24]))
    assert (scores["days"], scores["hours"], scores["measure"]) == (5, 120, "mape")
    assert [scores["forecast"]["mape"], scores["ratio"]] == pytest.approx([mape, mape / yesterdays], 1e-3)
    table = run(path).stdout
    assert f"{scores['forecast']['mape']:.2%}" in table
    assert f"{yesterdays:.2%}" in table


@pytest.mark.parametrize("minutes", [60, 15])
def test_the_future_changes_no_forecast(tmp_path, minutes):
    values, each = np.repeat(a_grid(30), 60 // minutes), 60 // minutes
    cut = (START + 5 * 24) * each
    values[cut - 3 * each : cut] = np.nan  # a gap must not be filled from its far side
    changed = np.concatenate([values[:cut], -7 * values[cut:]])
    ours = list(evaluated(a_file(tmp_path / "a.csv", values, minutes))[1].values())
    theirs = list(evaluated(a_file(tmp_path / "b.csv", changed, minutes))[1].values())
    assert ours[: 6 * 24] == theirs[: 6 * 24]
    assert ours[6 * 24] != theirs[6 * 24]


def test_finer_steps_are_averaged_and_missing_hours_are_forecast_but_not_scored(tmp_path):
    values = a_grid(25)
    values[START + 30 : START + 40] = values[-4:] = np.nan
    scores, hourly = evaluated(a_file(tmp_path / "a.csv", values))
    halves = np.column_stack([values - 20, values + 20]).ravel()
    assert evaluated(a_file(tmp_path / "b.csv", halves, 30))[1] == pytest.approx(hourly, 1e-4)
    assert (len(hourly), scores["hours"]) == (120, 120 - 2 * 10 - 4)


def test_errors_that_do_not_exist_are_left_out(tmp_path):
    scores, _ = evaluated(path := a_file(tmp_path / "prices.csv", a_grid(22) - 280))
    assert (scores["measure"], scores["forecast"]["mape"]) == ("mae", None)
    assert scores["ratio"] == scores["forecast"]["mae"] / scores["baseline"]["mae"]
    assert "zero or negative" in run(path).stdout
    assert evaluated(a_file(tmp_path / "flat.csv", [0.1] * 600))[0]["ratio"] is None
    scores, written = evaluated(path := a_file(tmp_path / "two.csv", [5] + [np.nan] * START + [6]))
    assert (scores["hours"], set(written.values())) == (0, {5})
    assert "Nothing can be scored" in run(path).stdout


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--from", "2024-01-01"], "no history before --from"),
        (["--from", "2024-01-23"], "after the last value"),
        (["--from", "21.01.2024"], "Write it like 2027-03-31"),
        (["--from", "2024-01-21T06:00Z"], "not 00:00 UTC"),
        (["--column", "FR"], 'no column "fr"'),
        (["--file", "nowhere.csv"], "No such file"),
        (["--file", "long.csv"], "the limit is 3,660"),
        (["--out", "nowhere/out.csv"], "Name another file"),
        (["--out", "a.csv"], "the signal's own file"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, monkeypatch, more, message):
    monkeypatch.chdir(tmp_path)
    a_file(tmp_path / "long.csv", [1, 2], minutes=11 * 366 * 1440)
    result = run(a_file(tmp_path / "a.csv", a_grid(22)), *more)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "a.out").exists()
