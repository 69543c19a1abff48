"""What each site will cost in the hours ahead, and how much of it is taken."""

import math

import numpy as np
from numpy.typing import NDArray

from overlay.model.signal import HORIZON_S, Curve
from overlay.model.site import Site
from overlay.model.snapshot import Snapshot
from overlay.policy.bill import JOULES_PER_KWH, Quote
from overlay.policy.guessing import step_up

Row = NDArray[np.float64]

HOUR_S = 3600
# A slot is at least this share of the time until it, so a signal in fine steps is followed closely only at first.
FINEST_SHARE = 1 / 8
# Where carbon has no price, or a shape no `watts`, these still tell a clean hour from a dirty one.
LEAST_CARBON_PRICE, USUAL_WATTS = 1e-3, 10
# A forecast saving must be this share of the cost of power, and this much more for each day ahead.
DOUBT, DAILY_DOUBT = 0.02, 0.1
# A site gets dearer as it fills: gently from the first share of its cores, and steeply from the second.
BUSY, GENTLE, FULL, STEEP = 0.5, 0.4, 0.9, 10
# Jobs that are yet to come are expected to keep this share of the usual cores busy, from this far ahead.
COMING_SHARE, COMING_IN_S = 0.7, 4 * HOUR_S


class Ledger:
    """Time is cut into slots, of which the last has no end. Rows have a value for each."""

    def __init__(self, snapshot: Snapshot, usual_cores: float) -> None:
        self.starts_s = _slots(snapshot)  # from now
        self._ends_s = np.append(self.starts_s[1:], 1e9)
        self._widths_s = self._ends_s - self.starts_s
        self._times = snapshot.now + self.starts_s
        self._doubt = np.where(self.starts_s > 0, DOUBT + DAILY_DOUBT * self.starts_s / 86400, 0)
        self._windows: dict[int, Row] = {}
        self._crowding: dict[str, Row] = {}
        settings = snapshot.policy
        self._grams = {site.name: site.pue * self._row(site.carbon_ahead, site.carbon) for site in snapshot.sites}
        self._kwh = {
            site.name: site.pue * (settings.energy_price + self._row(site.electricity_ahead, site.electricity))
            + max(settings.carbon_price, LEAST_CARBON_PRICE) / 1000 * self._grams[site.name]
            for site in snapshot.sites
        }
        self._cores = {site.name: self._capacity(site) for site in snapshot.sites}
        self._taken = self._running(snapshot)
        self._expect(snapshot, usual_cores)

    def power_costs(self, quote: Quote, cores: int) -> Row:
        """Of one core of a job that is released at each slot's start."""
        costs = self._window(quote) @ self._kwh[quote.shape.site] * (_core_joules(quote, cores) / JOULES_PER_KWH)
        return np.asarray(costs + np.abs(costs) * self._doubt)

    def grams(self, quote: Quote) -> Row:
        """Of CO2e, for a job that is released at each slot's start."""
        return self._window(quote) @ self._grams[quote.shape.site] * (quote.joules / JOULES_PER_KWH)

    def extra_power_cost(self, quote: Quote, cores: int) -> float:
        """Of one core of a job that starts now, in a drone that would otherwise idle."""
        joules = _core_joules(quote, cores) - quote.shape.idle_watts * quote.mean_s
        return float(self._shares(quote.mean_s)[0] @ self._kwh[quote.shape.site]) * joules / JOULES_PER_KWH

    def crowding(self, quote: Quote) -> Row:
        """The share by which a job that is released at each slot's start counts as dearer."""
        if (row := self._crowding.get(site := quote.shape.site)) is None:
            used = (self._taken[site] + 1) / self._cores[site]
            row = self._crowding[site] = GENTLE * np.maximum(used - BUSY, 0) ** 2 + STEEP * np.maximum(used - FULL, 0)
        return self._window(quote) @ row

    def book(self, quote: Quote, slot: int, cores: int) -> None:
        self._taken[quote.shape.site] += self._window(quote)[slot] * (cores * quote.room_s) / self._widths_s
        self._crowding.pop(quote.shape.site, None)

    def _window(self, quote: Quote) -> Row:
        """A job starts at once if it finds room, and else after the site's queue wait."""
        return self._shares(quote.room_s + quote.shape.start_s)

    def _shares(self, time_s: float) -> Row:
        """For each start, the share of this time that falls into each slot."""
        if (shares := self._windows.get(time_s := step_up(time_s))) is None:
            starts_s = self.starts_s[:, None]
            within_s = np.minimum(starts_s + time_s, self._ends_s) - np.maximum(starts_s, self.starts_s)
            shares = self._windows[time_s] = np.maximum(within_s, 0) / time_s
        return shares

    def _row(self, curve: Curve | None, otherwise: float) -> Row:
        if curve is None:
            return np.full(len(self._times), otherwise)
        return np.array(curve.values)[np.searchsorted(curve.times[1:], self._times + 1e-3, "right")]

    def _capacity(self, site: Site) -> Row:
        watts = site.pue * min(shape.busy_watts for shape in site.shapes) or 1
        return np.clip(np.minimum(self._row(site.power_w, math.inf) / watts, site.most_cores), 1e-3, 1e9)

    def _running(self, snapshot: Snapshot) -> dict[str, Row]:
        jobs: dict[str, list[tuple[float, int]]] = {name: [(0, 0)] for name in self._cores}
        for drone in snapshot.drones:
            if drone.site in jobs:
                jobs[drone.site] += [(job.ends_at - snapshot.now, job.cores) for job in drone.jobs]
        taken = {}
        for name, rows in jobs.items():
            left_s, cores = np.array(rows, dtype=np.float64).T
            taken[name] = cores @ np.clip((left_s[:, None] - self.starts_s) / self._widths_s, 0, 1)
        return taken

    def _expect(self, snapshot: Snapshot, usual_cores: float) -> None:
        """Jobs that are yet to come will take the cheapest sites first."""

        def rate(site: Site) -> float:
            kwh = float(self._kwh[site.name].mean())
            return min((s.price + kwh * s.busy_watts / 1000) / s.speed for s in site.shapes)

        coming = np.maximum(COMING_SHARE * usual_cores - sum(self._taken.values()), 0)
        coming *= np.minimum(self.starts_s / COMING_IN_S, 1)
        for site in sorted(snapshot.sites, key=rate):
            taken = np.clip(BUSY * self._cores[site.name] - self._taken[site.name], 0, coming)
            self._taken[site.name] += taken
            coming -= taken


def _core_joules(quote: Quote, cores: int) -> float:
    return quote.joules / cores or USUAL_WATTS * quote.mean_s


def _slots(snapshot: Snapshot) -> Row:
    """They begin at whole hours, and where a signal changes."""
    now = snapshot.now
    curves = [c for site in snapshot.sites for c in (site.carbon_ahead, site.electricity_ahead, site.power_w) if c]
    times = {*range(int(now // HOUR_S + 1) * HOUR_S, int(now + HORIZON_S), HOUR_S)}
    changes = {c.times[n] for c in curves for n in range(1, len(c.times)) if c.values[n] != c.values[n - 1]}
    starts_s = [0.0]
    for time in sorted(times | changes):
        ahead_s = time - now
        if 0 < ahead_s < HORIZON_S and (time in times or ahead_s - starts_s[-1] >= FINEST_SHARE * ahead_s):
            starts_s.append(ahead_s)
    return np.array(starts_s)
