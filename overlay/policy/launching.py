"""New drones for the jobs that the others have no room for: which shape, and for how long."""

import math

from overlay.model.drone import NOT_STARTED
from overlay.model.job import JobClass
from overlay.model.wording import counted
from overlay.policy.bill import Quote, Tariff
from overlay.policy.packing import Load, Room, cores_of, describe
from overlay.policy.placement import GOING_RATIO, Placement
from overlay.policy.prospects import Prospects
from overlay.policy.renewal import renew_for

# A job shares a new drone if that costs it at most this share of the first job's price more than it costs that job.
COMPANY = 0.1
MOST_COMPANIONS = 64  # classes that are looked at
ROUNDING = 1e-4  # more than an offer's price, with its six digits, can lose by it


def launch_best_first(placement: Placement, *, hesitation: float = 0.0) -> None:
    """A job gets a drone only once it has waited for `hesitation` times as long as that drone will take to come."""
    if not any(placement.waiting.values()):
        return
    jobs = [job for job in placement.jobs if placement.waiting[job.id] and not job.stale]
    launcher = _Launcher(placement, jobs, hesitation)
    for turn, job in enumerate(jobs):
        while placement.waiting[job.id] and launcher.provide_for(turn):
            pass
        placement.leave_waiting(job)


def idle_price(tariff: Tariff, busy_cores: int, going_rate: float) -> float:
    """Per core-second that no job is laid on. Later jobs will take it up, more so in a busy pool, unless it is dear."""
    shape, held = tariff.shape, tariff.held
    unused = shape.held_cores / (shape.held_cores + 2 * busy_cores)
    return unused * held + (1 - unused) * max(0.0, held - GOING_RATIO * going_rate * shape.speed)


def launch_price(tariff: Tariff) -> float:
    """For a drone's boot and exit."""
    return tariff.held * tariff.shape.held_cores * (tariff.shape.boot_s + 30)


def _beside(placement: Placement, job: JobClass, lead: Quote) -> Quote | None:
    """Its quote, if the new drone of another class would have the time that it needs."""
    theirs = placement.quotes_for(job).get(lead.key)
    if theirs is None or theirs.needs_s > lead.fresh_s or theirs.fresh_s < lead.fresh_s < theirs.safe_s:
        return None
    return theirs


class _Launcher:
    def __init__(self, placement: Placement, jobs: list[JobClass], hesitation: float) -> None:
        self._placement, self._jobs, self._hesitation = placement, jobs, hesitation
        self._prospects: dict[str, Prospects] = {}  # by class, kept as long as no site fills up
        self._refused = frozenset[str]()
        self._launch_prices = {key: launch_price(tariff) for key, tariff in placement.tariffs.items()}
        self._narrowest = min([job.need.cores for job in jobs], default=0)

    def provide_for(self, turn: int) -> bool:
        """Lay some of this class on a drone, if one is worth it."""
        placement, lead = self._placement, self._jobs[turn]
        if placement.is_refused(lead):
            return False
        if (refused := placement.refused()) != self._refused:
            self._refused, self._prospects = refused, {}
        prospects = self._prospects[lead.id] = placement.reconsider(lead)
        lowest, offers = prospects.best[0], self._offers(turn, prospects)
        if not offers:
            for shape in placement.shapes_for(lead):
                mean_s = placement.quotes_for(lead)[shape.key].mean_s
                if reason := placement.allowances[shape.site].lack_of_power(shape, mean_s):
                    placement.passed_over[shape.key] = reason
            return False
        extra, _, _, key, load, quote = min(offers, key=lambda offer: offer[:4])
        if wait := prospects.wait_below(lowest + extra):
            price, full = wait
            reason = f"waiting for room at {full.key} costs {price * lead.need.cores:.3g} a job"
            placement.passed_over[key] = f"{reason}, and a new drone here {(lowest + extra) * lead.need.cores:.3g}"
            renew_for(placement, lead, full, quote)
            return False
        if placement.now - lead.waiting_since < self._hesitation * quote.shape.start_s:
            placement.passed_over[key] = "many drones were lately not needed, so room is waited for a little first"
            return False
        return self._take_declined(lead, key, lowest + extra) or self._launch(quote, load)

    def _offers(self, turn: int, prospects: Prospects) -> list[tuple[float, int, int, str, Load, Quote]]:
        """Without most of those that cannot be the best."""
        placement, lead = self._placement, self._jobs[turn]
        going_rate = min([quote.rate for quote in prospects.open + prospects.awaitable], default=0)
        jobs = [job for job in self._jobs[turn : turn + MOST_COMPANIONS] if placement.waiting[job.id]]
        unseen = [job for job in jobs if job.id not in self._prospects]
        offers, to_beat, lowest = [], math.inf, prospects.best[0]
        waiting, need, narrowest = placement.waiting[lead.id], lead.need, self._narrowest
        for quote in prospects.open:
            shape = quote.shape
            size, count = shape.size.cores * shape.nodes, shape.size.holds(need) * shape.nodes
            if count * quote.turns > waiting:
                count = min(count, math.ceil(waiting / quote.turns))
            cores = count * need.cores  # that the lead takes
            beaten = ((quote.new - lowest) * cores + self._launch_prices[quote.key]) / size > to_beat
            # A class's prospects are those of the first offer that looks at it, so such an offer is made in any case.
            if beaten and (size - cores < narrowest or not any(_beside(placement, job, quote) for job in unseen)):
                continue
            offers.append(offer := (*self._offer(jobs, quote, going_rate), quote))
            to_beat = min(to_beat, offer[0] * (1 + ROUNDING))
            unseen = [job for job in unseen if job.id not in self._prospects] if size - cores >= narrowest else unseen
        return offers

    def _offer(self, jobs: list[JobClass], quote: Quote, going_rate: float) -> tuple[float, int, int, str, Load]:
        """What each core of the load would pay beyond its own best price, then what decides between equals."""
        placement, shape, key = self._placement, quote.shape, quote.key
        room, regret, work_s, longest_s = Room.in_new(shape, quote.fresh_s), 0.0, 0.0, 0.0
        most = quote.new - self._prospects[jobs[0].id].best[0] + COMPANY * quote.own
        for job in jobs:
            if job.need.cores > room.free.cores or not (theirs := _beside(placement, job, quote)):
                continue
            if (prospects := self._prospects.get(job.id)) is None:
                prospects = self._prospects[job.id] = placement.reconsider(job)
            if theirs.new - prospects.lowest_open > most or key in prospects.full or not room.holds(job.need):
                continue
            if not (dearer := theirs.new - prospects.best[0]) <= most:
                continue
            cores = job.need.cores * room.take(job, math.ceil(placement.waiting[job.id] / theirs.turns))
            if cores:
                regret, work_s = regret + dearer * cores, work_s + theirs.mean_s * cores * theirs.charged
                longest_s = max(longest_s, theirs.mean_s)
                if room.free.cores < self._narrowest:
                    break
        size = shape.held_cores
        unused_price = idle_price(quote.tariff, placement.busy_cores, going_rate / quote.charged)
        waste = max(0.0, size * longest_s - work_s) * unused_price + self._launch_prices[key]
        extra = float(f"{(regret + waste) / (cores_of(room.laid) or 1):.6g}")
        # Between equals a small drone wins, since one straggler holds less of it, unless drones are what is limited.
        return extra, size if quote.tariff.site.limits.drones is None else -size, shape.walltime_s, key, room.laid

    def _take_declined(self, job: JobClass, key: str, price: float) -> bool:
        """Room that looked dear may not be, beside the whole cost of a new drone."""
        placement = self._placement
        rooms = [
            (asked, n, room)
            for n, (asked, room) in enumerate(placement.declined[job.id])
            if (asked < price or room.key == key) and room.holds(job.need)
            if asked < price or not self._is_overtaken(room)
        ]
        if rooms:
            placement.lay(job, min(rooms)[2])
        return bool(rooms)

    def _is_overtaken(self, room: Room) -> bool:
        """A drone that is stuck at its site, where later ones have started."""
        shape = self._placement.shapes[room.key]
        pending = room.drone if room.drone and room.drone.state in NOT_STARTED else None
        return pending is not None and self._placement.outlook.arrival_s(pending, shape) > 2 * shape.start_s

    def _launch(self, quote: Quote, load: Load) -> bool:
        placement, shape, key = self._placement, quote.shape, quote.tariff.key
        if (walltimes := placement.walltimes(shape, load)) is None:
            placement.passed_over[key] = "the budget does not cover a drone that is long enough"
            return False
        served = [(job, int(count * placement.quotes_for(job)[key].turns)) for job, count in load]
        reason = describe(load, shape, placement.now)
        if any(stage.id == load[0][0].id for stage in placement.snapshot.stages):
            reason = f"a workflow is about to submit {counted(load[0][0].count, 'job')}"
        placement.launch(shape, served, reason, walltimes=walltimes)
        return True
