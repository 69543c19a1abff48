"""COBalD's own LinearController for each shape, fed as TARDIS feeds it: from the drones, blind to the queue."""

from collections.abc import Mapping
from statistics import fmean
from typing import ClassVar

from cobald.controller.linear import LinearController
from cobald.interfaces import Pool

from overlay.model.drone import Drone
from overlay.model.plan import Plan
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot
from overlay.policy.common import begin_plan, launch_for_the_starved, options_of
from overlay.policy.guard import cheapest_to_lose
from overlay.policy.packing import Packing

# After a long stop of the daemon, the controller must not make up for all of it in one step.
LONGEST_STEP_S = 600


class _Drones(Pool):  # type: ignore[misc]
    """One shape's drones. As in TARDIS, a pool with none in service reports that it is full."""

    demand = supply = utilisation = allocation = 1.0

    def __init__(self, drones: list[Drone], demand: float) -> None:
        self.demand = demand
        if joined := [drone for drone in drones if drone.kind is not None]:
            self.utilisation = fmean([d.used.cores / (d.size.cores or 1) for d in joined])
            self.allocation = fmean([fullest_share(drone) for drone in joined])
        self.supply = sum(drone.size.cores for drone in joined)


class CobaldPolicy:
    options: ClassVar[Mapping[str, float]] = {
        "low_utilisation": 0.5,
        "high_allocation": 0.9,
        "cores_per_minute": 2,
        "min_drones": 1,
        "price_ratio": 0,  # if set, shapes dearer than so many times the cheapest get no controller
        "idle_minutes": 0,
    }

    def plan(self, snapshot: Snapshot) -> Plan:
        packing = begin_plan(snapshot, options := options_of(snapshot, self.options))
        step_s = min(max(0.0, snapshot.now - snapshot.memory.get("at", snapshot.now)), LONGEST_STEP_S)
        fleets: dict[str, list[Drone]] = {key: [] for key in packing.shapes}
        for drone in snapshot.drones:
            if not drone.retiring and drone.shape_key in fleets:
                fleets[drone.shape_key].append(drone)
        # Before the controllers, whose sensing drones would otherwise take the room that a starved job needs.
        launch_for_the_starved(packing)
        memory = {"at": snapshot.now}
        cheapest = min((shape.price for shape in packing.shapes.values() if shape.price), default=0.0)
        for key, shape in sorted(packing.shapes.items(), key=lambda item: item[1].price):
            if options["price_ratio"] and shape.price > options["price_ratio"] * cheapest:
                break
            pool = _Drones(fleets[key], snapshot.memory.get(key, 0.0))
            LinearController(
                pool,
                low_utilisation=min(options["low_utilisation"], options["high_allocation"]),
                high_allocation=options["high_allocation"],
                rate=max(options["cores_per_minute"], 1e-9) / 60,
            ).regulate(step_s)
            least = options["min_drones"] * shape.held_cores
            memory[key] = _follow(packing, shape, fleets[key], max(least, pool.demand))
        return packing.plan(otherwise="the controller's demand does not call for another drone", memory=memory)


def _follow(packing: Packing, shape: Shape, drones: list[Drone], demand: float) -> float:
    """Launch or release whole drones to meet the demand. Returns it, held within reach of what the site allows."""
    cores, wanted = shape.held_cores, int(demand // shape.held_cores)
    reason = f"the controller's demand is {demand:.0f} cores"
    count = len(drones) + sum((launch.site, launch.shape) == (shape.site, shape.name) for launch in packing.launches)
    while count < wanted:
        if packing.refusal(shape):
            return (count + 1) * cores
        packing.launch(shape, [], reason)
        count += 1
    if len(drones) > wanted:
        # A drone that was launched for starved jobs gets its chance to run them.
        spare = [drone for drone in drones if not drone.standing and (drone.worked or not drone.job_class)]
        packing.retirements |= {d.name: reason for d in sorted(spare, key=cheapest_to_lose)[: len(drones) - wanted]}
    return demand


def fullest_share(drone: Drone) -> float:
    used, size = drone.used, drone.size
    return max(used.cores / (size.cores or 1), used.memory_mb / (size.memory_mb or 1), used.gpus / (size.gpus or 1))
