"""A fixed fleet: a share of the federation's cores, at the cheapest sites, whatever the queue holds."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import ClassVar

from overlay.model.plan import Plan
from overlay.model.site import Shape, Site
from overlay.model.snapshot import Snapshot
from overlay.policy.common import begin_plan, is_worn, launch_for_the_starved, options_of


class StaticPolicy:
    options: ClassVar[Mapping[str, float]] = {"share": 0.5, "gpu_share": 0.5}

    def plan(self, snapshot: Snapshot) -> Plan:
        packing = begin_plan(snapshot)
        launch_for_the_starved(packing)
        fleet: Counter[str] = Counter()
        for drone in snapshot.drones:
            if drone.retiring or (shape := packing.shapes.get(drone.shape_key)) is None:
                continue
            if drone.idle_exit_s >= drone.walltime_s and is_worn(drone, shape, snapshot.now):
                packing.retirements[drone.name] = "it is idle and too near its end"
            elif drone.idle_exit_s >= drone.walltime_s:
                fleet[drone.site] += drone.held_cores
        options = options_of(snapshot, self.options)
        for share, with_gpus in ((options["share"], False), (options["gpu_share"], True)):
            sites = [site for site in snapshot.sites if bool(_shape(site).size.gpus) == with_gpus]
            left = share * sum(map(_capacity, sites))
            for site in sorted(sites, key=lambda site: _shape(site).price):
                shape = _shape(site)
                count = int(min(left, _capacity(site)) // shape.held_cores)
                left -= count * shape.held_cores
                for _ in range(count - fleet[site.name] // shape.held_cores):
                    if packing.refusal(shape):
                        break
                    packing.launch(shape, [], f"the fixed fleet has {count} drones there", idle_exit_s=shape.walltime_s)
        return packing.plan(otherwise="the fleet is fixed")


def _shape(site: Site) -> Shape:
    return min(site.shapes, key=lambda shape: (shape.price, -shape.held_cores))


def _capacity(site: Site) -> int:
    """A site without limits has no size to take a share of."""
    return 0 if math.isinf(site.most_cores) else int(site.most_cores)
