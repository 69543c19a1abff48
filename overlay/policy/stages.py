"""Drones for a workflow's wide stage, launched so that they come as its jobs do."""

import math

from overlay.model.estimate import Estimate
from overlay.model.job import JobClass
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Booking
from overlay.model.workflow import Stage
from overlay.policy.bill import Tariff


def expected_jobs(snapshot: Snapshot) -> list[tuple[JobClass, Booking]]:
    """The stages whose best site takes as long to start a drone as they take to come, as if they waited already."""
    found = []
    for stage in snapshot.stages:
        tariffs = [
            Tariff(shape, site, snapshot.policy)
            for site in snapshot.sites
            for shape in site.shapes
            if shape.key in stage.shapes and stage.runtime_s <= shape.usable_s and not (site.closed or shape.paused)
        ]
        best = min(tariffs, key=lambda tariff: _price(snapshot, stage, tariff), default=None)
        if best and stage.ready_at - snapshot.now <= best.shape.start_s:
            sites = tuple({tariff.site.name: None for tariff in tariffs})
            booking = Booking(due_at=math.inf, sites=(best.site.name,), count=stage.count, rooms=sites)
            found.append((_as_jobs(snapshot, stage), booking))
    return found


def _price(snapshot: Snapshot, stage: Stage, tariff: Tariff) -> float:
    late_s = max(0.0, snapshot.now + tariff.shape.start_s - stage.ready_at)
    return tariff.rate * stage.expected_s + snapshot.policy.wait_price * late_s / 3600


def _as_jobs(snapshot: Snapshot, stage: Stage) -> JobClass:
    longest_s = min(2 * stage.expected_s, stage.runtime_s)
    return JobClass(
        id=stage.id,
        count=stage.count,
        need=stage.need,
        runtime_s=stage.runtime_s,
        waiting_since=snapshot.now,
        shapes=stage.shapes,
        kinds=tuple({drone.kind: None for drone in snapshot.drones if drone.kind and drone.shape_key in stage.shapes}),
        estimate=Estimate.of_curve((0, longest_s + 1), (1, 0), expected_s=longest_s / 2, bound_s=longest_s),
        routable=False,
        own_route=True,
    )
