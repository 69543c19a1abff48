"""What new drones would cost one class of jobs, and waiting for room at full sites, as things stand at one moment."""

import math
from functools import cached_property

from overlay.model.job import JobClass
from overlay.policy.bill import Quote
from overlay.policy.market import LONGEST_PATIENCE_S, Market

# Room at a full site comes sooner than its jobs' mean ends say, since some end early.
EARLY_ENDS = 0.55


class Prospects:
    def __init__(self, market: Market, job: JobClass) -> None:
        self._market, self._job = market, job
        self._ahead, self._cores = market.ahead, market.waiting[job.id] * job.need.cores
        self.full = full = market.refused_to(job)  # shape keys
        self.open = [quote for quote in market.launchable(job) if quote.key not in full]  # the cheapest first
        self.lowest_open = lowest = self.open[0].new if self.open else math.inf
        self.awaitable: list[Quote] = []  # at sites that are only full, and cheaper if the wait were free
        if full and market.settings.thrifty and market.now - job.waiting_since < LONGEST_PATIENCE_S:
            only_full, quotes = market.only_full(), market.fitting_quotes(job)
            self.awaitable = [q for q in quotes if q.bare < lowest and q.key in only_full and q.fresh_s]
            market.outlook.fix_turnovers(self.awaitable)

    @cached_property
    def best(self) -> tuple[float, Quote | None]:
        """The lowest price, of a new drone or of a wait."""
        return self.wait_below(self.lowest_open) or (self.lowest_open, self.open[0] if self.open else None)

    def wait_below(self, limit: float) -> tuple[float, Quote] | None:
        """The cheapest wait, if it costs less than that."""
        if not self.awaitable:
            return None
        market, job = self._market, self._job
        wait_price, best = market.wait_price(job), (limit, -1)
        for floor in self._floors:
            if floor > best:
                break
            wait_s = EARLY_ENDS * self._room_in_s(quote := self.awaitable[floor[1]])
            late = market.lateness(job, wait_s / EARLY_ENDS + quote.shape.start_s)
            best = min(best, (quote.bare + wait_price * (wait_s + market.rush_lasted_s) + late, floor[1]))
        return (best[0], self.awaitable[best[1]]) if best[1] >= 0 else None

    def wait_s(self, quote: Quote) -> float:
        """For a new drone, or for room."""
        return EARLY_ENDS * self._room_in_s(quote) if quote in self.awaitable else quote.shape.start_s

    @cached_property
    def _floors(self) -> list[tuple[float, int]]:
        """The least that each wait can cost, with its place in `awaitable`. Few waits need working out."""
        market, ahead, cores = self._market, self._ahead, self._cores
        turnovers, wait_price, lasted_s = market.outlook.turnovers, market.wait_price(self._job), market.rush_lasted_s
        floors = []
        for n, quote in enumerate(self.awaitable):
            soonest_s = turnovers[quote.shape.site].soonest_s(ahead.get(quote.key, 0) + cores)
            floors.append((quote.bare + wait_price * (EARLY_ENDS * soonest_s + lasted_s), n))
        return sorted(floors)

    def _room_in_s(self, quote: Quote) -> float:
        """Until a full site has room for this class, and for those before it."""
        turnover, wanted = self._market.outlook.turnovers[quote.shape.site], self._ahead.get(quote.key, 0) + self._cores
        room_s = turnover.room_in_s(self._job.need.cores, self._market.left_wanted_s(self._job, quote), wanted)
        return quote.shape.usable_s if room_s is None else room_s
