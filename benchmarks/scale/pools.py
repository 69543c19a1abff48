"""Generated snapshots of a large, busy pool."""

from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from benchmarks.scale.work import NOW, WIDTHS
from overlay.model.drone import Drone, State
from overlay.model.estimate import Estimate
from overlay.model.history import Submission
from overlay.model.job import JobClass, RunningJob
from overlay.model.resources import ANY_DISK_MB, Resources
from overlay.model.runtime import DEFAULT_RUNTIME_S
from overlay.model.site import Budget, Limits, Shape, Site
from overlay.model.snapshot import Snapshot

# The sites take these in turn: price, hours of walltime, seconds in the queue, and each shape's cores and GPUs.
KINDS = {
    "farm": (0.008, 48, 600, ((8, 0), (32, 0))),
    "hpc": (0.012, 24, 2400, ((64, 0),)),
    "campus": (0.014, 12, 300, ((16, 0),)),
    "cloud": (0.045, 72, 0, ((4, 0), (32, 0))),
    "gpu": (0.06, 24, 900, ((32, 4),)),
}
STATES = {State.SERVING: 88, State.PENDING: 7, State.BOOTING: 2, State.DRAINING: 3}
FULL_SHARE = 0.6  # of the drones that have joined


def pool(*, sites: int, drones: int, headroom: float) -> Snapshot:
    """Without waiting jobs. A site's limit is above what its drones hold by the share `headroom`."""
    dice = Random("pool")
    made = [_site(n, dice) for n in range(sites)]
    shapes = [shape for site in made for shape in site.shapes]
    fleet = tuple(_drone(n, shapes[n % len(shapes)], dice) for n in range(drones))
    limited = []
    for site in made:
        cores = int((1 + headroom) * sum(drone.held_cores for drone in fleet if drone.site == site.name))
        budget = Budget(unit="money", amount=100.0 * cores, starts_at=NOW - 1e6, ends_at=NOW + 1e6, spent=cores)
        limited.append(replace(site, limits=Limits(cores=cores), budget=budget if "cloud" in site.name else None))
    return Snapshot(now=NOW, sites=tuple(limited), drones=fleet)


def waiting(
    snapshot: Snapshot, kinds: Sequence[Submission], estimates: Sequence[Estimate | None], counts: Sequence[int]
) -> tuple[JobClass, ...]:
    """A class of each kind. It matches every shape that is large enough."""
    dice, shapes, classes = Random("ages"), [shape for site in snapshot.sites for shape in site.shapes], []
    for n, (kind, estimate, count) in enumerate(zip(kinds, estimates, counts, strict=True)):
        need = Resources(kind.cores, kind.memory_mb, 0, kind.gpus)
        keys = tuple(shape.key for shape in shapes if shape.size.holds(need))
        classes.append(
            JobClass(
                id=f"class{n}",
                count=count,
                need=need,
                runtime_s=kind.declared_s or DEFAULT_RUNTIME_S,
                basis="declared" if kind.declared_s else "assumed",
                waiting_since=snapshot.now - dice.expovariate(1 / 1800),
                owner=kind.owner,
                shapes=keys,
                kinds=keys,
                estimate=estimate,
            )
        )
    return tuple(classes)


def _site(number: int, dice: Random) -> Site:
    kind, (price, hours, queue_s, sizes) = list(KINDS.items())[number % len(KINDS)]
    name, price, speed = f"{kind}{number}", price * dice.uniform(0.8, 1.25), dice.uniform(0.9, 1.4)
    start_s = 90 + queue_s * dice.uniform(0.5, 1.5)
    shapes = tuple(
        Shape(
            site=name,
            name=f"c{cores}",
            size=Resources(cores, 4096 * cores, ANY_DISK_MB, gpus),
            walltime_s=3600 * hours,
            usable_s=3600 * hours - 120,
            price=price,
            idle_exit_s=300,
            idle_watts=3,
            busy_watts=10,
            speed=speed,
            start_s=start_s,
            boot_s=90,
        )
        for cores, gpus in sizes
    )
    return Site(name=name, shapes=shapes, pue=dice.uniform(1.1, 1.5), carbon=dice.uniform(50, 450))


def _drone(number: int, shape: Shape, dice: Random) -> Drone:
    (state,) = dice.choices(list(STATES), list(STATES.values()))
    drone = Drone(
        name=f"pool.{shape.site}.{shape.name}.{number:010x}",
        site=shape.site,
        shape=shape.name,
        size=shape.size,
        held_cores=shape.held_cores,
        price=shape.price,
        walltime_s=shape.walltime_s,
        requested_at=NOW - dice.uniform(0, shape.start_s),
        state=state,
    )
    if state in (State.PENDING, State.BOOTING):
        return replace(drone, started_at=NOW - 30 if state is State.BOOTING else None)
    age_s = dice.uniform(shape.boot_s, shape.usable_s - 60)
    started_at, ends_at = NOW - age_s, NOW - age_s + shape.usable_s
    busy = left = shape.size.cores if dice.random() < FULL_SHARE else dice.randrange(1, shape.size.cores)
    jobs = []
    while left:
        left -= (cores := min(left, dice.choice(WIDTHS)))
        end = min(ends_at, NOW + dice.expovariate(1 / 7200))
        jobs.append(RunningJob(cores, NOW - min(age_s, dice.expovariate(1 / 7200)), end, min(ends_at, 2 * end - NOW)))
    return replace(
        drone,
        requested_at=started_at - shape.start_s,
        started_at=started_at,
        joined_at=started_at + shape.boot_s,
        ends_at=ends_at,
        retiring="it is not needed" if state is State.DRAINING else None,
        worked=True,
        kind=shape.key,
        used=Resources(busy, 2000 * busy, 0, shape.size.gpus * busy // shape.size.cores),
        jobs=tuple(jobs),
    )
