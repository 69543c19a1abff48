"""Laying jobs onto the drones that exist or are on their way, where their bill is lowest."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice

from overlay.model.drone import Drone
from overlay.model.job import JobClass
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Booking
from overlay.policy.bill import Quote
from overlay.policy.gaps import standing_gaps
from overlay.policy.locality import Locality
from overlay.policy.market import Market
from overlay.policy.packing import Room
from overlay.policy.prospects import Prospects

# Time in a drone that other jobs hold anyway is paid for. It costs this share, since a later job might have used it.
PAID_SHARE = 0.3
# Up to this many times the going rate, the cores that a job keeps a drone holding will be used by others.
GOING_RATIO = 1.3
# A job takes room that exists even at this share more than a new drone; twice that if the drone has had no job yet.
AT_HAND = 0.1
# These only choose among the drones that are worth taking, as shares of a price:
OUTLASTING = 0.8  # for each core that a job keeps a drone holding beyond its other jobs, up to MOST_OUTLASTED
MOST_OUTLASTED = 6
FRESHNESS = 0.4  # for a drone with a day or more left, which a longer job may need
LEFTOVER = 0.15  # for the share of the free cores that it leaves
NOT_THERE_YET = 0.5
# Rooms are priced in batches, the fullest first, so that a plan does not grow with jobs times drones.
BATCH, MOST_BATCHES_IN_VAIN = 16, 6
SHORT_S = 300
ANY_PRICE = -math.inf  # of room that a job takes whatever the others cost

Shelf = dict[int, dict[str, dict[Room, None]]]  # rooms by their free cores, then by kind of slot or by shape key


class Placement(Market):
    def __init__(self, snapshot: Snapshot, bookings: Mapping[str, Booking] | None = None) -> None:
        self.placed: dict[str, list[tuple[Room, int]]] = {}  # by class
        self.declined: dict[str, list[tuple[float, Room]]] = {}  # by class: rooms that fit, and their price
        self.ceilings: dict[str, float] = {}  # by class: the most that room is worth, given a new drone's price
        self.prospects: dict[str, Prospects] = {}  # by class, as last seen
        self._arrivals_s: dict[Room, float] = {}
        self._present: Shelf = {}
        self._expected: Shelf = {}
        self._places: dict[Room, tuple[Shelf, str]] = {}
        self.locality: Locality | None = None
        super().__init__(snapshot, bookings)

    def steers(self, job: JobClass) -> bool:
        """Else the negotiator gives it the fullest drone that it fits."""
        return self.settings.routing and job.routable and not job.stale

    @property
    def rooms(self) -> list[Room]:
        """All that there are, in an order that depends on the snapshot alone."""
        return list(self._places)

    def reconsider(self, job: JobClass) -> Prospects:
        prospects = self.prospects[job.id] = Prospects(self, job)
        return prospects

    def lay(self, job: JobClass, room: Room, count: int | None = None) -> None:
        before = room.free.cores
        if not (count := room.take(job, count or self.waiting[job.id])):
            return
        self.placed[job.id].append((room, count))
        shelf, key = self._places[room]
        del shelf[before][key][room]
        if not shelf[before][key]:
            del shelf[before][key]
        shelf.setdefault(room.free.cores, {}).setdefault(key, {})[room] = None
        quote = self.quotes_for(job).get(room.key)
        if quote and room.drone:
            self.outlook.extend(room.drone, quote.mean_s)
        self.waiting[job.id] = max(0, self.waiting[job.id] - (int(count * quote.turns) if quote else count))

    def _lay_on_existing_room(self) -> None:
        self.gaps = standing_gaps(self)
        if not self.jobs:
            return
        for drone in self.snapshot.drones if self.gaps else ():
            if drone.retiring and drone.name in self.gaps and drone.kind and drone.ends_at:
                room = Room(drone.size.plus(drone.used, -1), drone.ends_at - self.now, drone)
                self.present.setdefault(drone.kind, []).append(room)
        for shelf, rooms_by_key in ((self._present, self.present), (self._expected, self.expected)):
            for key, rooms in rooms_by_key.items():
                for room in rooms:
                    shelf.setdefault(room.free.cores, {}).setdefault(key, {})[room] = None
                    self._places[room] = shelf, key
        if self.settings.locality and self.settings.routing and any(job.inputs for job in self.jobs):
            self.locality = Locality(self)
        for job in self.jobs:
            self._lay_by_price(job)
            if booking := self.patient.get(job.id):
                unbooked = job.count - booking.count * booking.is_released(self.now)
                self.waiting[job.id] = max(0, self.waiting[job.id] - max(0, unbooked))
            self.leave_waiting(job)
        self.ahead = {}

    def _lay_by_price(self, job: JobClass) -> None:
        lowest, best = self.reconsider(job).best
        ceiling = lowest + best.held * best.shape.boot_s + AT_HAND * best.own if best else math.inf
        if (booking := self.patient.get(job.id)) and booking.worth is not None:
            ceiling = max(ceiling, booking.worth) if best else booking.worth
        rates = [quote.rate for quote in ([best] if best else self.quotes_for(job).values())]
        self.ceilings[job.id], self.placed[job.id], self.declined[job.id] = ceiling, [], []
        quotes, going_rate, steered = self.quotes_for(job), min(rates, default=0), self.steers(job)
        # A short job does little harm wherever it goes.
        size = BATCH // 4 if best and best.mean_s < SHORT_S else BATCH
        rooms, in_vain, declined = self._rooms_for(job, quotes), 0, self.declined[job.id]
        home = self.locality and self.locality.at_home(job, self._rooms_for(job, quotes))
        while self.waiting[job.id] and in_vain < MOST_BATCHES_IN_VAIN:
            if not (batch := (home and list(islice(home, size))) or list(islice(rooms, size))):
                break
            offers: list[tuple[float, int, float, int, Room]] = []
            for room in batch:
                drone, quote = room.drone, quotes.get(room.key)
                price = rank = ANY_PRICE
                if drone and quote:
                    plain = room.left_s >= quote.safe_s and drone.name not in self.gaps
                    if not (left_s := room.left_s if plain else self.left_s(job, quote, room, drone)):
                        continue
                    if steered or not drone.kind:
                        price, rank = self._price(job, quote, room, drone, left_s, going_rate * quote.shape.speed)
                elif self.needs_s(job, room.key) > room.left_s or (drone and drone.name in self.gaps):
                    continue
                if price <= ceiling:
                    offers.append((rank, room.free.cores, drone.requested_at if drone else 0, len(offers), room))
                else:
                    declined.append((price, room))
            for *_, room in sorted(offers):
                self.lay(job, room)
                if not self.waiting[job.id]:
                    break
            in_vain, size = in_vain + (not offers and bool(declined)), BATCH

    def unserved(self, job: JobClass) -> int:
        """How many of a class have no room that is there already."""
        return job.count - sum(count for room, count in self.placed[job.id] if not room.drone or room.drone.kind)

    def _rooms_for(self, job: JobClass, quotes: Mapping[str, Quote]) -> Iterator[Room]:
        """Those with the cores and the time for it: first the ones that are there, the fullest first."""
        cores, booking = job.need.cores or 1, self.patient.get(job.id)
        coming = [shape.key for shape in self.shapes_for(job)] if booking else job.shapes
        for shelf, keys in (self._present, job.kinds), (self._expected, coming):
            for free in sorted([free for free, rows in shelf.items() if rows and free >= cores]):
                for row in filter(None, map(shelf[free].get, keys)):
                    for room in list(row):  # which changes as jobs are laid
                        if (quote := quotes.get(room.key)) and quote.needs_s > room.left_s:
                            continue
                        if self.locality and not self.locality.is_open(job, room):
                            continue
                        if not booking or self._is_open(job, booking, room):
                            yield room

    def _is_open(self, job: JobClass, booking: Booking, room: Room) -> bool:
        if room.drone is None:  # a foreign slot reads no route, but it is no reason to release the job's class
            return booking.is_released(self.now)
        shape = self.shapes.get(room.key) if room.key in job.shapes else None
        return shape is not None and (shape.site in booking.rooms or self._may_launch(job, shape))

    def left_s(self, job: JobClass, quote: Quote, room: Room, drone: Drone) -> float:
        """The time that the job would have in this room; 0 if it may not go there."""
        if room.left_s < quote.safe_s:
            later_s = 0 if drone.kind else self.outlook.arrival_s(drone, quote.shape)
            if room.left_s + later_s > self.guess_within_s(job):
                return 0
        if (gap := self.gaps.get(drone.name)) is None or gap.is_for(job.need.cores):
            return room.left_s
        left_s = min(room.left_s, gap.ends_at - self.now)
        return left_s if quote.fills and quote.needs_s <= left_s else 0

    def _price(
        self, job: JobClass, quote: Quote, room: Room, drone: Drone, left_s: float, going: float
    ) -> tuple[float, float]:
        """The price of one of its cores there, and the room's rank among those that are worth their price."""
        held, cores, speed, gaps = quote.held, job.need.cores or 1, quote.shape.speed, self.gaps
        if drone.name in gaps and gaps[drone.name].for_cores == cores:
            return ANY_PRICE, ANY_PRICE
        beyond_s = quote.estimate.beyond((self.outlook.horizon_s(drone) - quote.moving_s) * speed)[1] / speed
        price = quote.working + (quote.risk(left_s) if left_s < quote.sure_s else 0.0) + beyond_s * held
        price += (quote.mean_s - beyond_s) * PAID_SHARE * (going if going < held else held)
        free, days = room.free.cores, room.left_s / 86400
        rank = quote.mean_s * going * (FRESHNESS * (days if days < 1 else 1.0) + LEFTOVER * (1 - cores / free))
        if beyond_s:
            waiting, fit = self.waiting[job.id], free // cores
            if (others := drone.size.cores / (quote.charged * cores * (fit if fit < waiting else waiting)) - 1) > 0:
                rank += OUTLASTING * beyond_s * held * (others if others < MOST_OUTLASTED else MOST_OUTLASTED)
                if drone.worked and not drone.standing and held > GOING_RATIO * going:
                    price += beyond_s * others * (held - GOING_RATIO * going)
        if not drone.kind:
            if (arrival_s := self._arrivals_s.get(room)) is None:
                arrival_s = self._arrivals_s[room] = self.outlook.arrival_s(drone, quote.shape)
            late = 0.0
            if self.bookings:  # a drone that is overdue may take as long as a new one
                late = self.lateness(job, max(arrival_s, quote.shape.start_s / 2 if drone.started_at is None else 0))
            price += self.wait_price(job) * arrival_s + late
            rank += NOT_THERE_YET * quote.own
        if drone.worked:
            return price, rank + price
        if drone.job_class == job.id and self.now - drone.requested_at < self.settings.patience_s:
            return ANY_PRICE, rank + price
        return price - AT_HAND * quote.own - held * quote.shape.boot_s, rank + price
