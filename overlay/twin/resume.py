"""A live snapshot as the start of a simulation. It holds no true run times, so each job gets what it is allowed."""

from msgspec import Struct, field
from msgspec.structs import replace

from overlay.model.drone import Drone
from overlay.model.errors import BadInput
from overlay.model.resources import NOTHING
from overlay.model.site import Budget
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted, one_line, span
from overlay.twin.traces.trace import Trace, TraceJob
from overlay.twin.world import World

MOST_JOBS = 5_000_000


class Start(Struct, frozen=True):
    """What is there at time 0 beside the trace's jobs."""

    drones: list[Drone] = field(default_factory=list)
    running: dict[int, Drone] = field(default_factory=dict)  # by the index of the one job that stands for its load
    only_shapes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by job id
    budgets: dict[str, Budget] = field(default_factory=dict)  # by site
    waited_s: dict[str, float] = field(default_factory=dict)  # by job id: the age that a policy sees at time 0
    memory: dict[str, float] = field(default_factory=dict)


def resume(snapshot: Snapshot, world: World) -> tuple[Trace, Start]:
    if sum(job.count for job in snapshot.jobs) > MOST_JOBS:
        raise BadInput(f"The snapshot holds more than {MOST_JOBS} jobs, which is too many to simulate.")
    if snapshot.stale:
        raise BadInput(f"The snapshot's view of the pool is stale ({one_line(snapshot.stale)}). Take another.")
    designs, default_s = world.setup.designs, world.setup.default_runtime_s
    trace = Trace(snapshot.now, [], format="snapshot")
    budgets = {site.name: site.budget for site in snapshot.sites if site.budget}
    start = Start(budgets=budgets, memory=snapshot.memory)
    for drone in snapshot.drones:
        if drone.shape_key not in designs:
            continue
        idle_exit_s = drone.idle_exit_s or designs[drone.shape_key].shape.idle_exit_s
        start.drones.append(replace(drone, used=NOTHING, jobs=(), kind=None, idle_exit_s=idle_exit_s))
        loads = [drone.size.share(len(drone.free_by_node)).plus(free, -1) for free in drone.free_by_node]
        for node, used in enumerate(loads or [drone.used]):
            if not used.cores or drone.started_at is None:
                continue
            left_s = max(0.0, min(default_s, (drone.ends_at or float("inf")) - snapshot.now))
            start.running[len(trace.jobs)] = replace(drone, used=used)
            name = f"running-on-{drone.name}" + (f"-{node}" if loads else "")
            trace.jobs.append(TraceJob(id=name, submit_s=0, runtime_s=left_s, cores=used.cores))
    if unknown := len(snapshot.drones) - len(start.drones):
        trace.left_out["a drone of a shape that is not configured"] = unknown
    known = {shape.key for site in snapshot.sites for shape in site.shapes}
    for job in sorted(snapshot.jobs, key=lambda job: job.waiting_since):
        # The jobs' Requirements are not in a snapshot, so a shape that is new since then is taken to match.
        shapes = (*job.shapes, *(key for key in designs if key not in known))
        for number in range(job.count):
            start.only_shapes[name := f"{job.id}.{number}"] = shapes
            start.waited_s[name] = max(0.0, snapshot.now - job.waiting_since)
            trace.jobs.append(
                TraceJob(
                    id=name,
                    submit_s=0,
                    runtime_s=job.runtime_s,
                    cores=job.need.cores or 1,
                    memory_mb=job.need.memory_mb,
                    gpus=job.need.gpus,
                    declared_s=round(job.runtime_s),
                    owner=job.owner,
                    inputs=job.inputs,
                )
            )
    trace.notes.append("Waiting jobs run for their declared or assumed time, and no further job arrives.")
    if start.running:
        busy = counted(len({drone.name for drone in start.running.values()}), "busy drone")
        trace.notes.append(f"The work on each of {busy} counts as one job, which needs up to {span(default_s)} more.")
    if snapshot.gangs:
        trace.left_out["a parallel job"] = len(snapshot.gangs)
    if snapshot.foreign:
        trace.notes.append("Machines that are not drones are left out.")
    return trace, start
