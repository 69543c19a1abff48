"""Power caps. A drone counts with what it draws when all its cores are busy, so no job that starts can pass a cap."""

from overlay.model.drone import Drone
from overlay.model.site import Site
from overlay.model.snapshot import Snapshot


def drawn_w(site: Site, drone: Drone, busy_cores: int) -> float:
    """One of a shape that is no longer configured counts as the hungriest that is."""
    shape = max(site.shapes, key=lambda shape: (shape.name == drone.shape, shape.busy_watts))
    return site.pue * (busy_cores * shape.busy_watts + max(0, drone.held_cores - busy_cores) * shape.idle_watts)


def kept_from_jobs(snapshot: Snapshot) -> set[str]:
    """The drones that must start no job while a site is on its way down to a cap, and the paused ones."""
    kept = {drone.name for drone in snapshot.drones if drone.paused}
    for site in snapshot.sites:
        if site.power_w is None:
            continue
        drones = [drone for drone in snapshot.drones if drone.site == site.name]
        over_w = sum(drawn_w(site, drone, drone.held_cores) for drone in drones) - site.power_w.at(snapshot.now)
        for drone in sorted(drones, key=lambda drone: (not drone.retiring, drone.used.cores, drone.name)):
            if over_w > 1e-6:
                kept.add(drone.name)
                over_w -= drawn_w(site, drone, drone.held_cores) - drawn_w(site, drone, drone.used.cores)
    return kept
