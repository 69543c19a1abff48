"""After HEFT: the job with the longest way to its workflow's end goes first, to where it would finish soonest.

Drones come and go as under the default policy.
"""

import math
from collections.abc import Mapping
from typing import ClassVar

from overlay.model.drone import Drone
from overlay.model.job import JobClass
from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.policy.bill import Quote
from overlay.policy.common import launch_for_the_starved
from overlay.policy.overlay import finish, provision
from overlay.policy.packing import Room
from overlay.policy.placement import Placement
from overlay.policy.reservations import reserve_for_wide_jobs


class HeftPolicy:
    options: ClassVar[Mapping[str, float]] = {}

    def plan(self, snapshot: Snapshot) -> Plan:
        provision(placement := _EarliestFinish(snapshot))
        launch_for_the_starved(placement)
        reserve_for_wide_jobs(placement)
        return finish(placement)


class _EarliestFinish(Placement):
    def _turn(self, job: JobClass) -> tuple[float, ...]:
        """By upward rank. A job's wait is added to it, since HEFT knows no arrivals, and would starve short jobs."""
        own_s = job.estimate.mean_s if job.estimate and self.settings.prediction else job.runtime_s
        return (job.waiting_since - (job.standing.tail_s if job.standing else own_s),)

    def _price(
        self, job: JobClass, quote: Quote, room: Room, drone: Drone, left_s: float, going: float
    ) -> tuple[float, float]:
        if drone.kind:
            return -math.inf, quote.mean_s
        price, _ = super()._price(job, quote, room, drone, left_s, going)
        return price, self.outlook.arrival_s(drone, quote.shape) + quote.mean_s
