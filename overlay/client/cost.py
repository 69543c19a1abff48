"""What a run has cost, from where its jobs ran and what the pool's board says of those places."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from overlay.client.events import UNSETTLED, Attempt, Job
from overlay.model.errors import Failure
from overlay.model.footprint import Footprint, Rates, footprint
from overlay.model.history import JobRun, Submission
from overlay.model.site import shape_key
from overlay.pool.board import MISSING, Board, read_boards


@dataclass(frozen=True)
class Cost:
    core_hours: float
    money: float  # in the currency of the admin's prices
    kwh: float | None  # with each site's PUE. None if no site that ran a job gives its power
    co2e_kg: float | None
    # The part of `core_hours` that is missing from `money`, and from `kwh` and `co2e_kg`.
    unpriced_core_hours: float
    unmetered_core_hours: float

    def __str__(self) -> str:
        power = "energy unknown" if self.kwh is None else f"{self.kwh:.3g} kWh, {self.co2e_kg:.3g} kg CO2e"
        gaps = [f"no price for {self.unpriced_core_hours:.3g}"] if self.unpriced_core_hours else []
        gaps += [f"no energy for {self.unmetered_core_hours:.3g}"] if self.unmetered_core_hours and self.kwh else []
        lacking = f" ({' and '.join(gaps)} of them)" if gaps else ""
        return f"{self.core_hours:.3g} core-hours{lacking}: {self.money:.3g} in money, {power}"


def cost_of(jobs: Sequence[Job], kept: Path) -> Cost:
    """Once no job runs, the cost is `kept`: prices change, and the board forgets the past."""
    attempts, now = [attempt for job in jobs for attempt in job.attempts], time.time()
    with suppress(OSError, msgspec.DecodeError):
        count, cost = msgspec.json.decode(kept.read_bytes(), type=tuple[int, Cost])
        if count == len(attempts):
            return cost
    on_drones = any(attempt.drone for attempt in attempts)
    if not (boards := read_boards() if on_drones else {}) and on_drones:
        raise Failure(f"{MISSING}. The prices of its sites are not known until then.")
    prints = [_footprint(attempt, boards, now) for attempt in attempts]
    metered = [each for each, _ in prints if each.kwh is not None]
    cost = Cost(
        core_hours=sum(each.core_hours for each, _ in prints),
        money=sum(each.money for each, _ in prints),
        kwh=sum(each.kwh or 0 for each in metered) if metered or not prints else None,
        co2e_kg=sum(each.co2e_kg or 0 for each in metered) if metered or not prints else None,
        unpriced_core_hours=sum(each.core_hours for each, priced in prints if not priced),
        unmetered_core_hours=sum(each.core_hours for each, _ in prints if each.kwh is None),
    )
    if not any(job.state in UNSETTLED for job in jobs):
        with suppress(OSError):  # it may be someone else's folder
            kept.write_bytes(msgspec.json.encode((len(attempts), cost)))
    return cost


def _footprint(attempt: Attempt, boards: dict[str, Board], now: float) -> tuple[Footprint, bool]:
    """With whether its price is known."""
    times = attempt.started_at, attempt.ended_at or now
    submission, rates = Submission(cores=attempt.need.cores, gpus=attempt.need.gpus), None
    instance, site_name, shape_name, _ = attempt.drone or [""] * 4
    if (board := boards.get(instance)) and (place := board.shapes.get(shape_key(site_name, shape_name))):
        rates = Rates.at_present(*place)
        rates = replace(rates, price=rates.price * place[1].size.charged_cores(attempt.need) / attempt.need.cores)
        if past := board.past_carbon.get(site_name):
            rates = replace(rates, carbon=past.mean(*times))
    run = JobRun(job="", submission=submission, started_at=times[0], ended_at=times[1], cpu_s=attempt.cpu_s)
    return footprint(run, rates or Rates(), now), rates is not None
