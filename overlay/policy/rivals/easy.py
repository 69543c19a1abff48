"""First come, first served, with EASY backfill on declared times. Drones come and go as under the default policy."""

import math
from collections.abc import Mapping
from typing import ClassVar

from msgspec.structs import replace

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


class EasyPolicy:
    options: ClassVar[Mapping[str, float]] = {}

    def plan(self, snapshot: Snapshot) -> Plan:
        provision(placement := _FirstCome(replace(snapshot, policy=replace(snapshot.policy, prediction=False))))
        launch_for_the_starved(placement)
        reserve_for_wide_jobs(placement, always=True)
        return finish(placement)


class _FirstCome(Placement):
    def _turn(self, job: JobClass) -> tuple[float, ...]:
        return (job.waiting_since,)

    def _price(
        self, job: JobClass, quote: Quote, room: Room, drone: Drone, left_s: float, going: float
    ) -> tuple[float, float]:
        return (-math.inf, -math.inf) if drone.kind else super()._price(job, quote, room, drone, left_s, going)
