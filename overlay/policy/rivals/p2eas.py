"""After P2EAS: pairs of a job and a machine are ranked by predicted time and energy, arrival order and size.

Drones come and go as under the default policy.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar

from overlay.model.drone import Drone
from overlay.model.job import JobClass
from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.policy.bill import Quote
from overlay.policy.common import launch_for_the_starved, options_of
from overlay.policy.overlay import finish, provision
from overlay.policy.packing import Room
from overlay.policy.placement import Placement
from overlay.policy.reservations import reserve_for_wide_jobs


class P2easPolicy:
    options: ClassVar[Mapping[str, float]] = {"time": 1, "energy": 1, "arrival": 1, "size": 1, "margin": 1}

    def plan(self, snapshot: Snapshot) -> Plan:
        provision(placement := _Ranked(snapshot, options_of(snapshot, self.options)))
        launch_for_the_starved(placement)
        reserve_for_wide_jobs(placement, always=True)
        return finish(placement)


class _Ranked(Placement):
    """The lowest score goes first. A job's turn is that of its best pair."""

    def __init__(self, snapshot: Snapshot, weights: Mapping[str, float]) -> None:
        self._weights = weights
        super().__init__(snapshot)

    @cached_property
    def _scores(self) -> dict[tuple[str, str], float]:
        jobs = self.snapshot.jobs
        pairs = [(job, key, quote) for job in jobs for key, quote in self.quotes_for(job).items()]
        columns: dict[str, list[float]] = {
            "time": [quote.mean_s for _, _, quote in pairs],
            "energy": [quote.joules for _, _, quote in pairs],
            "arrival": [job.waiting_since for job, _, _ in pairs],
            "size": [job.need.cores for job, _, _ in pairs],
        }
        weighted = [[self._weights[name] * x for x in _normalised(values)] for name, values in columns.items()]
        return {(job.id, key): sum(parts) for (job, key, _), *parts in zip(pairs, *weighted, strict=True)}

    def _turn(self, job: JobClass) -> tuple[float, ...]:
        return (min([self._scores[job.id, key] for key in self.quotes_for(job)], default=0),)

    def _bound_s(self, job: JobClass) -> float | None:
        estimate = job.estimate if self.settings.prediction else None
        return estimate.mean_s * (1 + self._weights["margin"]) if estimate else None

    def _price(
        self, job: JobClass, quote: Quote, room: Room, drone: Drone, left_s: float, going: float
    ) -> tuple[float, float]:
        if drone.kind:  # any drone that is there goes before one on its way, whose rank is a price
            return -math.inf, self._scores[job.id, room.key] - 1 - sum(self._weights.values())
        return super()._price(job, quote, room, drone, left_s, going)


def _normalised(values: Sequence[float]) -> list[float]:
    least, most = min(values, default=0), max(values, default=0)
    return [(value - least) / (most - least or 1) for value in values]
