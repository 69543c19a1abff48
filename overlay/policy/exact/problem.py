"""What could be decided otherwise than the default policy has, and what each choice costs at its prices."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec import Struct, field

from overlay.model.job import JobClass
from overlay.model.resources import Resources
from overlay.model.site import Shape, shape_key
from overlay.policy.allowance import allowances
from overlay.policy.bill import Quote
from overlay.policy.launching import idle_price, launch_price
from overlay.policy.outlook import Outlook
from overlay.policy.packing import Room
from overlay.policy.placement import PAID_SHARE, Placement

MOST_ALIKE = 1000  # new drones of one kind; a problem with so many is not solved anyway

Choice = Mapping[tuple[int, str], int]  # jobs, by the number of a berth and their class


class Stay(Struct, frozen=True):
    """Of one job in one berth."""

    price: float
    cores: int
    beyond_s: float  # by which it is expected to outlast the jobs that are there


class Berth(Struct, kw_only=True):
    """Free room in a drone that exists, is on its way, or could be launched."""

    shape: Shape
    free: Resources
    room: int | None = None  # its place in the placement's rooms; None for a new drone
    fresh_s: float = 0.0  # the time that a new one offers
    opening: float = 0.0  # the price of using it at all
    idle: float = 0.0  # per core-second for which the drone is held longer, and no job is laid
    stays: dict[str, Stay] = field(default_factory=dict)  # by class


class Demand(Struct, frozen=True):
    job: JobClass
    least: int  # as many as the default policy provides for
    most: int
    waiting: float  # the price of each that is left out


class Problem:
    """Jobs that are put off, cannot be routed, have inputs, are very short or pay for more cores than they use stay
    where the default policy has laid them, and so does what is laid in a gap, on several nodes or on another's machine.
    """

    def __init__(self, placement: Placement, *, last_jobs: bool = False) -> None:
        """With `last_jobs` no other will ever come, so that every idle core is lost, and paid room is free."""
        self._placement, self._last_jobs = placement, last_jobs
        self._outlook = Outlook(placement.snapshot)
        self._rooms = placement.rooms
        self.berths: list[Berth] = []
        self.usual: Counter[tuple[int, str]] = Counter()  # the default policy's choice
        self.kept: list[tuple[int, JobClass, int]] = []  # in rooms
        self.kept_launches: list[int] = []
        self.allowances = allowances(placement.snapshot)
        self._jobs = {job.id: job for job in placement.jobs if self._is_free(job)}
        self._going_rate = min([q.tariff.rate for job in self._jobs.values() for q in self._fresh(job)], default=0)
        for number, room in enumerate(self._rooms):
            self._add_room(number, room)
        self._add_new_drones()
        provided = Counter[str]()
        for (_, key), count in self.usual.items():
            provided[key] += count
        self.demands = [self._demand(job, provided[job.id]) for job in self._jobs.values()]

    def cost(self, choice: Choice) -> float:
        total, placed = 0.0, Counter[str]()
        loads: dict[int, list[tuple[Stay, int]]] = {}
        for (number, key), count in choice.items():
            loads.setdefault(number, []).append((self.berths[number].stays[key], count))
            placed[key] += count
        for number, load in loads.items():
            berth = self.berths[number]
            held_s = berth.shape.held_cores * max(stay.beyond_s for stay, _ in load)
            used_s = sum(stay.cores * stay.beyond_s * count for stay, count in load)
            total += berth.opening + berth.idle * (held_s - used_s) + sum(stay.price * count for stay, count in load)
        return total + sum(demand.waiting * (demand.most - placed[demand.job.id]) for demand in self.demands)

    def _is_free(self, job: JobClass) -> bool:
        placement = self._placement
        if not placement.steers(job) or job.id in placement.bookings or job.inputs:
            return False
        return all(quote.turns == quote.charged == 1 for quote in placement.quotes_for(job).values())

    def _fresh(self, job: JobClass) -> Iterator[Quote]:
        quotes = self._placement.quotes_for(job)
        return (quotes[shape.key] for shape in self._placement.shapes_for(job) if quotes[shape.key].fresh_s)

    def _demand(self, job: JobClass, provided: int) -> Demand:
        placement = self._placement
        if not (left := placement.waiting[job.id]):
            return Demand(job, provided, provided, 0.0)
        # Where no room is in sight, it costs what it would at the dearest place after another `ageing`.
        dearest = max([quote.own + quote.stake for quote in placement.quotes_for(job).values()], default=0)
        unknown = dearest + placement.wait_price(job) * placement.settings.ageing_s
        lowest, best = placement.reconsider(job).best
        price = lowest if best else unknown
        return Demand(job, provided, provided + left, (job.need.cores or 1) * price)

    def _add_room(self, number: int, room: Room) -> None:
        placement, drone = self._placement, room.drone
        fixed = drone is None or bool(room.nodes) or drone.name in placement.gaps
        free, movable = room.free, []
        for job, count in room.laid:
            if fixed or job.id not in self._jobs or room.key not in placement.quotes_for(job):
                self.kept.append((number, job, count))
            else:
                free = free.plus(job.need, count)
                movable.append((job, count))
        if fixed or drone is None or (tariff := placement.tariffs.get(room.key)) is None:
            return
        berth = Berth(shape=tariff.shape, free=free, room=number, idle=self._idle(room.key))
        wait_s = 0 if drone.kind else self._outlook.arrival_s(drone, tariff.shape)
        for job in self._jobs.values():
            quote = placement.quotes_for(job).get(room.key)
            if quote is None or (drone.kind and drone.kind not in job.kinds) or not free.holds(job.need):
                continue
            if quote.needs_s <= room.left_s and placement.left_s(job, quote, room, drone):
                berth.stays[job.id] = self._stay(job, quote, room.left_s, wait_s, self._outlook.horizon_s(drone))
        if berth.stays:
            for job, count in movable:
                self.usual[len(self.berths), job.id] += count
            self.berths.append(berth)

    def _add_new_drones(self) -> None:
        placement, launched = self._placement, dict[tuple[str, float], list[int]]()
        for number, (launch, load) in enumerate(zip(placement.launches, placement.loads, strict=True)):
            shape = placement.shapes[shape_key(launch.site, launch.shape)]
            if shape.nodes > 1 or launch.standing or not load or any(job.id not in self._jobs for job, _ in load):
                self.kept_launches.append(number)
                self.allowances[shape.site].take(shape)
            else:
                launched.setdefault((shape.key, placement.quotes_for(load[0][0])[shape.key].fresh_s), []).append(number)
        kinds = {(quote.tariff.key, quote.fresh_s): None for job in self._jobs.values() for quote in self._fresh(job)}
        for key, fresh_s in kinds | dict.fromkeys(launched):
            shape, usual = placement.shapes[key], launched.get((key, fresh_s), [])
            if shape.nodes > 1 or (
                not usual and (self.allowances[shape.site].refusal(shape) or shape.site in placement.held)
            ):
                continue
            theirs = {job.id for number in usual for job, _ in placement.loads[number]}
            berth = self._new_berth(shape, fresh_s, theirs)
            for offset, number in enumerate(usual):
                for job, count in placement.loads[number]:
                    self.usual[len(self.berths) + offset, job.id] += count
            self.berths += [berth] * max(len(usual), self._most_of(berth))

    def _new_berth(self, shape: Shape, fresh_s: float, theirs: set[str]) -> Berth:
        placement, key = self._placement, shape.key
        opening = launch_price(placement.tariffs[key])
        berth = Berth(shape=shape, free=shape.size, fresh_s=fresh_s, opening=opening, idle=self._idle(key))
        for job in self._jobs.values():
            if (quote := placement.quotes_for(job).get(key)) is None:
                continue
            fits = quote.fresh_s and quote.needs_s <= fresh_s and not quote.fresh_s < fresh_s < quote.safe_s
            if fits or job.id in theirs:
                berth.stays[job.id] = self._stay(job, quote, fresh_s, shape.start_s, 0)
        return berth

    def _most_of(self, berth: Berth) -> int:
        """Two drones that are at most half full would cost no less than one, so no best plan has more than this."""
        size, site = berth.free, self.allowances[berth.shape.site]
        jobs = [self._jobs[key] for key in berth.stays]
        shares = sum(job.count / max(1, size.holds(job.need)) for job in jobs)
        most = min(sum(job.count for job in jobs), math.floor(2 * shares) + 1)
        if (cores := site.site.limits.cores) is not None:
            most = min(most, (cores - site.cores) // berth.shape.held_cores)
        return min(most, 1 if berth.shape.probing else MOST_ALIKE)

    def _idle(self, key: str) -> float:
        tariff = self._placement.tariffs[key]
        return tariff.held if self._last_jobs else idle_price(tariff, self._placement.busy_cores, self._going_rate)

    def _stay(self, job: JobClass, quote: Quote, left_s: float, wait_s: float, horizon_s: float) -> Stay:
        shape, held, cores = quote.shape, quote.tariff.held, job.need.cores or 1
        beyond_s = quote.estimate.beyond(horizon_s * shape.speed)[1] / shape.speed
        paid = 0 if self._last_jobs else PAID_SHARE * min(held, self._going_rate * shape.speed)
        price = quote.working + quote.risk(left_s) + self._placement.wait_price(job) * wait_s
        return Stay(cores * (price + beyond_s * held + (quote.mean_s - beyond_s) * paid), cores, beyond_s)
