"""Which keys go with which source of a signal, and how its numbers become ours."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import fields

from overlay.config.reader import Keys
from overlay.config.schema import Config, Signal, SiteConfig

Kind = Literal["carbon", "electricity", "power"]
KINDS: tuple[Kind, ...] = ("carbon", "electricity", "power")
# What a number in each unit is multiplied by. The first is our own.
UNITS: dict[Kind, dict[str, float]] = {
    "carbon": {"g/kWh": 1, "kg/MWh": 1, "kg/kWh": 1000, "t/MWh": 1000, "lb/MWh": 0.45359237},
    "electricity": {"per kWh": 1, "per MWh": 0.001},
    "power": {"W": 1, "kW": 1e3, "MW": 1e6},
}
FILE_STALE_S = 86400


class Service(NamedTuple):
    units: dict[Kind, str | None]  # of the signals that it has. None: the admin says
    needs: tuple[str, ...]
    takes: tuple[str, ...]
    url: str
    every_s: int
    stale_s: int
    zone: str = ""  # a pattern
    zones: str = ""  # examples


SERVICES = {
    "electricity-maps": Service(
        {"carbon": "g/kWh"}, ("zone", "key_file"), (), "https://api.electricitymaps.com", 900, 3 * 3600,
        r"[A-Z]{2}(-[A-Z0-9]{1,10}){0,3}", "DE or US-CAL-CISO",
    ),
    "uk-carbon-intensity": Service(
        {"carbon": "g/kWh"}, (), ("zone",), "https://api.carbonintensity.org.uk", 900, 3 * 3600,
        r"[1-9]|1[0-8]|[A-Z]{1,2}[0-9][A-Z0-9]?", "13 for a region, or RG10 for the first half of a postcode",
    ),
    "watttime": Service(
        {"carbon": "lb/MWh"}, ("zone", "user", "key_file"), (), "https://api.watttime.org", 300, 3600,
        r"[A-Z][A-Z0-9_]{1,40}", "CAISO_NORTH",
    ),
    "entsoe": Service(
        {"electricity": "per MWh"}, ("zone", "key_file"), (), "https://web-api.tp.entsoe.eu", 1800, 6 * 3600,
        r"[0-9]{2}[A-Z][A-Z0-9-]{13}", "10Y1001A1001A82H, the EIC code of DE-LU",
    ),
    "energy-charts": Service(
        {"carbon": "g/kWh", "electricity": "per MWh"}, ("zone",), (), "https://api.energy-charts.info", 1800, 6 * 3600,
        r"[A-Z]{2}[A-Z0-9()-]{0,24}", "DE for a country's carbon, or DE-LU for a bidding zone's price",
    ),
    "prometheus": Service(
        dict.fromkeys(KINDS), ("url", "query"), ("user", "key_file"), "", 60, 600,
    ),
}  # fmt: skip
LEAST_EVERY_S = 60  # for a public service


def signals_of(site: SiteConfig) -> dict[Kind, Signal | float]:
    return {kind: given for kind in KINDS if (given := getattr(site, kind)) is not None}


def sources(config: Config) -> list[tuple[Kind, Signal]]:
    """The files and feeds of all sites, each once."""
    given = (pair for site in config.sites.values() for pair in signals_of(site).items())
    return list(dict.fromkeys((kind, signal) for kind, signal in given if isinstance(signal, Signal)))


def scale(kind: Kind, signal: Signal) -> float:
    """From the source's numbers to g/kWh, a price per kWh, or W."""
    unit = (SERVICES[signal.feed].units[kind] if signal.feed else None) or signal.unit or "g/kWh"
    return UNITS[kind][_known_unit(kind, unit) or unit] * (signal.exchange_rate or 1)


def every_s(signal: Signal) -> int:
    return signal.every_s or SERVICES[signal.feed or ""].every_s


def stale_s(signal: Signal) -> int:
    return signal.stale_s or (max(SERVICES[signal.feed].stale_s, 3 * every_s(signal)) if signal.feed else FILE_STALE_S)


def is_marginal(given: Signal | float | None) -> bool:
    return isinstance(given, Signal) and (given.feed == "watttime" or bool(given.marginal))


def signal_problems(config: Config) -> Iterator[tuple[Keys, str]]:
    for name, site in config.sites.items():
        for kind, given in signals_of(site).items():
            if isinstance(given, Signal):
                yield from ((("sites", name, kind, *keys), message) for keys, message in _problems(kind, given))
        for shape_name, shape in site.shapes.items():
            if site.power is not None and not (shape.watts and shape.watts.busy):
                cure = "Add watts: {idle: ..., busy: ...}, for one core"
                yield ("sites", name, "shapes", shape_name), f"the site's power cap needs this shape's draw. {cure}"
    marginal = [name for name, site in config.sites.items() if is_marginal(site.carbon)]
    average = [name for name, site in config.sites.items() if site.carbon is not None and name not in marginal]
    if marginal and average and not config.policy.mix_marginal:
        cause = f"this intensity is marginal and that of {average[0]} is an average, so they do not compare"
        yield ("sites", marginal[0], "carbon"), f"{cause}. Use one sort at all sites, or set policy.mix_marginal: true"


def signal_notes(config: Config) -> Iterator[str]:
    """About what is valid, and may not do what the admin expects."""
    for kind in KINDS[:2]:
        having = [name for name, site in config.sites.items() if kind in signals_of(site)]
        for name in having:
            if shapes := [key for key, shape in config.sites[name].shapes.items() if not shape.watts]:
                yield f"sites.{name}.{kind} cannot count for {', '.join(shapes)}: without `watts`, no draw is known."
        if having and (others := [name for name in config.sites if name not in having]):
            yield f"Without `{kind}`, it counts as 0 at {', '.join(others)}, which draws work from {', '.join(having)}."


def _problems(kind: Kind, signal: Signal) -> Iterator[tuple[Keys, str]]:
    if (signal.feed is None) == (signal.file is None):
        yield (), 'a signal comes from a file or a feed. Give one of "file" and "feed"'
        return
    service = SERVICES[signal.feed] if signal.feed else None
    if service and kind not in service.units:
        others = ", ".join(name for name, other in SERVICES.items() if kind in other.units)
        yield ("feed",), f"{signal.feed} gives no {kind}. Use one of: {others}"
        return
    needs, takes = _keys(kind, service)
    given = [field.encode_name for field in fields(Signal) if getattr(signal, field.name) is not None]
    units = ", ".join(UNITS[kind])
    cures = {
        "unit": f"Say what its numbers are in: {units}",
        "exchange_rate": "This feed is in euros: give what a euro is worth in the currency of `price`, or 1 for euros",
        "fallback": "Give the cap that holds while the feed is dead, like 5kW",
        "key_file": "Give the file that holds the key or password",
        "zone": f"Write it like {service and service.zones}",
    }
    for key in needs:
        if key not in given:
            yield (), f'"{key}" is missing. {cures.get(key, "Add it")}'
    for key in given:
        if key not in (*needs, *takes):
            yield (key,), f"this does not go with {kind} from {signal.feed or 'a file'}. Remove it"
    if signal.unit is not None and "unit" in (*needs, *takes) and not _known_unit(kind, signal.unit):
        yield ("unit",), f'"{signal.unit}" is not a unit of {kind}. Use one of: {units}'
    if signal.exchange_rate == 0:
        yield ("exchange_rate",), "that would make all electricity free. Give more than 0"
    if service:
        yield from _feed_problems(signal, service)


def _keys(kind: Kind, service: Service | None) -> tuple[list[str], list[str]]:
    """Those that must be given, and those that may."""
    needs = ["feed", *service.needs] if service else ["file", "column"]
    takes = ["stale_after", *(("url", "every", *service.takes) if service else ())]
    is_own = not (service and service.units[kind])
    if is_own:
        (needs if service or kind != "carbon" else takes).append("unit")
    if kind == "carbon" and is_own:
        takes.append("marginal")
    if kind == "electricity":
        (takes if is_own else needs).append("exchange_rate")
    if kind == "power":
        (needs if service else takes).append("fallback")
    return needs, takes


def _feed_problems(signal: Signal, service: Service) -> Iterator[tuple[Keys, str]]:
    if service.zone and signal.zone is not None and not re.fullmatch(service.zone, signal.zone, re.I | re.A):
        yield ("zone",), f'"{signal.zone}" is not a zone of {signal.feed}. Write it like {service.zones}'
    if signal.user and not signal.key_file and "key_file" not in service.needs:
        yield ("user",), "a user needs a password. Add key_file"
    if ":" in (signal.user or ""):
        yield ("user",), "a name holds no colon. Put the password in key_file"
    if signal.url in (None, service.url) and every_s(signal) < LEAST_EVERY_S:
        yield ("every",), f"that would pass the rate limit of {signal.feed}. Give at least {LEAST_EVERY_S}s"
    if stale_s(signal) <= every_s(signal):
        yield ("stale_after",), f"the feed would die between two polls. Give more than `every`, {every_s(signal)}s"


def _known_unit(kind: Kind, text: str) -> str | None:
    def plain(unit: str) -> str:
        return re.sub(r"[ _]|co2(eq?)?", "", unit.lower()).replace("per", "/").replace("lbs", "lb")

    # Only its capital tells a megawatt from a milliwatt.
    return next((unit for unit in UNITS[kind] if plain(unit) == plain(text) and text != "mW"), None)
