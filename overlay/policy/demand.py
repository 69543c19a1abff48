"""Drones for a number of cores that an outside controller wants at each site, and what that controller is told."""

import math
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from overlay.model.drone import Drone
from overlay.model.plan import Plan
from overlay.model.site import Site
from overlay.model.snapshot import Snapshot
from overlay.policy.common import best_filled
from overlay.policy.guard import cheapest_to_lose, enforce
from overlay.policy.packing import Packing
from overlay.policy.rivals.cobald import fullest_share


class Reading(Struct, frozen=True):
    supply: float  # the cores of the drones that are in the pool and stay
    utilisation: float
    allocation: float
    most_demand: float  # a demand that the site cannot meet must not pile up


def follow(snapshot: Snapshot, demands: Mapping[str, float]) -> tuple[Plan, dict[str, Reading]]:
    """Both by site. A site without a demand is left alone."""
    packing, readings = Packing(snapshot), {}
    for site in snapshot.sites:
        if site.name not in demands:
            packing.held[site.name] = "no pool of COBalD's names this site"
            continue
        drones = [drone for drone in snapshot.drones if drone.site == site.name and not drone.retiring]
        most = _meet(packing, site, drones, demands[site.name])
        readings[site.name] = _reading(packing, site, drones, most)
    return enforce(snapshot, packing.plan(otherwise="COBalD's demand does not call for another drone")), readings


def _meet(packing: Packing, site: Site, drones: list[Drone], demand: float) -> float:
    """As in TARDIS, a demand is rounded up to whole drones. Returns the most that is worth asking for."""
    cores = held = sum(drone.held_cores for drone in drones)
    reason = f"COBalD's demand is {demand:.0f} cores"
    for drone in sorted(drones, key=cheapest_to_lose):
        if cores - drone.held_cores >= demand:
            packing.retirements[drone.name] = reason
            cores -= drone.held_cores
    step = float(min(shape.held_cores for shape in site.shapes))
    if packing.snapshot.stale:
        return held + step
    while shapes := [shape for shape in site.shapes if not packing.refusal(shape)]:
        if cores >= demand:
            return math.inf
        shape = best_filled(packing, shapes) or min(shapes, key=lambda shape: shape.held_cores)
        packing.launch(shape, packing.fill(shape), reason)
        cores += shape.held_cores
    return max(cores, held) + step


def _reading(packing: Packing, site: Site, drones: list[Drone], most: float) -> Reading:
    if not (serving := [drone for drone in drones if drone.kind is not None]):
        # TARDIS reports an empty site as full, and so keeps a drone there to sense demand. We can see the queue.
        wanted = any(shape.site == site.name for job in packing.jobs for shape in packing.shapes_for(job))
        return Reading(0.0, float(wanted), float(wanted), most)
    # A drone that has just joined is empty only until the negotiator next runs, and must not be let go for that.
    free = {room.drone.name: room.free for room in packing.serving if room.drone and room.laid}
    serving = [replace(d, used=d.size.plus(free[d.name], -1)) if d.name in free else d for d in serving]
    supply = float(sum(drone.held_cores for drone in serving))
    utilisation = sum(drone.held_cores * drone.used.cores / (drone.size.cores or 1) for drone in serving)
    allocation = sum(drone.held_cores * fullest_share(drone) for drone in serving)
    return Reading(supply, min(1.0, utilisation / supply), min(1.0, allocation / supply), most)
