"""What it costs to run a job on a shape, in the currency of a shape's `price`."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from msgspec import Struct

from overlay.model.data import Inputs, Link
from overlay.model.estimate import Estimate
from overlay.model.job import JobClass
from overlay.model.site import Shape, Site
from overlay.model.snapshot import PolicySettings
from overlay.policy.guessing import is_declared_truly, step_up

# What a free core-hour is taken to cost, so that among free shapes the one that is filled best still wins.
LEAST_PRICE = 1e-9
# A killed run counts as many times what it cost. Jobs outrun their curves in batches, and owners mind a restart.
# It is less where an owner has declared no time, since no drone is then sure to be long enough.
KILL_WEIGHT, UNDECLARED_KILL_WEIGHT = 20, 3
# A learnt speed may be too high by this much.
SPEED_DOUBT = 1.1
# A negative price of electricity takes at most this share off a shape's price.
MOST_REBATE = 0.9
JOULES_PER_KWH = 3.6e6
# A drone must have time left for inputs that come this many times more slowly than expected.
MOVING_DOUBT = 2


class Bill(Struct, frozen=True, kw_only=True):
    """For one job on a new drone of one shape."""

    shape: str
    expected_s: float
    needs_s: float  # what the drone must have left
    kwh: float  # at the machine
    energy_source: str  # "learnt" from measurements, "modelled" from watts, or "unknown"
    wait_s: float
    money: float
    energy: float
    carbon: float
    risk: float  # of being killed at the drone's end
    waiting: float  # which grows with the job's size and age
    total: float
    note: str = ""
    moving_s: float = 0.0  # the part of `expected_s` in which it fetches its inputs
    data: float = 0.0  # the price of the bytes that come from elsewhere


class Tariff:
    """A shape's prices now."""

    __slots__ = ("held", "key", "kwh", "longest_s", "rate", "shape", "site", "working")

    def __init__(self, shape: Shape, site: Site, settings: PolicySettings) -> None:
        self.shape, self.site, self.key = shape, site, shape.key
        self.longest_s = shape.usable_s + shape.cut_s  # but for a downtime
        self.kwh = site.pue * (settings.energy_price + site.electricity + settings.carbon_price * site.carbon / 1000)
        if self.kwh < 0:  # prices are compared by their ratios, and no drone is to be held for the sake of its draw
            self.kwh = max(self.kwh, -MOST_REBATE * shape.price * 1000 / (shape.busy_watts or 1))
        # Per core-second: for holding a core, and on top of that for using it.
        self.held = max(shape.price + self.kwh * shape.idle_watts / 1000, LEAST_PRICE) / 3600
        self.working = self.kwh * (shape.busy_watts - shape.idle_watts) / JOULES_PER_KWH
        self.rate = (self.held + self.working) / shape.speed  # per core-second of work at speed 1

    def rate_of(self, gpus: int) -> float:
        """To jobs with so many GPUs: that of one of its GPUs, or else of a core."""
        return self.rate * (self.shape.size.cores / self.shape.size.gpus) if gpus else self.rate


class Quote(Struct, gc=False, eq=False):
    """A class of jobs on one shape. Costs are for one core of one job."""

    estimate: Estimate
    tariff: Tariff
    shape: Shape
    key: str
    mean_s: float
    room_s: float  # to set aside for it
    safe_s: float  # with this much left, it is no guess that the job fits
    sure_s: float  # and with this, no risk
    joules: float
    charged: float  # a job with GPUs pays for the cores that share their price
    held: float
    working: float
    rate: float
    own: float
    loss: float
    turns: float = 1.0  # how many very short jobs a core is worth: as many as it runs while further drones would boot
    needs_s: float = 0.0
    fills: bool = False  # it may be a filler
    moving_s: float = 0.0  # the time and the price of fetching its inputs
    toll: float = 0.0
    # On a new drone:
    fits: bool = False
    fresh_s: float = 0
    late_s: float = math.inf  # with more than this, and less than `safe_s`, a wrong guess would kill it too late
    stake: float = 0.0  # the risk at its end
    bare: float = 0.0  # `own` and `stake`
    new: float = math.inf  # all in all, where one can be launched

    def add_moving(self, inputs: Inputs, cores: int, most_s: float) -> None:
        """The time for it never lengthens `needs_s` beyond `most_s`: a guess at a rate must leave a job some drone."""
        site = self.tariff.site
        link = site.link or Link()
        self.moving_s, self.toll = link.seconds(inputs, site.name), link.money(inputs, site.name) / cores
        self.mean_s += self.moving_s
        self.room_s += self.moving_s
        self.sure_s += self.moving_s
        self.joules += cores * self.moving_s * self.shape.idle_watts
        self.working += self.toll
        self.own += self.toll + self.held * self.moving_s
        self.needs_s = max(self.needs_s, min(self.needs_s + step_up(MOVING_DOUBT * self.moving_s), most_s))

    def risk(self, left_s: float) -> float:
        """Of being killed after this long."""
        if left_s >= self.sure_s:
            return 0.0
        return self.estimate.beyond((left_s - self.moving_s) * self.shape.speed)[0] * left_s * self.loss

    def least_left_s(self, most_risk: float) -> float:
        """The time left from which on no drone's end is too great a risk."""
        speed, usable_s, needs_s, loss = self.shape.speed, self.shape.usable_s, self.needs_s, self.loss
        times_s, chances = self.estimate.times_s, self.estimate.chances
        for n in range(bisect_left(times_s, usable_s * speed, hi=len(times_s) - 1) - 1, -1, -1):
            if (above_s := times_s[n + 1] / speed) <= needs_s:
                break
            if chances[n] * above_s * loss > most_risk:
                for share in (0.75, 0.5, 0.25, 0):
                    time_s = (times_s[n] + share * (times_s[n + 1] - times_s[n])) / speed
                    chance = chances[n] + share * (chances[n + 1] - chances[n])
                    if time_s < usable_s and chance * time_s * loss > most_risk:
                        return max(needs_s, min(above_s + self.moving_s, self.sure_s))
                    above_s = time_s
        return needs_s

    def bill(self, job: JobClass, settings: PolicySettings, wait_price: float, wait_s: float, note: str) -> Bill:
        cores, tariff = job.need.cores or 1, self.tariff
        kwh = self.joules / JOULES_PER_KWH
        parts = {
            "money": cores * self.charged * self.mean_s * self.shape.price / 3600,
            "energy": kwh * tariff.site.pue * (settings.energy_price + tariff.site.electricity),
            "carbon": kwh * tariff.site.pue * settings.carbon_price * tariff.site.carbon / 1000,
            "data": cores * self.toll,
            "risk": cores * self.stake,
            "waiting": cores * wait_price * wait_s,
        }
        learnt = tariff.key in dict(self.estimate.joules)
        return Bill(
            shape=tariff.key,
            expected_s=self.mean_s,
            needs_s=self.needs_s,
            moving_s=self.moving_s,
            kwh=kwh,
            energy_source="learnt" if learnt else "modelled" if self.shape.busy_watts else "unknown",
            wait_s=wait_s,
            total=sum(parts.values()),
            note=note,
            **parts,
        )


def quotes(job: JobClass, estimate: Estimate, tariffs: Iterable[Tariff], wait_price: float) -> Iterator[Quote]:
    """What runs for each pair of a class and a shape avoids `min` and `max`, whose calls would double its time."""
    cores, learnt, declared = job.need.cores or 1, dict(estimate.joules), job.basis == "declared"
    weight, waiting = KILL_WEIGHT if declared else UNDECLARED_KILL_WEIGHT, wait_price / 3600
    sure_s = job.runtime_s if is_declared_truly(job, estimate) else math.inf
    for tariff in tariffs:
        shape, key = tariff.shape, tariff.key
        speed, idle_watts = shape.speed, shape.idle_watts
        mean_s = estimate.areas_s[0] / speed
        room_s = mean_s if estimate is job.estimate else estimate.bound_s / speed
        safe_s = job.runtime_s * (SPEED_DOUBT / speed if speed > SPEED_DOUBT else 1) if declared else 0.0
        modelled = cores * mean_s * (idle_watts + (shape.busy_watts - idle_watts) * estimate.cpu_share)
        joules = learnt.get(key, modelled) if learnt else modelled
        above_idle = joules / cores - mean_s * idle_watts
        working = tariff.kwh * (above_idle if above_idle > 0 else 0.0) / JOULES_PER_KWH
        charged = shape.size.charged_cores(job.need) / cores if job.need.gpus else 1.0
        held = tariff.held * charged
        rate, own = (held + tariff.working) / speed, held * mean_s + working
        loss = weight * (held + tariff.working + waiting)
        yield Quote(
            estimate,
            tariff,
            shape,
            key,
            mean_s,
            room_s,
            safe_s,
            sure_s,
            joules,
            charged,
            held,
            working,
            rate,
            own,
            loss,
        )
