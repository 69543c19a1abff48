"""Read a configuration, and check what no single value shows."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from overlay.config.design import OS_PATTERN, designs
from overlay.config.drone import DroneConfig, drone_problems
from overlay.config.ranges import bounds, cores_by_name, expanded, range_problems
from overlay.config.reader import ConfigError, Keys, Source, read
from overlay.config.schema import BudgetConfig, Config, WrittenConfig, WrittenShape, WrittenSite
from overlay.config.signals import signal_problems
from overlay.config.software import software_problems
from overlay.config.state import POSTGRES, state_problems
from overlay.config.web import web_problems
from overlay.model.wording import span

Problems = Iterator[tuple[Keys, str]]

# Set by the drone itself, or from other keys of the shape.
RESERVED = re.compile(
    r"Overlay\w*|Tardis\w*|Name|Machine|MyType|MyAddress|Start|Requirements|Rank|State|Activity|Arch|OpSys"
    r"|(Total\w*|Detected)?(Cpus|Memory|Disk|GPUs)|FileSystemDomain|UidDomain|true|false|undefined|error|is|isnt|parent",
    re.IGNORECASE,
)
SQLITE = "sqlite:///"
MOST_NODES = 1024
MOST_SHAPES = 10_000  # with their ranges expanded


def load(source: Source, *, must_exist: bool = True) -> Config:
    written = read(source, WrittenConfig, must_exist=must_exist)
    shapes = (cores_by_name(*shape) for site in written.sites.values() for shape in site.shapes.items())
    if sum(map(len, shapes)) > MOST_SHAPES:
        cure = "Keep fewer, or split the sites among several instances"
        raise ConfigError(source.locate(("sites",), f"more than {MOST_SHAPES:,} shapes, with ranges expanded. {cure}"))
    for site_name, site in written.sites.items():
        for keys, message in _site(site, ("sites", site_name)):
            source.complain(keys, message)
    for site_name, site in written.sites.items():
        here = ("sites", site_name, "shapes")
        for name, shape in site.shapes.items():
            source.origins |= {(*here, made): (*here, name) for made in cores_by_name(name, shape)}
    config = expanded(written)
    for keys, message in _problems(config, source):
        source.complain(keys, message)
    for keys, message in web_problems(config.web, read_files=must_exist) if config.web else ():
        source.complain(("web", *keys), message)
    source.raise_problems()
    return config


def state_file(config: Config, source: Source) -> Path:
    """Without `state`, a file named after the instance in the account's own state folder.

    On PostgreSQL there is no such file, but the files beside the state are named as if there were.
    """
    if config.postgres and (folder := config.postgres.dir):
        return source.path.absolute().parent / Path(folder).expanduser() / f"{config.name}.db"
    if config.state is None or POSTGRES.match(config.state):
        return Path.home() / ".local/state/overlay" / f"{config.name}.db"
    return source.path.absolute().parent / config.state.removeprefix(SQLITE)


def _problems(config: Config, source: Source) -> Problems:
    yield from state_problems(config.state, config.postgres, config.accounting)
    file = None if POSTGRES.match(config.state or "") else config.state
    if file is not None and not re.fullmatch(rf"{SQLITE}(?!:memory:|~)[^?]*[^/?]", file):
        cure = f"Write it like {SQLITE}/var/lib/overlay/state.db, or like postgresql://HOST/DATABASE"
        yield ("state",), f"not an SQLite file or a PostgreSQL database. {cure}"
    elif file and os.path.isdir(state_file(config, source)):  # noqa: PTH112 (Path.is_dir can raise)
        yield ("state",), "this is a folder. Add a file name, like state.db"
    yield from _case_twins(config.sites, ("sites",))
    yield from _case_twins(config.jobs.max_delays_s, ("jobs", "max_delay"))
    yield from _drone(config.drone, ("drone",))
    yield from signal_problems(config)
    for name, site in config.sites.items():
        if site.data and site.data.caches and not config.data.redirectors:
            yield ("sites", name, "data", "caches"), "a cache serves the files of a redirector. Give data.redirectors"
    for design in designs(config).values():
        shape = design.shape
        if (least_s := shape.least_walltime_s or shape.walltime_s) <= shape.walltime_s - shape.usable_s:
            keys = ("sites", shape.site, "shapes", shape.name, "walltime")
            yield keys, f"{span(least_s)} leaves no time for jobs. Lengthen it, or shorten drone.boot"
        for message in software_problems(design.software, design.boot_timeout_s):
            yield ("sites", shape.site, "shapes", shape.name), message
        if shape.nodes > 1 and design.command:
            keys = ("sites", shape.site, "shapes", shape.name, "nodes")
            yield keys, "nodes that drone.command starts could not leave together. Remove one of the two"


def _case_twins(names: Iterable[str], keys: Keys) -> Problems:
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(name.lower(), name)) != name:
            yield (*keys, name), f'repeats "{other}": HTCondor ignores letter case. Keep one'


def _drone(drone: DroneConfig, keys: Keys) -> Problems:
    yield from _case_twins(drone.condor_config, (*keys, "condor_config"))
    yield from (((*keys, *inner), message) for inner, message in drone_problems(drone))
    if drone.condor_dir and drone.condor_tarball:
        yield (*keys, "condor_tarball"), "condor_dir is given too. Keep one"
    for key, value in drone.condor_config.items():
        if value.rstrip().endswith("\\"):
            yield (*keys, "condor_config", key), "HTCondor would join the next line to this one. Remove the last \\"


def _site(site: WrittenSite, keys: Keys) -> Problems:
    yield from _drone(site.drone, (*keys, "drone"))
    if site.command_dir and site.command_dir.startswith("~"):
        yield (*keys, "command_dir"), "~ is not expanded here. Give the full path"
    if not site.shapes:
        yield (*keys, "shapes"), "there is no shape. Add one with cores, memory and walltime"
        return
    for name, shape in site.shapes.items():
        yield from _shape(shape, site, (*keys, "shapes", name))
    for inner, message in range_problems(site):
        yield (*keys, "shapes", *inner), message
    if site.budget:
        yield from _budget(site.budget, site, (*keys, "budget"))
    for number, downtime in enumerate(site.downtimes):
        if downtime.ends_at <= downtime.starts_at:
            cure = "A date alone means its 00:00 UTC: give the next day, or a time like 2027-03-31T18:00+02:00"
            yield (*keys, "downtimes", str(number), "until"), f'this is not later than "from". {cure}'
    least_cores = site.min_drones * min(min(bounds(shape.cores)) * shape.nodes for shape in site.shapes.values())
    for limit, most, least in (
        ("drones", site.limits.drones, site.min_drones),
        ("cores", site.limits.cores, least_cores),
    ):
        if most and least > most:
            yield (*keys, "min_drones"), f"that takes {least} {limit}, but limits.{limit} is {most}. Change one of them"
    if site.pue < 1:
        yield (*keys, "pue"), "a PUE is total power over computing power. Give at least 1"
    if site.twin.boot_failures > 1:
        yield (*keys, "twin", "boot_failures"), "this is a share of the drones. Give a number from 0 to 1"
    if site.twin.speed == 0:
        yield (*keys, "twin", "speed"), "no job would ever end. Give more than 0"


def _shape(shape: WrittenShape, site: WrittenSite, keys: Keys) -> Problems:
    yield from _drone(shape.drone, (*keys, "drone"))
    if shape.nodes > MOST_NODES:
        yield (*keys, "nodes"), f"a drone has at most {MOST_NODES} nodes. Give fewer"
    # A limit of 0 is how a site is closed for a while.
    if site.limits.cores and (cores := max(bounds(shape.cores)) * shape.nodes) > site.limits.cores:
        cause = f"{cores} cores are more than the site's limit of {site.limits.cores}, so it could never start"
        yield (*keys, "cores"), f"{cause}. Shrink the shape or raise limits.cores"
    if shape.os and not OS_PATTERN.fullmatch(shape.os):
        yield (*keys, "os"), f'"{shape.os}" is not how HTCondor names a system. Write it like AlmaLinux9 or Ubuntu24'
    if shape.gpu_price and not shape.gpus:
        yield (*keys, "gpu_price"), "the shape has no GPU. Give gpus, or remove this"
    if shape.watts and shape.watts.busy < shape.watts.idle:
        yield (*keys, "watts"), "busy is less than idle. Give the whole draw of a core in each state"
    yield from _case_twins(shape.attributes, (*keys, "attributes"))
    for name, value in shape.attributes.items():
        here = (*keys, "attributes", name)
        if RESERVED.fullmatch(name):
            yield here, "the drone sets this itself. Use the shape's own keys, or drone.condor_config"
        elif isinstance(value, str) and not value.isprintable():
            yield here, "not one line of text. Remove the line breaks and control characters"
        elif isinstance(value, str) and value.endswith("\\"):
            yield here, "HTCondor would take this as an escaped quote. Remove the last \\"


def _budget(budget: BudgetConfig, site: WrittenSite, keys: Keys) -> Problems:
    if (budget.amount is None) == (budget.core_hours is None):
        yield keys, 'a budget is either money or core-hours. Give one of "amount" and "core_hours"'
    if (budget.per is None) == (budget.ends_at is None):
        yield keys, 'a budget either renews or ends. Give one of "per" and "until"'
    elif budget.starts_at is not None and budget.starts_at >= (budget.ends_at or 0):
        yield (*keys, "from"), 'this goes with a later "until". Remove it or correct the dates'
    if budget.amount is not None and not any(shape.price or shape.gpu_price for shape in site.shapes.values()):
        yield (*keys, "amount"), 'no shape has a price, so this limits nothing. Add prices, or use "core_hours"'
