"""Where and when new jobs would run, and at what cost: the policy's own prices, laid onto what the sites have left."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from overlay.model.job import JobClass
from overlay.model.signal import Curve
from overlay.model.site import Site
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Booking
from overlay.policy.bill import JOULES_PER_KWH, Quote
from overlay.policy.decide import defers
from overlay.policy.market import Market
from overlay.policy.timetable import timetable
from overlay.pool.board import Board, Crowd

UNLIMITED = 1e9
# The jobs that wait already are laid down in at most so many rounds.
MOST_ROUNDS = 8


class Share(Struct, kw_only=True):
    """Some jobs. Energy and carbon include the sites' PUE, and are None if a shape gives no power."""

    jobs: int
    starts_at: float  # the first
    ends_at: float  # the last
    core_hours: float
    money: float  # with the price of inputs that come from elsewhere
    electricity: float  # its price, beside `money`
    kwh: float | None
    co2e_kg: float | None

    def plus(self, other: "Share") -> "Share":
        return Share(
            jobs=self.jobs + other.jobs,
            starts_at=min(self.starts_at, other.starts_at),
            ends_at=max(self.ends_at, other.ends_at),
            core_hours=self.core_hours + other.core_hours,
            money=self.money + other.money,
            electricity=self.electricity + other.electricity,
            kwh=None if self.kwh is None or other.kwh is None else self.kwh + other.kwh,
            co2e_kg=None if self.co2e_kg is None or other.co2e_kg is None else self.co2e_kg + other.co2e_kg,
        )


class _Cores(NamedTuple):
    free_at: float
    needs_drone: bool
    amount: float


class _Room:
    """A site's cores, by when they become free."""

    def __init__(self, site: Site, crowd: Crowd, now: float) -> None:
        most = min(site.most_cores, UNLIMITED)
        if site.power_w and (watts := site.pue * min(shape.busy_watts for shape in site.shapes)):
            most = min(most, max(site.power_w.at(now), 0) / watts or max(site.power_w.values) / watts)
        # Limits are filled by whole drones.
        self.most = most = max(most // shape.held_cores * shape.held_cores for shape in site.shapes)
        busy = min(crowd.busy, most)
        self.free = crowd.free if not crowd.waiting else {}
        self._heap = sorted([_Cores(now, True, most - busy), _Cores(now + crowd.busy_s, False, busy)])
        left = min(crowd.waiting, MOST_ROUNDS * most)
        time_s = crowd.waiting * crowd.waiting_s / (left or 1)
        while left >= 1:
            left -= self.take(self.first(1), 1, int(left), time_s)

    def first(self, width: float, earliest: float = 0, start_s: float = 0) -> float:
        """When a job of this width could start, if a new drone takes `start_s`."""
        heap = self._heap
        while heap[0].amount < width - 1e-6 and len(heap) > 1:
            one, other = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, other._replace(amount=one.amount + other.amount))
        return max(heap[0].free_at, earliest) + (start_s if heap[0].needs_drone or heap[0].free_at < earliest else 0)

    def take(self, at: float, width: float, most: int, time_s: float) -> int:
        """After `first`. Returns how many jobs start."""
        cores = heapq.heappop(self._heap)
        count = max(1, min(most, int(cores.amount / width + 1e-6)))
        heapq.heappush(self._heap, _Cores(at + time_s, False, min(cores.amount, count * width)))
        if cores.amount > count * width:
            heapq.heappush(self._heap, cores._replace(amount=cores.amount - count * width))
        return count


def project(board: Board, jobs: Sequence[JobClass], now: float) -> tuple[dict[str, Share], list[JobClass]]:
    """By shape key; and the classes for which no drone can be had."""
    snapshot = Snapshot(now=now, policy=board.policy, sites=board.sites, jobs=tuple(jobs))
    times = timetable(snapshot) if defers(board.policy) else None
    market = Market(snapshot)
    rooms = {site.name: _Room(site, board.crowds.get(site.name, Crowd()), now) for site in board.sites}
    shares: dict[str, Share] = {}
    stranded = []
    bookings = {key: its for key, its in times.bookings.items() if its.due_at > now} if times else {}
    for job in sorted(jobs, key=lambda job: bookings[job.id].release_at if job.id in bookings else 0):
        quotes = [
            quote
            for quote in market.quotes_for(job).values()
            if quote.fresh_s and quote.shape.held_cores <= rooms[quote.shape.site].most
            if market.allowances[quote.shape.site].is_worth_waiting_for(quote.shape)
        ]
        if not quotes:
            stranded.append(job)
            continue
        for key, share in _laid(market, rooms, job, quotes, bookings.get(job.id)):
            shares[key] = shares[key].plus(share) if key in shares else share
    return shares, stranded


def _laid(
    market: Market, rooms: dict[str, _Room], job: JobClass, quotes: Sequence[Quote], booking: Booking | None
) -> Iterator[tuple[str, Share]]:
    """Unless the admin has priced waiting, no job waits for a full site while another has room."""
    now, left, wait_price = market.now, job.count, market.wait_price(job)
    while left:
        offers = []
        for n, quote in enumerate(quotes):
            shape, room, earliest = quote.shape, rooms[quote.shape.site], now
            width = shape.size.cores / shape.size.holds(job.need)
            if booking:
                earliest = min(booking.release_at, booking.due_at) if shape.site in booking.sites else booking.due_at
            at_hand = not booking and room.free.get(shape.key, 0) >= left * width
            at = room.first(width, earliest, 0 if at_hand else shape.start_s)
            queued_s = max(0.0, at - now - shape.start_s) if booking or not market.settings.thrifty else 0
            offers.append((round(queued_s), quote.own + quote.stake + wait_price * (at - now), n, at, width))
        *_, n, at, width = min(offers)
        quote = quotes[n]
        # With no estimate the policy expects half of the declared time. Its owner is better served by the whole.
        time_s = quote.mean_s + (0 if job.estimate else quote.estimate.mean_s / quote.shape.speed)
        left -= (count := rooms[quote.shape.site].take(at, width, left, time_s))
        yield quote.tariff.key, _share(job, quote, count, at, time_s)


def _share(job: JobClass, quote: Quote, count: int, at: float, time_s: float) -> Share:
    site, core_hours = quote.tariff.site, count * job.need.cores * time_s / 3600
    kwh = count * site.pue * quote.joules * time_s / (quote.mean_s or 1) / JOULES_PER_KWH
    rent = quote.shape.size.charged_cores(job.need) * time_s / 3600 * quote.shape.price

    def mean(ahead: Curve | None, constant: float) -> float:
        return ahead.mean(at, at + time_s) if ahead else constant

    return Share(
        jobs=count,
        starts_at=at,
        ends_at=at + time_s,
        core_hours=core_hours,
        money=count * (rent + job.need.cores * quote.toll),
        electricity=kwh * mean(site.electricity_ahead, site.electricity),
        kwh=kwh if quote.joules else None,
        co2e_kg=kwh * mean(site.carbon_ahead, site.carbon) / 1000 if quote.joules else None,
    )
