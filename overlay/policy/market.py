"""The price of each class of waiting jobs on each shape."""

import math
from collections.abc import Mapping
from functools import cached_property

from msgspec.structs import replace

from overlay.model.job import JobClass
from overlay.model.runtime import most_to_ask
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Booking
from overlay.policy.bill import JOULES_PER_KWH, Quote, Tariff
from overlay.policy.guessing import guessed_s, may_be_guessed, unguessed_s, unpredicted, was_cut_short
from overlay.policy.outlook import Outlook
from overlay.policy.packing import Load, Packing
from overlay.policy.walltimes import choose_walltimes

# However dear the only free site is, no job waits longer for a cheaper one.
LONGEST_PATIENCE_S = 12 * 3600
# A job that a guess gets killed has still to start its last run, and that is to be within a day of its submission.
GUESS_WITHIN_S = 22 * 3600
# A price that the admin has put on waiting is nearly kept to: it doubles only after this many times `ageing`.
SLOW_AGEING = 20
# A job that has lost a run has waited long enough.
RESTART_URGENCY = 10
# Room at a full site comes sooner than its jobs' mean ends say, since some end early.
EARLY_ENDS = 0.55
# In a rush, jobs wait for a full site, and with those that run they want more than this share of all sites' limits.
# Room that is then left unused is hard to make up for, so a job that waits also holds up those that come later.
# A rush is taken to last as long again as it has.
RUSH_SHARE, RUSH_BEGAN = 0.5, "rush began"
# A shape is not cut shorter than this share of its walltime so that a guess becomes safe.
SHORTEST_SHARE = 0.6
# With this share of its time left a drone is no gap. A job that declares nothing may then take it at its price,
# even if its bound is longer.
FRESH_SHARE = 0.8
# A job that is to start by some time allows for a wait that is this many times the expected one.
QUEUE_DOUBT = 2
# Each minute by which that passes its aim costs as much as running it on the dearest shape.
LATE_S = 60
# Until a job is due, its waiting costs this share: only enough to choose between equals.
PATIENT_SHARE = 0.02
# A guess that could make a job start late is made only if it is wrong with at most this chance.
LATE_CHANCE = 0.002


OPTIONS = {"haste": 1.0, "caution": 1.0, "spare": 1.0, "idle_minutes": 0.0}


class Market(Packing):
    def __init__(self, snapshot: Snapshot, bookings: Mapping[str, Booking] | None = None) -> None:
        self.settings = snapshot.policy
        self.options = OPTIONS | snapshot.policy.options
        self.bookings = bookings or {}
        # By class: the bookings of those that are not due yet.
        self.patient = {j.id: b for j in snapshot.jobs if (b := self.bookings.get(j.id)) and snapshot.now < b.due_at}
        self.outlook = Outlook(snapshot)
        self._quoted: dict[str, dict[str, Quote]] = {}
        self.ahead: dict[str, int] = {}  # by shape key: the cores of earlier classes that are left waiting
        self._lowest_rates: dict[int, float] = {}
        super().__init__(snapshot, round(60 * self.options["idle_minutes"]) or None)

    @cached_property
    def tariffs(self) -> dict[str, Tariff]:
        return {key: Tariff(shape, self.sites[shape.site], self.settings) for key, shape in self.shapes.items()}

    def quotes_for(self, job: JobClass) -> dict[str, Quote]:
        """By shape key."""
        if (quotes := self._quoted.get(job.id)) is None:
            quotes = self._quoted[job.id] = self._quotes(job)
        return quotes

    def needs_s(self, job: JobClass, shape_key: str) -> float:
        quote = self.quotes_for(job).get(shape_key)
        return quote.needs_s if quote else max(job.runtime_s, job.least_s)

    def fits(self, job: JobClass, shape: Shape) -> bool:
        return self._may_launch(job, shape) and super().fits(job, shape)

    def refusal(self, shape: Shape) -> str | None:
        """A budget may cover the shortest walltime of a range, and not the longest."""
        if (key := shape.key) not in self.refusals:
            shortest = replace(shape, walltime_s=shape.least_walltime_s) if shape.least_walltime_s else shape
            self.refusals[key] = self.allowances[shape.site].refusal(shortest)
        return self.refusals[key] or self.held.get(shape.site)

    @cached_property
    def busy_cores(self) -> int:
        return sum([drone.used.cores for drone in self.snapshot.drones])

    def walltimes(self, shape: Shape, load: Load) -> tuple[int, int] | None:
        quotes = [self.quotes_for(job)[shape.key] for job, _ in load]
        return choose_walltimes(quotes, self.allowances[shape.site], busy=self.busy_cores >= shape.held_cores)

    def lowest_rate(self, gpus: int) -> float:
        """Among the shapes that have as many GPUs."""
        if gpus not in self._lowest_rates:
            self._lowest_rates[gpus] = min(t.rate_of(gpus) for t in self.tariffs.values() if t.shape.size.gpus >= gpus)
        return self._lowest_rates[gpus]

    def wait_price(self, job: JobClass) -> float:
        """Per core-second."""
        if job.id in self.patient and self.patient[job.id].aim_at is not None:
            return PATIENT_SHARE * self.settings.wait_price / 3600
        urgency = 1 + (self.urgency(job) - 1) / (SLOW_AGEING if self.settings.thrifty else 1)
        price = self.options["haste"] * self.settings.wait_price * urgency * (RESTART_URGENCY if job.least_s else 1)
        if self.now - job.waiting_since > LONGEST_PATIENCE_S:
            price = max([price, *(2 * shape.price for shape in self.shapes.values())])
        return price / 3600

    def time_left_s(self, job: JobClass) -> float:
        """Until it is meant to have started."""
        booking = self.bookings.get(job.id)
        return max(0.0, booking.aim_at - self.now) if booking and booking.aim_at is not None else math.inf

    def lateness(self, job: JobClass, wait_s: float) -> float:
        """What it costs, for one core, that so long a wait may make it late."""
        if not self.bookings or (late_s := QUEUE_DOUBT * wait_s - self.time_left_s(job)) <= 0:
            return 0.0
        return late_s / LATE_S * max(quote.own + quote.stake for quote in self.quotes_for(job).values())

    def guess_within_s(self, job: JobClass) -> float:
        """In whole hours, so that a route seldom changes."""
        if self.bookings and (left_s := self.time_left_s(job)) < math.inf:
            return left_s // 3600 * 3600
        return max(0, (GUESS_WITHIN_S - (self.now - job.waiting_since) + 1800) // 3600 * 3600)

    def new_drones(self, job: JobClass) -> list[Quote]:
        """Price the shapes that could be launched for it, and the full ones that it could wait for."""
        quotes, wait_price, offered, full = self.quotes_for(job), self.wait_price(job), [], []
        for quote in quotes.values():
            shape = quote.shape
            quote.full, quote.wait_s, quote.new = self.refusal(shape) is not None, shape.start_s, math.inf
            if quote.tariff.site.power_w and self.allowances[shape.site].lack_of_power(shape, quote.mean_s):
                quote.full = True
            if not quote.fresh_s or (self.patient and not self._may_launch(job, shape)):
                continue
            if quote.full:
                full.append(quote)
            else:
                quote.new = quote.own + quote.stake + wait_price * shape.start_s + self.lateness(job, shape.start_s)
                offered.append(quote)
        if full and self.settings.thrifty and self.now - job.waiting_since < LONGEST_PATIENCE_S:
            best = min([quote.new for quote in offered], default=math.inf)
            for quote in full:
                if quote.own + quote.stake < best and self.allowances[quote.shape.site].is_only_full(quote.shape):
                    quote.wait_s = EARLY_ENDS * self._room_in_s(job, quote)
                    lasted_s = self.now - self.snapshot.memory.get(RUSH_BEGAN, self.now)
                    quote.new = quote.own + quote.stake + wait_price * (quote.wait_s + lasted_s)
                    quote.new += self.lateness(job, quote.wait_s / EARLY_ENDS + quote.shape.start_s)
                    offered.append(quote)
        return offered

    def leave_waiting(self, job: JobClass) -> None:
        """Its turn is over, and what is left of it stands before the later classes at each full site."""
        if cores := self.waiting[job.id] * job.need.cores:
            for shape in self.shapes_for(job):
                self.ahead[shape.key] = self.ahead.get(shape.key, 0) + cores

    def rush(self) -> dict[str, float]:
        """To remember: when it began, if this plan leaves one."""
        limits = [site.limits.cores for site in self.snapshot.sites]
        if not self.settings.thrifty or None in limits:
            return {}
        due = [job for job in self.jobs if job.id not in self.bookings and self.shapes_for(job)]
        if self.busy_cores + sum([job.count * job.need.cores for job in due]) <= RUSH_SHARE * sum(filter(None, limits)):
            return {}
        awaited = {shape.key: shape for job in due if self.waiting[job.id] for shape in self.shapes_for(job)}
        if not any(self.allowances[shape.site].is_only_full(shape) for shape in awaited.values()):
            return {}
        return {RUSH_BEGAN: self.snapshot.memory.get(RUSH_BEGAN, self.now)}

    def left_wanted_s(self, job: JobClass, quote: Quote) -> float:
        """The time that a drone must have left to be worth waiting for."""
        left_s = quote.least_left_s(quote.own / 2)
        return max(left_s, quote.safe_s) if left_s > self.guess_within_s(job) else left_s

    def _room_in_s(self, job: JobClass, quote: Quote) -> float:
        """Until a full site has room for this class, and for those before it."""
        wanted = self.ahead.get(quote.tariff.key, 0) + self.waiting[job.id] * job.need.cores
        return self.outlook.room_in_s(quote.shape, job.need.cores, self.left_wanted_s(job, quote), wanted)

    def is_in_service(self, shape: Shape) -> bool:
        allowance = self.allowances[shape.site]
        return not allowance.refusal(shape) or allowance.is_only_full(shape)

    def _may_launch(self, job: JobClass, shape: Shape) -> bool:
        booking = self.patient.get(job.id)
        return booking is None or (booking.is_released(self.now) and shape.site in booking.sites)

    def _turn(self, job: JobClass) -> tuple[float, ...]:
        """Jobs that are not due yet go last, and the others by their whole wait."""
        if (booking := self.bookings.get(job.id)) is None:
            return super()._turn(job)
        if job.id in self.patient:
            return 1, booking.due_at
        return super()._turn(replace(job, waiting_since=booking.since) if booking.since else job)

    def _bound_s(self, job: JobClass) -> float | None:
        """At speed 1."""
        return job.estimate.bound_s if job.estimate and self.settings.prediction else None

    def _quotes(self, job: JobClass) -> dict[str, Quote]:
        settings = self.settings
        tariffs = [tariff for key in job.shapes if (tariff := self.tariffs.get(key))]
        longest_s = max([tariff.shape.usable_s + tariff.shape.cut_s for tariff in tariffs], default=0)
        bound_s = self._bound_s(job) if may_be_guessed(job, longest_s) else None
        plain_s, within_s = unguessed_s(job, longest_s), self.guess_within_s(job)
        # A job that has outrun its estimate is not like the others that it was made for.
        trusted = settings.prediction and not was_cut_short(job)
        estimate = job.estimate if job.estimate and trusted else unpredicted(plain_s)
        may_fill = settings.backfill and job.routable and job.may_guess and not was_cut_short(job)
        # A prediction does not keep a job waiting for long at a site that is closed, paused or out of budget.
        if bound_s and self.now - job.waiting_since > settings.ageing_s and not was_cut_short(job):
            serving = [tariff.shape for tariff in tariffs if self.is_in_service(tariff.shape)]
            longest_s = max([shape.usable_s + shape.cut_s for shape in serving], default=longest_s)
        hardly_s = estimate.time_with_chance(LATE_CHANCE) if self.time_left_s(job) < math.inf else math.inf
        quotes = {}
        for tariff in tariffs:
            shape = tariff.shape
            needs_s = plain_s if bound_s is None else guessed_s(job, bound_s, shape.speed, longest_s)
            if needs_s > (fresh_s := FRESH_SHARE * shape.usable_s) >= plain_s and job.basis == "assumed":
                needs_s = fresh_s if job.may_guess and estimate.expected_s < fresh_s * shape.speed else needs_s
            quote = quotes[tariff.key] = Quote(job, estimate, tariff, needs_s, settings.wait_price)
            quote.loss *= self.options["caution"]
            if estimate is job.estimate and bound_s is not None and job.may_guess:
                quote.safe_s = min(quote.safe_s, hardly_s / shape.speed)
            quote.fills = may_fill and (shape.fill_kwh is None or quote.joules < shape.fill_kwh * JOULES_PER_KWH)
            if not quote.fills:  # the second half of a drone's life is a gap to a job that fits it only by a guess
                quote.needs_s = max(needs_s, min(job.runtime_s, shape.usable_s // 2))
            if job.inputs and settings.locality:
                quote.add_moving(job.inputs, job.need.cores or 1, most_to_ask(longest_s))
            if quote.needs_s > shape.usable_s or not shape.size.holds(job.need):
                quote.fresh_s = 0
                continue
            # Unless its declared time fits, a new drone must end early enough, whenever it may start.
            quote.late_s = late_s = within_s - 2 * shape.start_s - 1800
            if late_s < shape.usable_s < quote.safe_s:
                quote.fresh_s = late_s if late_s >= max(quote.needs_s, SHORTEST_SHARE * shape.usable_s) else 0
            quote.stake = quote.risk(quote.fresh_s)
        return quotes
