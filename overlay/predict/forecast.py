"""The next two days of a signal, from its own past.

A fixed rule gives a first forecast, and a regression for each hour of the day and each horizon corrects it. Its
coefficients are drawn towards zero, so the rule is all there is to a short history. docs/forecast.md says on which data
the settings were chosen.
"""

import numpy as np
from numpy.typing import NDArray

from overlay.predict.forecast_inputs import DAY, HORIZON, WEEK, Floats, Past

MOST_HOURS = 52 * WEEK
LONGEST_UNFITTED = 2 * WEEK
MEMORY_DAYS = 120  # after which an example counts half
RIDGE = 3.0
ROUNDS = 2  # of reweighting, which turns least squares into least absolute errors


def _bell(distances: Floats, width: float, floor: float = 0.0) -> NDArray[np.float32]:
    weights = np.exp(-0.5 * (distances / width) ** 2) + floor
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), dtype=np.float32)


# Each regression also learns from the examples of its neighbours.
_HOURS, _LOG_HORIZONS = np.arange(float(DAY)), np.log(np.arange(1.0, HORIZON + 1))
NEAR_HOURS = _bell((_HOURS[:, None] - _HOURS + DAY / 2) % DAY - DAY / 2, width=1.5, floor=0.05)
NEAR_HORIZONS = _bell(_LOG_HORIZONS[:, None] - _LOG_HORIZONS, width=0.15)


class Forecaster:
    """Forecasts one signal, and fits itself again as the history grows."""

    def __init__(self) -> None:
        self._coefficients: NDArray[np.float32] | None = None  # by horizon, hour of the day and input
        self._fitted_at = self._fitted_on = 0

    def forecast(self, hourly: Floats, first_hour: int) -> Floats:
        """The 48 hours after the last of `hourly`, whose first is Unix hour `first_hour`. NaN means unknown."""
        now, recent = first_hour + len(hourly) - 1, hourly[-MOST_HOURS:]
        if not (count := int(np.isfinite(recent).sum())):
            known = hourly[np.isfinite(hourly)]
            return np.full(HORIZON, known[-1] if len(known) else 0.0)
        past = Past(recent)
        if self._is_due(now, count):
            self._coefficients, self._fitted_at, self._fitted_on = _fit(past, now), now, count
        rule, inputs = past.inputs(np.array([len(past.values) - 1]))
        ahead = rule[:, 0]
        if self._coefficients is not None:
            ahead = ahead + (inputs[:, 0] * self._coefficients[:, now % DAY]).sum(axis=1)
        return past.restore(ahead)

    def _is_due(self, now: int, count: int) -> bool:
        """A model fitted on later hours is never used, and one fitted on few is replaced soon."""
        patience = min(LONGEST_UNFITTED, max(DAY, self._fitted_on // 4))
        return not (0 <= now - self._fitted_at < patience and abs(count - self._fitted_on) < patience)


def _fit(past: Past, now: int) -> NDArray[np.float32] | None:
    last = len(past.values) - 1
    days = (last - past.first - HORIZON) // DAY - 1  # the first day has no yesterday to learn from
    if days < 1:
        return None
    # By hour of the day (UTC), then by day. The last ones are those whose 48 hours have just become known.
    latest = last - HORIZON - (now - HORIZON - np.arange(DAY)) % DAY
    ages = np.arange(days)
    origins = latest[:, None] - DAY * ages
    targets = origins + np.arange(1, HORIZON + 1)[:, None, None]
    rule, inputs = past.inputs(origins)
    wanted = (past.values[targets] - rule).astype(np.float32)
    weights = (past.weights()[targets] * (past.is_known[origins] * 0.5 ** (ages / MEMORY_DAYS))).astype(np.float32)
    totals = weights.sum(axis=(1, 2), keepdims=True) + 1e-9  # gaps may leave a horizon without an example
    ridge = np.eye(inputs.shape[-1]) * RIDGE * past.surprise()
    errors = np.abs(wanted)
    for _ in range(ROUNDS):
        usual = (errors * weights).sum(axis=(1, 2), keepdims=True) / totals + 1e-6
        weighted = (inputs * (weights / np.maximum(errors, usual))[..., None]).swapaxes(2, 3)
        solved = np.linalg.solve(_pooled(weighted @ inputs) + ridge, _pooled(weighted @ wanted[..., None]))
        coefficients = solved.astype(np.float32)
        errors = np.abs(wanted - (inputs @ coefficients)[..., 0])
    return coefficients[..., 0]


def _pooled(sums: NDArray[np.float32]) -> NDArray[np.float32]:
    by_hour = NEAR_HOURS @ sums.reshape(HORIZON, DAY, -1)
    return (NEAR_HORIZONS @ by_hour.reshape(HORIZON, -1)).reshape(sums.shape)
