"""The price of each class of waiting jobs on each shape."""

import math
from collections.abc import Mapping, Set
from functools import cached_property
from operator import attrgetter

from msgspec.structs import replace

from overlay.model.job import JobClass
from overlay.model.resources import Resources
from overlay.model.runtime import most_to_ask
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Booking
from overlay.policy.bill import JOULES_PER_KWH, Quote, Tariff, quotes
from overlay.policy.guessing import guess_terms, may_be_guessed, step_up, unguessed_s, unpredicted, was_cut_short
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
        self.rush_lasted_s = snapshot.now - snapshot.memory.get(RUSH_BEGAN, snapshot.now)
        self._lowest_rates: dict[int, float] = {}
        self._wait_prices: dict[str, float] = {}  # by class
        self._launchable: dict[str, list[Quote]] = {}  # likewise
        self._fitting_quotes: dict[str, list[Quote]] = {}  # likewise
        self._keys: dict[str, list[str]] = {}  # likewise
        self._refusals: dict[str, str] = {}  # by shape key
        self._refused = self._only_full = frozenset[str]()  # shape keys
        self._unasked = list(snapshot.sites)  # since their last launch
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

    def refusal(self, shape: Shape) -> str | None:
        if self._unasked:
            self._ask_sites()
        return self._refusals.get(shape.key) or self.held.get(shape.site)

    def refused(self) -> frozenset[str]:
        """The keys of the shapes that have a `refusal`."""
        if self._unasked:
            self._ask_sites()
        if not self.held:
            return self._refused
        return self._refused.union([shape.key for site in self.held for shape in self.sites[site].shapes])

    def is_refused(self, job: JobClass) -> bool:
        """By every shape that it fits."""
        return self.refused().issuperset(self._fitting_keys(job))

    def refused_to(self, job: JobClass) -> Set[str]:
        """Also those that would pass a power cap before the job ends."""
        if not self._capped:
            return self.refused()
        its = filter(None, map(self.quotes_for(job).get, self._capped))
        return self.refused() | {q.key for q in its if self.allowances[q.shape.site].lack_of_power(q.shape, q.mean_s)}

    def only_full(self) -> Set[str]:
        """The keys of the shapes that their site would take if its own drones left room."""
        if self._unasked:
            self._ask_sites()
        return self._only_full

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
        if (price := self._wait_prices.get(job.id)) is None:
            price = self._wait_prices[job.id] = self._wait_price(job)
        return price

    def _wait_price(self, job: JobClass) -> float:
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

    def fitting_quotes(self, job: JobClass) -> list[Quote]:
        """Those of `shapes_for`."""
        return self._fitting_quotes[job.id]

    def launchable(self, job: JobClass) -> list[Quote]:
        """Those on which a new drone would take it if the site had room, the cheapest first."""
        if (found := self._launchable.get(job.id)) is None:
            found, wait_price = [quote for quote in self.fitting_quotes(job) if quote.fresh_s], self.wait_price(job)
            for quote in found:
                quote.new = quote.bare + wait_price * quote.shape.start_s
                if self.bookings:
                    quote.new += self.lateness(job, quote.shape.start_s)
            found = self._launchable[job.id] = sorted(found, key=attrgetter("new"))
        return found

    def leave_waiting(self, job: JobClass) -> None:
        """Its turn is over, and what is left of it stands before the later classes at each full site."""
        if cores := self.waiting[job.id] * job.need.cores:
            before = self.ahead  # which earlier prospects still read
            self.ahead = before | {key: before.get(key, 0) + cores for key in self._fitting_keys(job)}

    def rush(self) -> dict[str, float]:
        """To remember: when it began, if this plan leaves one."""
        limits = [site.limits.cores for site in self.snapshot.sites]
        if not self.settings.thrifty or None in limits:
            return {}
        due = [job for job in self.jobs if job.id not in self.bookings and self.shapes_for(job)]
        if self.busy_cores + sum([job.count * job.need.cores for job in due]) <= RUSH_SHARE * sum(filter(None, limits)):
            return {}
        only_full = self.only_full()
        if not any(shape.key in only_full for job in due if self.waiting[job.id] for shape in self.shapes_for(job)):
            return {}
        return {RUSH_BEGAN: self.snapshot.memory.get(RUSH_BEGAN, self.now)}

    def left_wanted_s(self, job: JobClass, quote: Quote) -> float:
        """The time that a drone must have left to be worth waiting for."""
        left_s = quote.least_left_s(quote.own / 2)
        return max(left_s, quote.safe_s) if left_s > self.guess_within_s(job) else left_s

    def is_in_service(self, shape: Shape) -> bool:
        allowance = self.allowances[shape.site]
        return not allowance.refusal(shape) or allowance.is_only_full(shape)

    @cached_property
    def _first_in_service(self) -> set[str]:
        """Shape keys. Every class is quoted before anything is launched."""
        return {key for key, shape in self.shapes.items() if self.is_in_service(shape)}

    @cached_property
    def _capped(self) -> list[str]:
        return [shape.key for site in self.snapshot.sites if site.power_w for shape in site.shapes]

    @cached_property
    def _sizes(self) -> set[Resources]:
        return {shape.size for shape in self.shapes.values()}

    def _take(self, shape: Shape) -> None:
        super()._take(shape)
        self._unasked.append(self.sites[shape.site])

    def _ask_sites(self) -> None:
        """A budget may cover the shortest walltime of a range, and not the longest."""
        for site in self._unasked:
            allowance = self.allowances[site.name]
            for shape in site.shapes:
                shortest = replace(shape, walltime_s=shape.least_walltime_s) if shape.least_walltime_s else shape
                if refusal := allowance.refusal(shortest):  # no launch ever lifts one
                    self._refusals[key := shape.key] = refusal
                    self._refused |= {key}
                    self._only_full = (
                        self._only_full | {key} if allowance.is_only_full(shape) else self._only_full - {key}
                    )
        self._unasked.clear()

    def _fitting(self, job: JobClass) -> list[Shape]:
        found = [quote for quote in self.quotes_for(job).values() if quote.fits]
        if job.id in self.patient:
            found = [quote for quote in found if self._may_launch(job, quote.shape)]
        self._fitting_quotes[job.id] = found
        return [quote.shape for quote in found]

    def _fitting_keys(self, job: JobClass) -> list[str]:
        if (keys := self._keys.get(job.id)) is None:
            keys = self._keys[job.id] = [quote.key for quote in self.fitting_quotes(job)]
        return keys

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
        tariffs = list(filter(None, map(self.tariffs.get, job.shapes)))
        longest_s = max([tariff.longest_s for tariff in tariffs], default=0)
        bound_s = self._bound_s(job) if may_be_guessed(job, longest_s) else None
        plain_s, within_s = unguessed_s(job, longest_s), self.guess_within_s(job)
        # A job that has outrun its estimate is not like the others that it was made for.
        trusted = settings.prediction and not was_cut_short(job)
        estimate = job.estimate if job.estimate and trusted else unpredicted(plain_s)
        may_fill = settings.backfill and job.routable and job.may_guess and not was_cut_short(job)
        # A prediction does not keep a job waiting for long at a site that is closed, paused or out of budget.
        if bound_s and self.now - job.waiting_since > settings.ageing_s and not was_cut_short(job):
            longest_s = max([t.longest_s for t in tariffs if t.key in self._first_in_service], default=longest_s)
        hardly_s = estimate.time_with_chance(LATE_CHANCE) if self.time_left_s(job) < math.inf else math.inf
        guess_s, least_s, most_s = (0, 0, 0) if bound_s is None else guess_terms(job, bound_s, longest_s)
        doubts = estimate is job.estimate and bound_s is not None and job.may_guess and hardly_s < math.inf
        stretches = job.basis == "assumed" and job.may_guess
        sizes, caution = {size for size in self._sizes if size.holds(job.need)}, self.options["caution"]
        found = {}
        for quote in quotes(job, estimate, tariffs, settings.wait_price):
            found[quote.key], shape, needs_s = quote, quote.shape, plain_s
            usable_s = shape.usable_s
            if bound_s is not None:
                needs_s = step_up(guess_s / shape.speed)
                needs_s = most_s if needs_s > most_s else needs_s
                needs_s = least_s if needs_s < least_s else needs_s
            if stretches and needs_s > (fresh_s := FRESH_SHARE * usable_s) >= plain_s:
                needs_s = fresh_s if estimate.expected_s < fresh_s * shape.speed else needs_s
            quote.loss *= caution
            if doubts:
                quote.safe_s = min(quote.safe_s, hardly_s / shape.speed)
            if may_fill and (shape.fill_kwh is None or quote.joules < shape.fill_kwh * JOULES_PER_KWH):
                quote.fills, quote.needs_s = True, needs_s
            else:  # the second half of a drone's life is a gap to a job that fits it only by a guess
                quote.needs_s = max(needs_s, min(job.runtime_s, usable_s // 2))
            if job.inputs and settings.locality:
                quote.add_moving(job.inputs, job.need.cores or 1, most_to_ask(longest_s))
            if estimate is job.estimate and quote.mean_s < 3 * shape.boot_s:
                quote.turns = max(1.0, 3 * shape.boot_s / (quote.mean_s + shape.boot_s / 3 + 1))
            if quote.needs_s > usable_s or shape.size not in sizes:
                continue
            # Unless its declared time fits, a new drone must end early enough, whenever it may start.
            quote.fits, quote.fresh_s = True, usable_s
            quote.late_s = late_s = within_s - 2 * shape.start_s - 1800
            if late_s < usable_s < quote.safe_s:
                quote.fresh_s = late_s if late_s >= max(quote.needs_s, SHORTEST_SHARE * usable_s) else 0
            quote.stake = quote.risk(quote.fresh_s) if quote.fresh_s < quote.sure_s else 0.0
            quote.bare = quote.own + quote.stake
        return found
