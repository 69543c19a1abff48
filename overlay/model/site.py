"""A site as a policy sees it."""

import math
from functools import cache
from typing import Annotated, Literal

from msgspec import Meta, Struct

from overlay.model.data import Link
from overlay.model.resources import NOTHING, Resources
from overlay.model.signal import Curve
from overlay.model.wording import moment


class Downtime(Struct, frozen=True, order=True):
    """An announced time in which no drone may run."""

    starts_at: float
    ends_at: float
    reason: str = ""

    def __str__(self) -> str:
        why = f" ({self.reason})" if self.reason else ""
        return f"downtime from {moment(self.starts_at)} to {moment(self.ends_at)}{why}"


class Shape(Struct, frozen=True, kw_only=True):
    """One kind of drone that a site can start."""

    site: str
    name: str
    size: Resources  # of each node
    nodes: Annotated[int, Meta(gt=0)] = 1
    walltime_s: int
    usable_s: int  # the longest job that a new drone takes: the walltime less its boot and its exit
    price: float = 0.0  # per core-hour, with a core's part of the GPUs
    idle_exit_s: int = 0
    paused: str | None = None  # why none may be launched now
    probing: bool = False  # it failed lately, so one drone must prove it before others follow
    least_walltime_s: int | None = None  # if its walltime is a range, of which `walltime_s` is the top
    idle_watts: float = 0.0  # per core
    busy_watts: float = 0.0
    fill_kwh: float | None = None  # only a job that is expected to use less fills a gap
    speed: Annotated[float, Meta(gt=0)] = 1.0  # as hinted, or learnt
    untried: bool = False  # unlike others, its site has yet to show its speed
    start_s: float = 0.0  # from a request to a drone that takes jobs, as things stand
    start_seen: bool = True  # else no drone has started at its site yet, and `start_s` is the least that it takes
    boot_s: float = 0.0  # the part of `start_s` which is paid for
    downtime: Downtime | None = None  # the present or the next one
    cut_s: int = 0  # what that has taken off `walltime_s` and `usable_s`

    @property
    def key(self) -> str:
        return shape_key(self.site, self.name)

    @property
    def held_cores(self) -> int:
        return self.size.cores * self.nodes

    @property
    def whole_size(self) -> Resources:
        return NOTHING.plus(self.size, self.nodes)

    @property
    def free_by_node(self) -> tuple[Resources, ...]:
        """Of a new drone."""
        return (self.size,) * self.nodes if self.nodes > 1 else ()


@cache
def shape_key(site: str, shape: str) -> str:
    return f"{site}/{shape}"


class Limits(Struct, frozen=True, kw_only=True):
    cores: int | None = None
    drones: int | None = None
    pending: int | None = None


class Budget(Struct, frozen=True, kw_only=True):
    """What a site may spend from `starts_at` to `ends_at`."""

    unit: Literal["money", "core_hours"]
    amount: float
    starts_at: float
    ends_at: float
    paced: bool = False  # released evenly over the window instead of all at once
    spent: float = 0.0  # up to now, by ended and live drones

    def cost(self, cores: int, price: float, seconds: float) -> float:
        return cores * seconds / 3600 * (price if self.unit == "money" else 1)

    def released_by(self, time: float) -> float:
        if not self.paced:
            return self.amount
        return self.amount * min(1.0, max(0.0, (time - self.starts_at) / (self.ends_at - self.starts_at)))


class Site(Struct, frozen=True, kw_only=True):
    name: str
    shapes: tuple[Shape, ...]
    limits: Limits = Limits()
    budget: Budget | None = None
    min_drones: int = 0
    closed: str | None = None  # why nothing may be launched there now
    pue: float = 1.0
    carbon: float = 0.0  # g CO2e per kWh, now
    electricity: float = 0.0  # the price of a kWh, now; it can be negative
    # From now on. None for a constant, and for a feed that is dead: nothing waits for that to change.
    carbon_ahead: Curve | None = None
    electricity_ahead: Curve | None = None
    power_w: Curve | None = None  # the most that its drones may draw, `pue` included
    link: Link | None = None  # if its drones move `root://` files

    @property
    def most_cores(self) -> float:
        """By its limits."""
        cores, drones = self.limits.cores, self.limits.drones
        by_drones = math.inf if drones is None else drones * max(shape.held_cores for shape in self.shapes)
        return min(by_drones, math.inf if cores is None else cores)
