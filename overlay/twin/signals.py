"""A simulated site's signals as the daemon would know them: the past, and its own forecast from that."""

import math
import random

import numpy as np
from msgspec.structs import replace

from overlay.config.schema import Signal
from overlay.config.signals import stale_s
from overlay.model.signal import Curve
from overlay.model.site import Site
from overlay.predict.forecast import Forecaster
from overlay.signals.series import Series
from overlay.twin.outages import Downtime
from overlay.twin.world import SiteTruth

HOUR_S = 3600
MOST_HOURS = 366 * 24
# A wrong forecast stays wrong in the same way for this many hours in a row, however often it is renewed.
ERROR_HOURS = 3
# As for a public feed.
DEAD_AFTER_S = 3 * HOUR_S


class SiteSignals:
    def __init__(self, truth: SiteTruth, seed: str, epoch: float, *, forecasts: bool) -> None:
        self._truth, self._seed, self._forecasts = truth, seed, forecasts
        self._down = Downtime(truth.config.twin.feed_outages, f"{seed} feed", epoch)
        self._forecasters = {"carbon": Forecaster(), "electricity": Forecaster()}
        self._known: object = None

    def marked(self, site: Site, now: float) -> Site:
        """`site` is what the last call returned, and is returned again if nothing has changed."""
        truth, since = self._truth, self._down.since(now)
        seen_at = now if since is None else since
        carbon, electricity = truth.carbon.at(seen_at), truth.electricity.at(seen_at)
        power_w = truth.power_w.at(seen_at) if truth.power_w else None
        power = truth.config.power
        if isinstance(power, Signal) and power.fallback_w is not None and now - seen_at > stale_s(power):
            power_w = power.fallback_w
        alive = self._forecasts and now - seen_at <= DEAD_AFTER_S
        if (known := (carbon, electricity, power_w, alive and seen_at // HOUR_S)) == self._known:
            return site
        self._known = known
        return replace(
            site,
            carbon=carbon,
            electricity=electricity,
            carbon_ahead=self._ahead("carbon", truth.carbon, seen_at) if alive else None,
            electricity_ahead=self._ahead("electricity", truth.electricity, seen_at) if alive else None,
            power_w=None if power_w is None else Curve((now,), (power_w,)),
        )

    def _ahead(self, kind: str, series: Series, seen_at: float) -> Curve | None:
        if not series.first_at <= seen_at <= series.last_at + DEAD_AFTER_S or math.isinf(series.first_at):
            return None
        hour = int(seen_at // HOUR_S)
        first = max(hour - MOST_HOURS, int(series.first_at // HOUR_S))
        starts = np.arange(first, hour) * HOUR_S
        hourly = np.append(series.integral(starts, starts + HOUR_S) / HOUR_S, series.at(seen_at))
        ahead = self._forecasters[kind].forecast(hourly, first).tolist()
        if error := self._truth.config.twin.forecast_error:
            for n, later in enumerate(range(hour + 1, hour + 1 + len(ahead))):
                dice = random.Random(f"{self._seed} {kind} {later // ERROR_HOURS}")
                ahead[n] *= max(0.0, 1 + dice.uniform(-2 * error, 2 * error))
        return Curve(tuple(float((hour + n) * HOUR_S) for n in range(len(ahead) + 1)), (series.at(seen_at), *ahead))
