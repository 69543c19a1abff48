"""The keys of the configuration. docs/configuration.md describes them."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import field

from overlay.config import units
from overlay.config.batch import PbsConfig, RestConfig
from overlay.config.clouds import Ec2Config, KubernetesConfig, OpenStackConfig
from overlay.config.data import DataConfig, Rate, SiteDataConfig
from overlay.config.drone import DroneConfig
from overlay.config.guests import HostPoolConfig, TardisConfig
from overlay.config.sick import SickNodesConfig
from overlay.config.ssh import SshConfig
from overlay.config.state import AccountingConfig, PostgresConfig
from overlay.config.values import (
    Attribute,
    Collectors,
    Count,
    Duration,
    Endpoint,
    Energy,
    FeedName,
    Folder,
    Group,
    Identifier,
    Instant,
    Line,
    Name,
    Number,
    Option,
    OptionValue,
    Positive,
    Power,
    Query,
    Section,
    Share,
    Signed,
    Size,
    Speed,
    Switch,
    Word,
)
from overlay.config.web import WebConfig
from overlay.model.site import Downtime


class PoolConfig(Section, frozen=True, kw_only=True):
    collector: Collectors
    token_file: Path | None = None
    timeout_s: Duration = field(default=120, name="timeout")
    publish: Switch = True


class JobsConfig(Section, frozen=True, kw_only=True):
    default_runtime_s: Duration | None = field(default=None, name="default_runtime")
    max_delays_s: dict[Group, Annotated[int, units.delay]] = field(default_factory=dict, name="max_delay")


class Prices(Section, frozen=True, kw_only=True):
    wait: Number | None = None
    carbon: Number = 0.0
    energy: Number = 0.0


class GangsConfig(Section, frozen=True, kw_only=True):
    deadline_s: Duration = field(default=3600, name="deadline")
    backfill_s: Annotated[int, units.delay] = field(default=900, name="backfill")


class PolicyConfig(Section, frozen=True, kw_only=True):
    name: Word = "overlay"
    theta: Number = 0.5
    ageing_s: Duration = field(default=3600, name="ageing")
    patience_s: Duration = field(default=300, name="patience")
    time_limit_s: Duration = field(default=10, name="time_limit")
    weights: Path | None = None
    prediction: Switch = True
    routing: Switch = True
    backfill: Switch = True
    locality: Switch = True
    mix_marginal: Switch = False
    prices: Prices = Prices()
    gangs: GangsConfig = GangsConfig()
    options: dict[Identifier, Number] = field(default_factory=dict)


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
    url: Endpoint | None = None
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
    near: Rate | None = None
    far: Rate | None = None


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
    nodes: Positive = 1
    price: Number = 0.0
    gpu_price: Number = 0.0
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

    @property
    def held_cores(self) -> int:
        return self.cores * self.nodes

    @property
    def core_price(self) -> float:
        """Of a core-hour, with its part of the GPUs."""
        return self.price + self.gpu_price * self.gpus / self.cores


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


class DowntimeConfig(Section, frozen=True, kw_only=True):
    starts_at: Instant = field(name="from")
    ends_at: Instant = field(name="until")
    reason: Line = ""

    @property
    def downtime(self) -> Downtime:
        return Downtime(self.starts_at, self.ends_at, self.reason)


class _Site(Section, frozen=True, kw_only=True):
    backend: Word
    ssh: SshConfig | None = None
    rest: RestConfig | None = None
    pbs: PbsConfig | None = None
    htcondor: HostPoolConfig | None = None
    ec2: Ec2Config | None = None
    openstack: OpenStackConfig | None = None
    kubernetes: KubernetesConfig | None = None
    tardis: TardisConfig | None = None
    command_dir: Folder | None = None
    work_dir: Folder | None = None
    timeout_s: Duration = field(default=60, name="timeout")
    limits: LimitsConfig = LimitsConfig()
    budget: BudgetConfig | None = None
    downtimes: tuple[DowntimeConfig, ...] = ()
    groups: tuple[Group, ...] = ()
    min_drones: Count = 0
    options: dict[Option, OptionValue] = field(default_factory=dict)
    drone: DroneConfig = DroneConfig()
    speed: Speed | None = None
    pue: Number = 1.0
    carbon: Signal | Number | None = None
    electricity: Signal | Signed | None = None
    power: Signal | Power | None = None
    data: SiteDataConfig | None = None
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
    postgres: PostgresConfig | None = None
    accounting: AccountingConfig = AccountingConfig()
    cycle_s: Duration = field(default=30, name="cycle")
    jobs: JobsConfig = JobsConfig()
    policy: PolicyConfig = PolicyConfig()
    sick_nodes: SickNodesConfig = SickNodesConfig()
    data: DataConfig = DataConfig()
    web: WebConfig | None = None
    drone: DroneConfig = DroneConfig()


class WrittenConfig(_Config, frozen=True, kw_only=True):
    sites: dict[Name, WrittenSite]


class Config(_Config, frozen=True, kw_only=True):
    """With its ranges expanded."""

    sites: dict[str, SiteConfig]

    @property
    def longest_cycle_s(self) -> float:
        """Beyond it, the daemon is taken to hang."""
        return self.cycle_s + 3 * self.pool.timeout_s + 2 * self.policy.time_limit_s + 60
