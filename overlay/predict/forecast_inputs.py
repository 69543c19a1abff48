"""A signal's history without gaps and spikes, and what it says at each hour about the 48 after it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

DAY, WEEK, HORIZON = 24, 168, 48
LEAD_IN = 2 * WEEK  # of average days before the first hour, so that every hour has a past
PROFILE_DAYS = 1, 4, 16  # half-lives of the quick, the main and the slow daily profile
WEEKDAY_WEEKS = 20
FADING_HOURS, LASTING = 18, 0.3  # in the rule, the latest departure from the profile fades to this share of the day's


class Past:
    """`values` are logarithmic far from zero and linear near it, so that zero and negative prices fit in."""

    def __init__(self, hourly: Floats) -> None:
        hours = np.flatnonzero(np.isfinite(hourly))
        self._hours = hours + LEAD_IN
        self._known, self._typical = _without_spikes(hourly[hours])
        self._knee = max(self._typical / 2, np.abs(self._known).max() * 1e-9) or 1.0
        self.first = int(self._hours[0])
        self.is_known = np.zeros(LEAD_IN + len(hourly), dtype=np.bool_)
        self.is_known[self._hours] = True
        self.values = _filled(self._hours, np.arcsinh(self._known / self._knee), len(self.is_known))
        self._quick, self._profile, self._slow = (_fading_mean(self.values, DAY, days) for days in PROFILE_DAYS)
        self._departure = self.values - np.concatenate([self._profile[:DAY], self._profile[:-DAY]])

    def inputs(self, origins: Indices) -> tuple[Floats, NDArray[np.float32]]:
        """The rule's forecast and the regression's inputs, by horizon and origin. None looks past its origin."""
        ahead = np.arange(1, HORIZON + 1).reshape(-1, *[1] * origins.ndim)
        target = origins + ahead
        alike = origins - (-ahead % DAY)  # the latest known hour at the target's time of day
        values, profile, departure, weekday = self.values, self._profile, self._departure, self._weekday_effect()

        def mean(series: Floats, hours: int = DAY, ago: int = 0) -> Floats:
            return np.asarray(series[origins[..., None] - np.arange(ago, ago + hours)].mean(axis=-1))

        level, departed, now = mean(values), mean(departure), departure[origins]
        usual, usual_level, yesterday = profile[alike], mean(profile), departure[alike]
        around = sum(departure[np.minimum(alike + step, origins)] for step in (-2, -1, 1, 2)) / 4
        columns = [
            # The day's shape and level.
            usual - usual_level,
            profile[origins] - usual_level,
            usual_level - level,
            mean(values, ago=DAY) - level,
            (profile[alike - 1] + profile[alike - DAY + 1]) / 2 - usual,
            # The last hours.
            now,
            now - departure[origins - 1],
            departure[origins - 1] - departure[origins - 2],
            values[origins] - values[origins - 1],
            mean(departure, 6) - now,
            mean(departure, 12) - departed,
            # Yesterday.
            yesterday - departed,
            around - yesterday,
            departure[origins - DAY] - departed,
            # The weekday of the target, and of the hours that the other inputs come from.
            weekday[target - WEEK],
            weekday[origins - WEEK],
            weekday[alike - WEEK],
            mean(weekday, ago=WEEK),
        ]
        for other in (self._quick, self._slow):
            gap = other - profile
            gap_level = mean(gap)
            columns += [gap[alike] - gap_level, gap[origins] - gap_level, gap_level + usual_level - level]
        inputs = np.empty((len(columns), *target.shape), dtype=np.float32)
        for row, column in zip(inputs, columns, strict=True):
            row[:] = column
        rule = usual + LASTING * departed + (now - LASTING * departed) * np.exp(-ahead / FADING_HOURS)
        return rule, np.moveaxis(inputs, 0, -1)

    def weights(self) -> Floats:
        """What an error in each hour counts. In a signal that stays above zero, low hours count more, as in MAPE."""
        weights = self.is_known.astype(np.float64)
        if self._known.min() > 0:
            weights[self._hours] = self._typical / np.maximum(self._known, self._typical / 5)
        return weights

    def surprise(self) -> float:
        """How far the signal departs from its profile."""
        return float(self._departure[self._hours].std()) + 1e-6

    def restore(self, ahead: Floats) -> Floats:
        """In the signal's units, and never far beyond what the last weeks have seen."""
        low, high = self._known[-4 * WEEK :].min(), self._known[-4 * WEEK :].max()
        margin = (high - low) / 4
        least = low - margin if low < 0 else max(low - margin, low / 2)
        bounds = np.arcsinh(np.array([least, high + margin]) / self._knee)
        return np.asarray(np.clip(np.sinh(np.clip(ahead, *bounds)) * self._knee, least, high + margin))

    def _weekday_effect(self) -> Floats:
        """Each hour against the same hour of the three days on either side. So it holds only until three days ago."""
        week = sum(self.values[day * DAY : len(self.values) - (6 - day) * DAY] for day in range(7)) / 7
        effect = self.values[3 * DAY : -3 * DAY] - week
        return _fading_mean(np.concatenate([np.zeros(3 * DAY), effect]), WEEK, WEEKDAY_WEEKS)


def _without_spikes(known: Floats) -> tuple[Floats, float]:
    """Replace an hour or two that lie far from their neighbours. Also gives the signal's typical size."""
    if (count := len(known)) < 5:
        calm = np.full(count, known[np.abs(known).argsort()[(count - 1) // 2]])
        spread = 10 * abs(calm[0])  # too few to tell what is usual
    else:
        rare = max(2, count // 50)  # an hour in every day is not rare: a tariff may have such a peak
        calm = np.pad(np.sort(sliding_window_view(known, 5))[:, 2], 2, mode="edge")
        ordered = np.sort(known)
        spread = ordered[-1 - rare] - ordered[rare]
    typical = float(np.median(np.abs(calm)) or np.abs(known).mean())
    return np.where(np.abs(known - calm) > typical + spread, calm, known), typical


def _filled(hours: Indices, known: Floats, length: int) -> Floats:
    """A gap follows the average day, shifted to meet the values on either side."""
    clock = np.arange(length) % DAY
    counts = np.bincount(clock[hours], minlength=DAY)
    seen = np.flatnonzero(counts)
    day = np.interp(np.arange(DAY), seen, np.bincount(clock[hours], known)[seen] / counts[seen], period=DAY)
    average = day[clock]
    return np.asarray(average + np.interp(np.arange(length), hours, known - average[hours], left=0))


def _fading_mean(values: Floats, period: int, half_life: float) -> Floats:
    """Of each value and those whole periods before it. The weights reach 2 ** 378, which a float holds with ease."""
    rows = np.concatenate([values, np.zeros(-len(values) % period)]).reshape(-1, period)
    weights = 2.0 ** (np.arange(len(rows)) / half_life)[:, None]
    return np.asarray(np.cumsum(rows * weights, axis=0) / np.cumsum(weights, axis=0)).ravel()[: len(values)]
