"""Choosing site and start together for the jobs that allow a delay."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from overlay.model.job import JobClass
from overlay.model.timetable import Booking
from overlay.policy.bill import Quote
from overlay.policy.guessing import step_up
from overlay.policy.ledger import Ledger, Row
from overlay.policy.market import QUEUE_DOUBT, SHORTEST_SHARE, Market

# A class is booked in parts, so that it is spread: of about this many cores, and at most this many.
PART_CORES, MOST_PARTS = 16, 16
# Room that is there is taken early only if that costs at most this many times as much in power and carbon as waiting.
ROOM_POWER_RATIO = 1.5
# Carbon counts this many times in the choice. Else the time would as often go to saving money at a dirty site.
CARBON_WEIGHT = 2
# While a site's queue or a job's run time is unknown, half of the allowance beyond the first hour is kept in hand.
BLIND_FROM_S, MOST_BLIND_S = 3600, 6 * 3600


class _Option(NamedTuple):
    quote: Quote
    power: Row  # for one core of one job, by the slot of its release
    costs: Row  # all in all; infinite where it would start too late


def book(market: Market, jobs: Sequence[JobClass], usual_cores: float) -> dict[str, Booking]:
    """The most pressed classes choose first. `market.bookings` has each one's aim."""
    ledger = Ledger(market.snapshot, usual_cores)
    return {
        job.id: _book(market, ledger, job)
        for job in sorted(jobs, key=lambda job: (market.bookings[job.id].aim_at, job.id))
    }


def _book(market: Market, ledger: Ledger, job: JobClass) -> Booking:
    now, aim_at, cores = market.now, market.bookings[job.id].aim_at or 0, job.need.cores or 1
    quotes = [
        quote
        for quote in market.quotes_for(job).values()
        if market.allowances[quote.shape.site].is_worth_waiting_for(quote.shape)
    ]
    due_at = aim_at - QUEUE_DOUBT * min([quote.shape.start_s for quote in quotes if quote.fresh_s], default=math.inf)
    if due_at <= now:
        return Booking(due_at=now, aim_at=aim_at, since=job.waiting_since)
    options = _options(ledger, job, quotes, now, aim_at)
    dislike = (CARBON_WEIGHT - 1) * market.settings.carbon_price / 1000 / cores
    scruples = [dislike * ledger.grams(option.quote) for option in options]
    parts: list[tuple[int, int, _Option, float]] = []  # slot, jobs, where, and at what cost
    left, size = job.count, max(PART_CORES // cores, math.ceil(job.count / MOST_PARTS))
    while left > 0:
        crowding = [ledger.crowding(option.quote) for option in options]
        costs = np.array([_crowded(option, crowd) for option, crowd in zip(options, crowding, strict=True)])
        # A clean hour that is full must lose as surely as a cheap one.
        felt = [row + row.max() * crowd for row, crowd in zip(scruples, crowding, strict=True)]
        n, slot = divmod(int((costs + felt).argmin()), costs.shape[1])
        parts.append((slot, count := min(left, size), options[n], float(costs[n, slot])))
        ledger.book(options[n].quote, slot, count * cores)
        left -= count
    slot, _, first, _ = min(parts, key=lambda part: part[0])
    firsts = [part for part in parts if part[0] == slot]
    sites = {option.quote.shape.site for _, _, option, _ in firsts}
    last_slot, _, last, worth = parts[-1]
    power = float(last.power[last_slot])
    most_power = power + (ROOM_POWER_RATIO - 1) * abs(power)
    rooms = {quote.shape.site for quote in quotes if ledger.extra_power_cost(quote, cores) <= most_power}
    return Booking(
        due_at=due_at,
        aim_at=aim_at,
        since=job.waiting_since,
        release_at=now + float(ledger.starts_s[slot]),
        reason=_why(first, slot),
        sites=tuple(sorted(sites)),
        count=sum(count for _, count, _, _ in firsts),
        rooms=tuple(sorted(rooms | sites if slot == 0 else rooms)) if market.settings.routing else (),
        worth=worth,
        least_s=step_up(min(quote.needs_s for quote in quotes)),
    )


def _options(ledger: Ledger, job: JobClass, quotes: Sequence[Quote], now: float, aim_at: float) -> list[_Option]:
    """The best shape of each site that could start it in time."""
    best: dict[str, Quote] = {}
    left_s, cores = aim_at - now, job.need.cores or 1
    blind_s = min(MOST_BLIND_S, max(0.0, aim_at - job.waiting_since - BLIND_FROM_S) / 2)
    for quote in sorted(quotes, key=lambda quote: quote.own + quote.stake):
        if quote.fresh_s and QUEUE_DOUBT * quote.shape.start_s <= left_s:
            best.setdefault(quote.shape.site, quote)
    options = []
    for quote in best.values():
        shape, latest_s = quote.shape, left_s - QUEUE_DOUBT * quote.shape.start_s
        if shape.usable_s < quote.safe_s:  # a wrong guess must leave time for another start
            latest_s = min(latest_s, quote.late_s - max(quote.needs_s, SHORTEST_SHARE * shape.usable_s))
        if not shape.start_seen or (job.estimate is None and job.basis == "assumed"):
            latest_s = min(latest_s, left_s - blind_s)
        if (budget := quote.tariff.site.budget) and now < budget.ends_at:  # what is left of it would lapse
            latest_s = min(latest_s, budget.ends_at - now - QUEUE_DOUBT * shape.start_s - quote.room_s)
        power = ledger.power_costs(quote, cores)
        costs = power + (quote.charged * shape.price * quote.mean_s / 3600 + quote.toll + quote.stake)
        if down := shape.downtime:  # no job is put off until its drone could no longer end before that
            last_s = max(0, down.starts_at - now - QUEUE_DOUBT * (shape.start_s + quote.needs_s))
            costs = np.where((last_s < ledger.starts_s) & (ledger.starts_s < down.ends_at - now), np.inf, costs)
        options.append(_Option(quote, power, np.where(ledger.starts_s <= max(0, latest_s), costs, np.inf)))
    return options


def _crowded(option: _Option, crowding: Row) -> Row:
    """Where power is paid for being used, a full site must still lose."""
    money = option.quote.charged * option.quote.shape.price * option.quote.mean_s / 3600
    return option.costs + (money + float(np.abs(option.power).max())) * crowding


def _why(option: _Option, slot: int) -> str:
    site = option.quote.tariff.site
    if option.power[slot] >= option.power[0]:
        return f"waiting for room at {site.name}"
    signals = {"cleaner": site.carbon_ahead, "cheaper": site.electricity_ahead}
    return f"waiting for {' or '.join(word for word, curve in signals.items() if curve)} power at {site.name}"
