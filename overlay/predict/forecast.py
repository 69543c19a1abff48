"""The next two days of a signal, from its own past."""

import numpy as np
from numpy.typing import NDArray

HORIZON = 48
"""Hours that a forecast covers."""


class Forecaster:
    """Forecasts one signal."""

    def forecast(self, hourly: NDArray[np.float64], first_hour: int) -> NDArray[np.float64]:
        """The 48 hours after the last of `hourly`, whose first is Unix hour `first_hour`. NaN means unknown."""
        known = np.flatnonzero(np.isfinite(hourly))
        if not len(known):
            return np.zeros(HORIZON)
        days = min(7, max(1, len(hourly) // 24))
        past = np.interp(np.arange(len(hourly) - 24 * days, len(hourly)), known, hourly[known])
        if len(hourly) < 24:
            return np.full(HORIZON, past[-1])
        return np.tile((past.reshape(days, 24).mean(axis=0) + past[-24:]) / 2, 2)
