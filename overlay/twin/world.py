"""The truth about a federation, which the simulator knows and no policy is told."""

from msgspec import Struct

from overlay.config import schema
from overlay.model.errors import BadInput
from overlay.model.wording import moment, span
from overlay.setup import Setup
from overlay.signals.past import signal_series
from overlay.signals.series import Series, read_series


class SiteTruth(Struct, frozen=True):
    config: schema.SiteConfig
    queue_wait_s: Series
    carbon: Series  # g CO2e per kWh
    electricity: Series  # per kWh
    power_w: Series | None


class World(Struct, frozen=True):
    setup: Setup
    sites: dict[str, SiteTruth]

    def notes(self, start: float, end: float) -> list[str]:
        """What a reader of the figures for this stretch of Unix time should know."""
        notes = []
        for name, site in self.sites.items():
            signals = {"carbon intensity": site.carbon, "prices": site.electricity, "power": site.power_w}
            for what, series in {"queue waits": site.queue_wait_s, **signals}.items():
                if series and not series.covers(start, end):
                    given = f"{moment(series.first_at)} to {moment(series.last_at)}"
                    notes.append(
                        f"The series of {what} at {name} covers only {given}; its nearest value stands in for the rest."
                    )
        for key, design in self.setup.designs.items():
            if (boot_s := self.sites[design.shape.site].config.twin.boot_s) > design.boot_timeout_s:
                notes.append(f"Real drones of {key} would give up: their boot of {span(boot_s)} passes boot_timeout.")
        sites = {name: site.config for name, site in self.sites.items()}
        if names := [name for name, site in sites.items() if not all(s.watts for s in site.shapes.values())]:
            notes.append(f"Energy and carbon leave out the shapes without `watts` at {', '.join(names)}.")
        if names := [n for n, s in sites.items() if s.carbon is None and any(x.watts for x in s.shapes.values())]:
            notes.append(f"Carbon leaves out {', '.join(names)}, where no `carbon` is given.")
        return notes


def load_world(setup: Setup) -> World:
    if not setup.config.sites:
        raise BadInput(setup.source.locate(("sites",), "there is no site to simulate. Add one"))
    sites = {}
    for name, site in setup.config.sites.items():
        waits = _series(setup, ("sites", name, "twin", "queue_wait"), site.twin.queue_wait)
        sites[name] = SiteTruth(
            site,
            waits,
            signal_series("carbon", site.carbon or 0.0, setup.state_file),
            signal_series("electricity", site.electricity or 0.0, setup.state_file),
            None if site.power is None else signal_series("power", site.power, setup.state_file),
        )
    return World(setup, sites)


def _series(setup: Setup, keys: tuple[str, ...], given: schema.Series | float | None) -> Series:
    if not isinstance(given, schema.Series):
        return Series.constant(given or 0.0)
    if (series := read_series(given.file, given.column)).values.min() < 0:
        raise BadInput(setup.source.locate(keys, f"{given.file} has a negative value in {given.column}. Correct it"))
    return series
