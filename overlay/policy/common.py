"""The steps with which every policy's plan begins and, for those that make jobs wait, ends."""

from collections.abc import Mapping

from overlay.model.drone import Drone
from overlay.model.job import JobClass
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted, span
from overlay.policy.allowance import Allowance
from overlay.policy.guard import cheapest_to_lose
from overlay.policy.packing import Packing, cores_of, describe

# No policy leaves a job that fits somewhere without a drone for longer, limits and budgets allowing.
LONGEST_WAIT_S = 3600


def options_of(snapshot: Snapshot, defaults: Mapping[str, float]) -> dict[str, float]:
    return {**defaults, **snapshot.policy.options}


def begin_plan(snapshot: Snapshot, options: Mapping[str, float] | None = None) -> Packing:
    """With the option `idle_minutes`, the drones that are launched wait that long for a job, not `idle_exit`."""
    idle_exit_s = round(60 * options.get("idle_minutes", 0)) if options else 0
    take_first_steps(packing := Packing(snapshot, idle_exit_s or None))
    return packing


def take_first_steps(packing: Packing) -> None:
    _make_way_for_the_oldest(packing)
    _keep_standing_drones(packing)


def launch_for_the_starved(packing: Packing) -> None:
    starved = [job for job in packing.jobs if packing.now - job.waiting_since >= LONGEST_WAIT_S and not job.stale]
    for job in starved:
        while packing.waiting[job.id] and _launch_for(packing, job):
            pass


def best_filled(packing: Packing, shapes: list[Shape]) -> Shape | None:
    """Of those that can be launched and have a taker: the one with the least unused share, and then the largest."""
    offers = [
        (cores_of(load) / shape.held_cores, shape.held_cores, -n)
        for n, shape in enumerate(shapes)
        if packing.takers(shape) and not packing.refusal(shape) and (load := packing.fill(shape))
    ]
    return shapes[-max(offers)[2]] if offers else None


def _launch_for(packing: Packing, job: JobClass) -> bool:
    if not (shapes := [shape for shape in packing.shapes_for(job) if not packing.refusal(shape)]):
        return False
    loads = [(shape, packing.fill(shape, first=job)) for shape in shapes]
    loads.sort(key=lambda pair: (pair[0].price * pair[0].held_cores / (cores_of(pair[1]) or 1), pair[0].held_cores))
    for shape, load in loads:
        if walltimes := packing.walltimes(shape, load[:1]):
            packing.launch(shape, load, describe(load, shape, packing.now), walltimes=walltimes)
            return True
    return False


def _make_way_for_the_oldest(packing: Packing) -> None:
    """Keep a stream of small drones from holding a site's limit for ever against a job that needs another shape."""
    in_use: set[str] | None = None
    aged_since = packing.now - packing.snapshot.policy.ageing_s
    for job in sorted((job for job in packing.jobs if job.waiting_since <= aged_since), key=_age):
        if not packing.waiting[job.id] or job.stale or not (shapes := packing.shapes_for(job)):
            continue
        in_use = in_use or {drone.shape_key for drone in packing.snapshot.drones if not drone.retiring}
        if any(shape.key in in_use for shape in shapes):
            return  # It has drones of its own and waits its turn there; younger jobs have no better claim.
        by_price = sorted(shapes, key=lambda shape: shape.price)
        if _launch_for(packing, job) or any(_make_way(packing, job, shape) for shape in by_price):
            return


def _make_way(packing: Packing, job: JobClass, shape: Shape) -> bool:
    site = packing.sites[shape.site]
    if site.closed or shape.paused or not packing.allowances[site.name].lack_of_room(shape):
        return False
    staying = [drone for drone in packing.snapshot.drones if drone.site == site.name and not drone.retiring]
    later = Allowance(site, staying, packing.now)
    # If two old jobs could each cancel the other's drone, neither would ever run.
    theirs = {r.drone.name for r in packing.coming if r.drone and any(_age(other) < _age(job) for other, _ in r.laid)}
    going = []
    for drone in sorted(staying, key=cheapest_to_lose):
        if later.lack_of_room(shape) and drone.name not in theirs:
            later.release(drone)
            going.append(drone.name)
    if later.lack_of_room(shape) or later.lack_of_budget(shape):
        return False
    reason = f"making way for a {job.need.cores}-core job that has waited {span(packing.now - job.waiting_since)}"
    packing.held[site.name] = reason
    packing.retirements |= dict.fromkeys(going, reason)
    return True


def _age(job: JobClass) -> tuple[float, str]:
    return job.waiting_since, job.id


def _keep_standing_drones(packing: Packing) -> None:
    standing: dict[str, list[Drone]] = {}
    for drone in packing.snapshot.drones:
        if not drone.standing or drone.retiring or (shape := packing.shapes.get(drone.shape_key)) is None:
            continue
        if is_worn(drone, shape, packing.now):
            packing.retirements[drone.name] = "it is idle and too near its end to stand ready"
        else:
            standing.setdefault(drone.site, []).append(drone)
    for site in packing.snapshot.sites:
        if not site.min_drones and site.name not in standing:
            continue
        kept = sorted(standing.get(site.name, ()), key=lambda drone: (-drone.used.cores, drone.requested_at))
        reason = f"the site keeps {counted(site.min_drones, 'drone')} standing"
        packing.retirements |= {drone.name: f"{reason}, and no more" for drone in kept[site.min_drones :]}
        for _ in range(site.min_drones - len(kept)):
            allowance = packing.allowances[site.name]
            if site.name in packing.held or not (shapes := [s for s in site.shapes if not allowance.refusal(s)]):
                break
            shape = min(shapes, key=lambda shape: (shape.held_cores * shape.price, shape.held_cores))
            packing.launch(shape, packing.fill(shape), reason, standing=True)


def is_worn(drone: Drone, shape: Shape, now: float) -> bool:
    return drone.ends_at is not None and not drone.used.cores and drone.ends_at - now < shape.usable_s / 4
