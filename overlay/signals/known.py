"""What a file or a feed has said, and the curve that follows from it."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from overlay.config.schema import Signal
from overlay.config.signals import Kind, scale
from overlay.model.signal import HORIZON_S, Curve
from overlay.predict.forecast import Forecaster
from overlay.signals.cache import Record
from overlay.signals.past import file_series
from overlay.signals.points import HOUR_S, KEPT_S, hourly
from overlay.signals.series import Series

MOST_STEPS = 2000  # of a curve, after which it goes on by the hour


class Guess(NamedTuple):
    """Our own forecast."""

    first_hour: int
    values: NDArray[np.float64]


class Known(NamedTuple):
    kind: Kind
    series: Series  # in our units
    ends: NDArray[np.float64]  # of the series' steps. A feed may leave gaps
    fresh_at: float  # the last time for which it gave a value, a feed's forecast aside

    @classmethod
    def of_file(cls, kind: Kind, signal: Signal) -> Self:
        series = file_series(kind, signal)
        return cls(kind, series, np.append(series.times[1:], series.last_at + HOUR_S), series.last_at)

    @classmethod
    def of_feed(cls, kind: Kind, signal: Signal, record: Record) -> Self:
        starts, ends, values = np.array(record.points).T
        return cls(kind, Series(starts, values * scale(kind, signal)), ends, record.fresh_at)

    def first_unknown_hour(self, now: float) -> int | None:
        """Where our own forecast has to take over, if anywhere."""
        if self.kind == "power" or self.ends[-1] > now + HORIZON_S:
            return None
        return max(int(np.ceil(self.ends[-1] / HOUR_S)), int(now // HOUR_S) + 1)

    def guess(self, forecaster: Forecaster, hour: int) -> Guess:
        """Blocks. A feed's own forecast counts as history, so that ours joins it."""
        first = max(int(self.series.first_at // HOUR_S), hour - KEPT_S // HOUR_S)
        values = forecaster.forecast(hourly(self.series.times, self.ends, self.series.values, first, hour), first)
        if not np.isfinite(values).all():
            raise ValueError("it gave a number that is not finite")
        return Guess(hour, values if self.kind == "electricity" else np.maximum(values, 0))

    def curve(self, now: float, ahead_s: float, guess: Guess | None) -> Curve:
        first, after = np.searchsorted(self.series.times[1:], [now, now + ahead_s], "right") + np.array([0, 1])
        times, values = self.series.times[first:after].copy(), self.series.values[first:after]
        times[0] = min(times[0], now)
        if len(times) > MOST_STEPS:
            times, values = self._coarser(times, values)
        if guess:
            hours = (guess.first_hour + np.arange(len(guess.values))) * HOUR_S
            wanted = (hours >= self.ends[-1]) & (hours > now) & (hours <= now + ahead_s)
            times, values = np.append(times, hours[wanted]), np.append(values, guess.values[wanted])
        return Curve(tuple(times.tolist()), tuple(values.tolist()))

    def _coarser(self, times: NDArray[np.float64], values: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...]:
        """A cap takes each hour's lowest value."""
        _, firsts = np.unique(times[MOST_STEPS:] // HOUR_S, return_index=True)
        kept = np.concatenate([np.arange(MOST_STEPS), MOST_STEPS + firsts])
        if self.kind == "power":
            return times[kept], np.minimum.reduceat(values, kept)
        ends = np.append(times[kept[1:]], times[-1] + 1)
        return times[kept], self.series.integral(times[kept], ends) / (ends - times[kept])
