"""After glideinWMS: every site that matches a job gets an even share of it, and keeps some drones pending for that."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import ClassVar

from overlay.model.drone import NOT_STARTED, State
from overlay.model.plan import Plan
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot
from overlay.policy.common import begin_plan, launch_for_the_starved, options_of
from overlay.policy.packing import Packing


class GlideinPolicy:
    options: ClassVar[Mapping[str, float]] = {"pending_share": 1 / 3, "retire_minutes": 60, "idle_minutes": 20}

    def plan(self, snapshot: Snapshot) -> Plan:
        packing = begin_plan(snapshot, options := options_of(snapshot, self.options))
        launch_for_the_starved(packing)
        pending: Counter[str] = Counter()
        for drone in snapshot.drones:
            if drone.retiring:
                continue
            if drone.state in NOT_STARTED or drone.state is State.BOOTING:
                pending[drone.shape_key] += 1
            elif drone.ends_at and drone.ends_at - snapshot.now < min(
                60 * options["retire_minutes"], drone.walltime_s / 2
            ):
                packing.retirements[drone.name] = "it has reached its retire time"
        shares = _shares(packing)
        for key, drones in shares.items():
            # Rounded, not raised: else one job would have a drone pending at every site.
            wanted = max(math.floor(drones * options["pending_share"] + 0.5), drones == max(shares.values()))
            shape = packing.shapes[key]
            for _ in range(wanted - pending[key]):
                if packing.refusal(shape):
                    break
                packing.launch(shape, [], f"its share of the idle jobs would fill {drones:.2g} drones")
        for room in packing.coming:
            spare = None if room.laid else room.drone
            if spare and spare.state in NOT_STARTED and not (spare.standing or spare.shape_key in shares):
                packing.retirements[spare.name] = "no idle job matches its shape"
        return packing.plan(otherwise="its share of pending drones is there already")


def _shares(packing: Packing) -> dict[str, float]:
    """By shape: the drones that would hold its share of the jobs that have no free slot."""
    idle = Counter(packing.waiting)
    for room in packing.coming:
        for job, count in room.laid:
            idle[job.id] += count
    shares: dict[str, float] = {}
    for job in packing.jobs:
        entries: dict[str, Shape] = {}
        if idle[job.id] and not job.stale:
            # One entry a site, its smallest shape that fits.
            entries = {s.site: s for s in sorted(packing.shapes_for(job), key=lambda shape: -shape.held_cores)}
        for shape in entries.values():
            each = shape.size.holds(job.need) * shape.nodes
            shares[shape.key] = shares.get(shape.key, 0) + idle[job.id] / len(entries) / each
    return shares
