"""New drones for the jobs that the others have no room for: which shape, and for how long."""

import math

from overlay.model.drone import NOT_STARTED
from overlay.model.job import JobClass
from overlay.model.wording import counted
from overlay.policy.bill import Quote, Tariff
from overlay.policy.packing import Load, Room, cores_of, describe
from overlay.policy.placement import GOING_RATIO, Placement
from overlay.policy.renewal import renew_for

# A job shares a new drone if that costs it at most this share of the first job's price more than it costs that job.
COMPANY = 0.1
MOST_COMPANIONS = 64  # classes that are looked at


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


class _Launcher:
    def __init__(self, placement: Placement, jobs: list[JobClass], hesitation: float) -> None:
        self._placement, self._jobs, self._hesitation = placement, jobs, hesitation
        self._lowest: dict[str, float] = {}  # by class: the price of its best new drone, as long as no site fills up
        self._open: list[bool] = []

    def provide_for(self, turn: int) -> bool:
        """Lay some of this class on a drone, if one is worth it."""
        placement, lead = self._placement, self._jobs[turn]
        if all(map(placement.refusal, placement.shapes_for(lead))):
            return False
        if (now_open := [not placement.refusal(shape) for shape in placement.shapes.values()]) != self._open:
            self._open, self._lowest = now_open, {}
        quotes = placement.new_drones(lead)
        lowest = self._lowest[lead.id] = min([quote.new for quote in quotes], default=math.inf)
        going_rate = min([quote.rate for quote in quotes], default=0)
        offers = []
        for quote in sorted((quote for quote in quotes if not quote.full), key=lambda quote: quote.new):
            offers.append((*self._offer(turn, quote, going_rate), quote))
        if not offers:
            for shape in placement.shapes_for(lead):
                mean_s = placement.quotes_for(lead)[shape.key].mean_s
                if reason := placement.allowances[shape.site].lack_of_power(shape, mean_s):
                    placement.passed_over[shape.key] = reason
            return False
        extra, _, _, key, load, quote = min(offers, key=lambda offer: offer[:4])
        full = min((quote for quote in quotes if quote.full), key=lambda quote: quote.new, default=None)
        if full and full.new < lowest + extra:
            reason = f"waiting for room at {full.tariff.key} costs {full.new * lead.need.cores:.3g} a job"
            placement.passed_over[key] = f"{reason}, and a new drone here {(lowest + extra) * lead.need.cores:.3g}"
            renew_for(placement, lead, full, quote)
            return False
        if placement.now - lead.waiting_since < self._hesitation * quote.shape.start_s:
            placement.passed_over[key] = "many drones were lately not needed, so room is waited for a little first"
            return False
        return self._take_declined(lead, key, lowest + extra) or self._launch(quote, load)

    def _offer(self, turn: int, quote: Quote, going_rate: float) -> tuple[float, int, int, str, Load]:
        """What each core of the load would pay beyond its own best price, then what decides between equals."""
        placement, shape, key, lead = self._placement, quote.shape, quote.tariff.key, self._jobs[turn]
        room, regret, work_s, longest_s = Room.in_new(shape, quote.fresh_s), 0.0, 0.0, 0.0
        most = quote.new - self._lowest[lead.id] + COMPANY * quote.own
        for job in self._jobs[turn : turn + MOST_COMPANIONS]:
            theirs = placement.quotes_for(job).get(key) if placement.waiting[job.id] else None
            if theirs is None or theirs.needs_s > quote.fresh_s or job.need.cores > room.free.cores:
                continue
            if theirs.fresh_s < quote.fresh_s < theirs.safe_s:
                continue
            if job.id not in self._lowest:
                self._lowest[job.id] = min([other.new for other in placement.new_drones(job)], default=math.inf)
            if not (dearer := theirs.new - self._lowest[job.id]) <= most:
                continue
            cores = job.need.cores * room.take(job, math.ceil(placement.waiting[job.id] / placement.turns(job, theirs)))
            if cores:
                regret, work_s = regret + dearer * cores, work_s + theirs.mean_s * cores * theirs.charged
                longest_s = max(longest_s, theirs.mean_s)
        size, unused_price = (
            shape.held_cores,
            idle_price(quote.tariff, placement.busy_cores, going_rate / quote.charged),
        )
        waste = max(0.0, size * longest_s - work_s) * unused_price + launch_price(quote.tariff)
        extra = float(f"{(regret + waste) / (cores_of(room.laid) or 1):.6g}")
        # Between equals a small drone wins, since one straggler holds less of it, unless drones are what is limited.
        return extra, size if quote.tariff.site.limits.drones is None else -size, shape.walltime_s, key, room.laid

    def _take_declined(self, job: JobClass, key: str, price: float) -> bool:
        """Room that looked dear may not be, beside the whole cost of a new drone."""
        placement = self._placement
        rooms = [
            (asked, n, room)
            for n, (asked, room) in enumerate(placement.declined[job.id])
            if (asked < price or (room.key == key and not self._is_overtaken(room))) and room.holds(job.need)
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
        served = [(job, int(count * placement.turns(job, placement.quotes_for(job)[key]))) for job, count in load]
        reason = describe(load, shape, placement.now)
        if any(stage.id == load[0][0].id for stage in placement.snapshot.stages):
            reason = f"a workflow is about to submit {counted(load[0][0].count, 'job')}"
        placement.launch(shape, served, reason, walltimes=walltimes)
        return True
