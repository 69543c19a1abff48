"""What one run of a job has used."""

from typing import Self

from msgspec import Struct

from overlay.model.history import JobRun
from overlay.model.site import Shape, Site

# Of an idle and a busy core, for sharing a measurement in a shape that has no watts. Only their ratio matters.
ASSUMED_WATTS = 1.0, 3.0


class Rates(Struct, frozen=True, kw_only=True):
    """Of the place and the time of a run."""

    price: float = 0.0  # per core-hour
    idle_watts: float = 0.0  # per core
    busy_watts: float = 0.0
    pue: float = 1.0
    carbon: float = 0.0  # g CO2e per kWh

    @classmethod
    def at_present(cls, site: Site, shape: Shape) -> Self:
        watts = {"idle_watts": shape.idle_watts, "busy_watts": shape.busy_watts}
        return cls(price=shape.price, pue=site.pue, carbon=site.carbon, **watts)


class Footprint(Struct, frozen=True, kw_only=True):
    core_hours: float
    money: float
    kwh: float | None  # with the site's PUE. None if it was not measured and the shape has no watts
    co2e_kg: float | None


def footprint(run: JobRun, rates: Rates, now: float) -> Footprint:
    """A run that has not ended counts until `now`."""
    core_s, busy_s = use_of(run, now)
    joules = run.joules
    if joules is None and rates.busy_watts:
        joules = rates.idle_watts * core_s + (rates.busy_watts - rates.idle_watts) * busy_s
    kwh = None if joules is None else rates.pue * joules / 3.6e6
    return Footprint(
        core_hours=core_s / 3600,
        money=rates.price * core_s / 3600,
        kwh=kwh,
        co2e_kg=None if kwh is None else kwh * rates.carbon / 1000,
    )


def use_of(run: JobRun, now: float) -> tuple[float, float]:
    """The core-seconds that it held, and those in which it computed."""
    core_s = run.submission.cores * max(0.0, (now if run.ended_at is None else run.ended_at) - run.started_at)
    return core_s, core_s if run.cpu_s is None else min(run.cpu_s, core_s)
