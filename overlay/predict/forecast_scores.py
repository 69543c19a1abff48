"""Replay a signal's history, forecasting at each midnight (UTC), and score that against same-hour-yesterday."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from overlay.predict.forecast import Forecaster
from overlay.predict.forecast_inputs import DAY, HORIZON, Floats


class Errors(Struct, frozen=True):
    mape: float | None  # a share; None if a value is zero or negative
    mae: float


class Scores(Struct, frozen=True):
    hours: int
    forecast: Errors
    baseline: Errors
    measure: str  # "mape" if there is one, else "mae"
    ratio: float | None  # of the two errors by that measure; None if the baseline makes none


def replay(hourly: Floats, first_hour: int, start: int, update: Callable[[int], None] = lambda days: None) -> Floats:
    """A row of 48 hours for each day from `hourly[start]` on, made from the values before that day."""
    forecaster, rows = Forecaster(), []
    for midnight in range(start, len(hourly), DAY):
        rows.append(forecaster.forecast(hourly[:midnight], first_hour))
        update(len(rows))
    return np.array(rows).reshape(-1, HORIZON)


def score(hourly: Floats, start: int, rows: Floats, days_ahead: int = 1) -> Scores | None:
    """Hours 1-24 of each row, or 25-48. An hour counts if it is known, and so is the one that the baseline repeats."""
    lag = DAY * days_ahead
    padded = np.pad(hourly, HORIZON, constant_values=np.nan)
    hours = HORIZON + start + lag - DAY + np.arange(len(rows) * DAY)
    actual, repeated = padded[hours], padded[hours - lag]
    if not (scored := np.isfinite(actual) & np.isfinite(repeated)).any():
        return None
    ours = _errors(rows[:, lag - DAY : lag].ravel()[scored], actual[scored])
    baseline = _errors(repeated[scored], actual[scored])
    if ours.mape is None or baseline.mape is None:
        measure, error, theirs = "mae", ours.mae, baseline.mae
    else:
        measure, error, theirs = "mape", ours.mape, baseline.mape
    is_exact = baseline.mae <= 1e-9 * np.abs(actual[scored]).max()  # hourly means carry rounding errors
    return Scores(int(scored.sum()), ours, baseline, measure, None if is_exact else error / theirs)


def _errors(forecast: Floats, actual: Floats) -> Errors:
    missed = np.abs(forecast - actual)
    return Errors(float((missed / actual).mean()) if actual.min() > 0 else None, float(missed.mean()))
