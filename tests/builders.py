"""Small snapshots, with everything that a test does not mention left plain."""

from itertools import count

from msgspec.structs import replace

from overlay.model.drone import Drone, State
from overlay.model.estimate import Estimate
from overlay.model.job import JobClass, RunningJob
from overlay.model.resources import ANY_DISK_MB, Resources
from overlay.model.site import Limits, Shape, Site
from overlay.model.snapshot import PolicySettings, Snapshot

NOW = 1_800_000_000.0
HOUR = 3600
_serial = count()


def a_shape(site="hpc", name="node", cores=4, memory_mb=8192, disk_mb=ANY_DISK_MB, gpus=0, walltime_s=HOUR, **rest):
    size = Resources(cores, memory_mb, disk_mb, gpus)
    rest = {"price": 0.01, "idle_exit_s": 300} | rest
    return Shape(site=site, name=name, size=size, walltime_s=walltime_s, usable_s=walltime_s - 150, **rest)


def a_site(name="hpc", *, shapes=None, limits=None, budget=None, min_drones=0, closed=None, **shape):
    shapes = tuple(shapes or [a_shape(name, **shape)])
    limits = Limits(**limits or {})
    return Site(name=name, shapes=shapes, limits=limits, budget=budget, min_drones=min_drones, closed=closed)


def jobs(count=1, cores=1, memory_mb=128, disk_mb=1, gpus=0, runtime_s=600, waited_s=0, **rest):
    """Unless told otherwise, `a_snapshot` lets them match every shape and slot."""
    return JobClass(
        id=rest.pop("id", f"class{next(_serial)}"),
        count=count,
        need=Resources(cores, memory_mb, disk_mb, gpus),
        runtime_s=runtime_s,
        waiting_since=NOW - waited_s,
        **rest,
    )


def about(time_s, *, tail=None):
    """An estimate within 20% of this time. `tail` is a longer time, with the chance that a job takes that instead."""
    times_s, chances = [0, 0.8 * time_s, 1.2 * time_s], [1, 1, tail[1] if tail else 0]
    if tail:
        times_s, chances = [*times_s, tail[0], 1.01 * tail[0]], [*chances, tail[1], 0]
    return Estimate.of_curve(times_s, chances, expected_s=time_s, bound_s=1.2 * time_s)


def running(*jobs):
    """Each as its cores and the time that it has to go."""
    return tuple(RunningJob(cores, NOW - 50, NOW + left_s, NOW + left_s) for cores, left_s in jobs)


def a_drone(state=State.SERVING, site="hpc", shape="node", cores=4, used=0, age_s=60, walltime_s=HOUR, **rest):
    began, used = NOW - age_s, used or sum(job.cores for job in rest.get("jobs", ()))
    facts = {"name": f"lab.{site}.{shape}.{next(_serial):010x}", "price": 0.01, "worked": used > 0}
    if state is not State.PLANNED:
        facts |= {"submitted_at": began, "remote_id": "1"}
    if state in (State.BOOTING, State.SERVING, State.DRAINING):
        facts |= {"started_at": began}
    if state in (State.SERVING, State.DRAINING):
        facts |= {"joined_at": began, "ends_at": began + walltime_s - 30, "kind": "ours"}
    return Drone(
        site=site,
        shape=shape,
        state=state,
        size=Resources(cores, 8192, ANY_DISK_MB),
        held_cores=cores,
        used=Resources(used),
        walltime_s=walltime_s,
        requested_at=began,
        **facts | rest,
    )


def a_snapshot(waiting=(), sites=None, drones=(), policy="overlay", theta=0.5, thrifty=False, **rest):
    sites = tuple(sites or [a_site()])
    keys = tuple(shape.key for site in sites for shape in site.shapes)
    waiting = tuple(job if job.shapes else replace(job, shapes=keys, kinds=job.kinds or ("ours",)) for job in waiting)
    settings = PolicySettings(name=policy, theta=theta, thrifty=thrifty)
    return Snapshot(now=NOW, sites=sites, jobs=waiting, drones=tuple(drones), policy=settings, **rest)


def launched(plan):
    return [f"{launch.site}/{launch.shape}" for launch in plan.launches]


def retired(plan):
    return {step.drone for step in (*plan.cancels, *plan.drains)}
