"""The earliest start at any price, by the waits that drones have lately had at each site."""

from collections.abc import Mapping
from typing import ClassVar

from overlay.model.drone import NOT_STARTED
from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.model.wording import span
from overlay.policy.common import begin_plan, best_filled, options_of


class GreedyPolicy:
    options: ClassVar[Mapping[str, float]] = {"forget_hours": 6, "idle_minutes": 0}

    def plan(self, snapshot: Snapshot) -> Plan:
        packing = begin_plan(snapshot, options := options_of(snapshot, self.options))
        memory = _observe(snapshot, 3600 * options["forget_hours"])
        # A site of which nothing is known is tried first.
        for site in sorted(snapshot.sites, key=lambda site: memory.get(f"{site.name} wait", 0)):
            reason = f"its last drone took {span(memory.get(f'{site.name} wait', 0))} to start, the least on offer"
            while shape := best_filled(packing, list(site.shapes)):
                packing.launch(shape, packing.fill(shape), reason)
        packing.cancel_unneeded()
        return packing.plan(memory=memory)


def _observe(snapshot: Snapshot, forget_s: float) -> dict[str, float]:
    memory = dict(snapshot.memory)
    for drone in snapshot.drones:
        wait, at = f"{drone.site} wait", f"{drone.site} at"
        if drone.joined_at is not None and drone.joined_at > memory.get(at, 0):
            memory[wait], memory[at] = drone.joined_at - drone.requested_at, drone.joined_at
        elif drone.state in NOT_STARTED and snapshot.now - drone.requested_at > memory.get(wait, 0):
            memory[wait], memory[at] = snapshot.now - drone.requested_at, snapshot.now
    for site in snapshot.sites:
        if snapshot.now - memory.get(f"{site.name} at", 0) > forget_s:
            memory.pop(f"{site.name} wait", None)
    return memory
