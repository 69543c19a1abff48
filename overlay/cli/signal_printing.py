"""The signals in `overlay status`."""

import click

from overlay.cli.tables import print_table
from overlay.config.signals import Kind
from overlay.daemon.queries import SiteStatus, Status
from overlay.model.wording import moment, span
from overlay.signals.track import Reading


def print_signals(status: Status) -> None:
    rows = [
        (name, kind, _value(kind, reading, site), reading.source, _age(reading), _forecast(reading))
        for name, site in status.sites.items()
        for kind, reading in site.signals.items()
    ]
    if rows:
        print_table(("SITE", "SIGNAL", "VALUE", "SOURCE", "AGE", "FORECAST"), rows)
        click.echo()


def _value(kind: Kind, reading: Reading, site: SiteStatus) -> str:
    if kind == "power":
        return f"cap {reading.value / 1000:g} kW; its drones could draw {site.most_draw_w / 1000:.4g} kW"
    amount = f"{reading.value:.4g} per kWh" if kind == "electricity" else f"{reading.value:.0f} g/kWh"
    return amount + " marginal" * reading.marginal + " (assumed)" * (reading.state == "unknown")


def _age(reading: Reading) -> str:
    if reading.age_s is None:
        return "no value yet" if reading.state == "unknown" else ""
    return span(reading.age_s) + " (dead)" * (reading.state == "dead")


def _forecast(reading: Reading) -> str:
    own = f"its own until {moment(reading.known_until or 0)}"
    return {"none": "none", "source": own, "overlay": "overlay's", "both": f"{own}, then overlay's"}[reading.forecast]
