"""The keys of the configuration. docs/configuration.md describes them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Struct, field

from overlay.config import units
from overlay.config.reader import BESIDE_THE_FILE

LONGEST_NAME = 32


def _like(pattern: str, what: str, cure: str) -> Callable[[str], str]:
    """The complaint leaves the text out: a URL or a set-up line may hold a password."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
            raise ValueError(f"not {what}. {cure}")
        return text

    return check


_line = _like(r"[^\x00-\x1f\x7f]*", "one line of text", "Remove the line breaks and control characters")


def _folder(text: str) -> str:
    """A folder at a site. Its name is quoted there, so no shell expands it."""
    if re.search(r"\$[A-Za-z{]|^~(?!/)", _line(text)):
        raise ValueError("variables and ~user are not expanded here. Write the folder out, or start it with ~/")
    return text


def _option_value(text: str) -> str:
    return text.lower() if text.lower() in ("true", "false") else _line(text)


def _port(text: str) -> int:
    if not 1 <= (port := units.count(text)) <= 65535:
        raise ValueError(f"{text} is not a port. Give a number from 1 to 65535")
    return port


def _collectors(text: str) -> str:
    for address in re.split(r"[,\s]+", text):
        if not (
            match := re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::([0-9]+))?(?:\?sock=[\w-]+)?", address, re.ASCII)
        ):
            raise ValueError("not an address. Write it like cm.example.org:9618")
        _port(match[1] or "9618")
    return text


def _endpoint(text: str) -> str:
    if not (
        match := re.fullmatch(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::([0-9]+))?(?:/[\w./~%+-]*)?", text, re.A)
    ):
        raise ValueError("not a plain URL. Write it like https://host:port/path, and put any password in key_file")
    _port(match[1] or "443")
    return text


Duration = Annotated[int, units.duration]
Size = Annotated[int, units.size]
Number = Annotated[float, units.number]
Switch = Annotated[bool, units.switch]
Energy = Annotated[float, units.energy]
Power = Annotated[float, units.power]
Signed = Annotated[float, units.signed]
Share = Annotated[float, units.share]
Speed = Annotated[float, units.speed]
Count = Annotated[int, units.count]
Positive = Annotated[int, units.positive]
Instant = Annotated[float, units.instant]
Attribute = Annotated[Any, units.attribute]
Name = Annotated[
    str,
    _like(rf"(?![_-])[\w-]{{1,{LONGEST_NAME}}}", "a name", f"Use up to {LONGEST_NAME} ASCII letters, digits, - and _"),
]
Identifier = Annotated[str, _like(r"[A-Za-z_]\w*", "an attribute name", "Use letters, digits and _")]
Knob = Annotated[str, _like(r"[A-Za-z_][\w.]*", "an HTCondor setting", "Use letters, digits, _ and .")]
Option = Annotated[str, _like(r"[A-Za-z][\w-]+", "an option", "Give its long name, without the leading dashes")]
Word = Annotated[str, _like(r"\w[\w.+-]{0,63}", "a single word", "Use up to 64 ASCII letters, digits and . _ + -")]
Host = Annotated[
    str,
    _like(
        r"\w[\w.-]*|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*",
        "a host",
        "Give its name alone, with user and port under their own keys",
    ),
]
Group = Annotated[str, _like(r"\w[\w.+-]*", "a group", "Use letters, digits and . _ + -, and list several like [a, b]")]
Line = Annotated[str, _line]
Folder = Annotated[str, _folder]
SharedFolder = Annotated[str, _folder, BESIDE_THE_FILE]
OptionValue = Annotated[str, _option_value]
Script = Annotated[str, _like(r"[^\x00\r]*", "shell code", "Remove the control characters")]
Url = Annotated[str, _like(r"(https?|file)://[!-~]+", "a URL", "Start it with https://, http:// or file://")]
Query = Annotated[str, _like(r"\s*\S[^\x00]{0,4000}", "a query", "Give up to 4000 characters of PromQL")]
FeedName = Literal["electricity-maps", "uk-carbon-intensity", "watttime", "entsoe", "energy-charts", "prometheus"]
Sha256 = Annotated[str, _like(r"[0-9a-fA-F]{64}", "a checksum", "Give the 64 digits that sha256sum prints")]


class Section(Struct, frozen=True, kw_only=True):
    pass


class PoolConfig(Section, frozen=True, kw_only=True):
    collector: Annotated[str, _collectors]
    token_file: Path | None = None
    timeout_s: Duration = field(default=120, name="timeout")


class JobsConfig(Section, frozen=True, kw_only=True):
    default_runtime_s: Duration | None = field(default=None, name="default_runtime")
    max_delays_s: dict[Group, Annotated[int, units.delay]] = field(default_factory=dict, name="max_delay")


class Prices(Section, frozen=True, kw_only=True):
    wait: Number | None = None
    carbon: Number = 0.0
    energy: Number = 0.0


class PolicyConfig(Section, frozen=True, kw_only=True):
    name: Word = "overlay"
    theta: Number = 0.5
    ageing_s: Duration = field(default=3600, name="ageing")
    patience_s: Duration = field(default=300, name="patience")
    prediction: Switch = True
    routing: Switch = True
    backfill: Switch = True
    mix_marginal: Switch = False
    prices: Prices = Prices()
    options: dict[Identifier, Number] = field(default_factory=dict)


class Tarball(Section, frozen=True, kw_only=True):
    url: Url
    sha256: Sha256


class DroneConfig(Section, frozen=True, kw_only=True):
    """None stands for "as the level above says"."""

    token_file: Path | None = None
    condor_dir: SharedFolder | None = None
    condor_tarball: Tarball | None = None
    scratch_dir: SharedFolder | None = None
    setup: tuple[Script, ...] | None = None
    idle_exit_s: Duration | None = field(default=None, name="idle_exit")
    boot_s: Duration | None = field(default=None, name="boot")
    boot_timeout_s: Duration | None = field(default=None, name="boot_timeout")
    condor_config: dict[Knob, Line] = field(default_factory=dict)


class Watts(Section, frozen=True, kw_only=True):
    idle: Number
    busy: Number


class Series(Section, frozen=True, kw_only=True):
    file: Path
    column: Line


class Signal(Section, frozen=True, kw_only=True):
    """A file or a feed. config/signals.py says which keys go together."""

    file: Path | None = None
    column: Line | None = None
    feed: FeedName | None = None
    zone: Line | None = None
    query: Query | None = None
    url: Annotated[str, _endpoint] | None = None
    user: Line | None = None
    key_file: Path | None = None
    unit: Line | None = None
    exchange_rate: Number | None = None
    marginal: Switch | None = None
    fallback_w: Power | None = field(default=None, name="fallback")
    every_s: Duration | None = field(default=None, name="every")
    stale_s: Duration | None = field(default=None, name="stale_after")


class Outages(Section, frozen=True, kw_only=True):
    every_s: Duration = field(name="every")
    lasting_s: Duration = field(name="lasting")


class TwinConfig(Section, frozen=True, kw_only=True):
    speed: Number = 1.0
    boot_s: Duration = field(default=60, name="boot")
    queue_wait: Series | Duration | None = None
    boot_failures: Number = 0.0
    preempt_every_s: Duration | None = field(default=None, name="preempt_every")
    outages: Outages | None = None
    forecast_error: Share = 0.0
    feed_outages: Outages | None = None


class CoresRange(Section, frozen=True, kw_only=True):
    min: Positive
    max: Positive


class WalltimeRange(Section, frozen=True, kw_only=True):
    min: Duration
    max: Duration


class _Shape(Section, frozen=True, kw_only=True):
    memory_mb: Size = field(name="memory")
    disk_mb: Size | None = field(default=None, name="disk")
    gpus: Count = 0
    price: Number = 0.0
    watts: Watts | None = None
    speed: Speed | None = None
    fill_kwh: Energy | None = field(default=None, name="fill_energy")
    arch: Word = "X86_64"
    os: Word | None = None
    attributes: dict[Identifier, Attribute] = field(default_factory=dict)
    options: dict[Option, OptionValue] = field(default_factory=dict)
    drone: DroneConfig = DroneConfig()


class WrittenShape(_Shape, frozen=True, kw_only=True):
    cores: CoresRange | Positive
    walltime_s: WalltimeRange | Duration = field(name="walltime")


class ShapeConfig(_Shape, frozen=True, kw_only=True):
    cores: int
    walltime_s: int = field(name="walltime")
    least_walltime_s: int | None = None


class SshHost(Section, frozen=True, kw_only=True):
    host: Host
    port: Annotated[int, _port] = 22
    user: Line | None = None
    key_file: Path | None = None
    known_hosts: Path | None = None


class SshConfig(SshHost, frozen=True, kw_only=True):
    jump: SshHost | None = None


class LimitsConfig(Section, frozen=True, kw_only=True):
    cores: Count | None = None
    drones: Count | None = None
    pending: Count = 200


class BudgetConfig(Section, frozen=True, kw_only=True):
    amount: Number | None = None
    core_hours: Number | None = None
    per: Literal["day", "week", "month", "quarter", "year"] | None = None
    starts_at: Instant | None = field(default=None, name="from")
    ends_at: Instant | None = field(default=None, name="until")


class _Site(Section, frozen=True, kw_only=True):
    backend: Word
    ssh: SshConfig | None = None
    command_dir: Folder | None = None
    work_dir: Folder | None = None
    timeout_s: Duration = field(default=60, name="timeout")
    limits: LimitsConfig = LimitsConfig()
    budget: BudgetConfig | None = None
    groups: tuple[Group, ...] = ()
    min_drones: Count = 0
    options: dict[Option, OptionValue] = field(default_factory=dict)
    drone: DroneConfig = DroneConfig()
    speed: Speed | None = None
    pue: Number = 1.0
    carbon: Signal | Number | None = None
    electricity: Signal | Signed | None = None
    power: Signal | Power | None = None
    twin: TwinConfig = TwinConfig()


class WrittenSite(_Site, frozen=True, kw_only=True):
    shapes: dict[Name, WrittenShape]


class SiteConfig(_Site, frozen=True, kw_only=True):
    """Stored in the state, so a new field needs a default."""

    shapes: dict[str, ShapeConfig]


class _Config(Section, frozen=True, kw_only=True):
    name: Name
    pool: PoolConfig
    state: Line | None = None
    cycle_s: Duration = field(default=30, name="cycle")
    jobs: JobsConfig = JobsConfig()
    policy: PolicyConfig = PolicyConfig()
    drone: DroneConfig = DroneConfig()


class WrittenConfig(_Config, frozen=True, kw_only=True):
    sites: dict[Name, WrittenSite]


class Config(_Config, frozen=True, kw_only=True):
    """With its ranges expanded."""

    sites: dict[str, SiteConfig]
