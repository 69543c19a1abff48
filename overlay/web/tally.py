"""A cycle in a few numbers, which the dashboard, its history and the metrics share."""

from collections import defaultdict
from functools import lru_cache
from typing import Literal

from msgspec import Struct, field

from overlay.daemon.live import Cycle
from overlay.model.drone import NOT_STARTED, State
from overlay.model.history import JobRun
from overlay.model.job import JobClass

Standing = Literal["waiting", "deferred", "unfit"]
Result = Literal["running", "succeeded", "failed", "interrupted"]


class Demand(Struct):
    jobs: int = 0
    cores: int = 0


class Queue(Struct):
    waiting: Demand = field(default_factory=Demand)
    deferred: Demand = field(default_factory=Demand)  # put off on purpose
    unfit: Demand = field(default_factory=Demand)  # no shape takes them now
    running: Demand = field(default_factory=Demand)  # on drones
    longest_wait_s: float = 0.0  # among the waiting, without the delay that they allow


class Supply(Struct):
    """In cores. Those of a drone that boots are idle, as they are paid for."""

    busy: int = 0
    idle: int = 0
    pending: int = 0
    price_per_hour: float = 0.0
    drones: dict[str, int] = field(default_factory=lambda: {s.value: 0 for s in State if s is not State.ENDED})


class Tally(Struct, frozen=True):
    queue: Queue
    classes: list[tuple[JobClass, Standing]]
    sites: dict[str, Supply]


@lru_cache(1)
def tally(cycle: Cycle) -> Tally:
    snapshot, queue = cycle.snapshot, Queue()
    put_off = {route.job_class for route in cycle.plan.routes if (route.not_before or 0) > snapshot.now}
    classes: list[tuple[JobClass, Standing]] = []
    for job in snapshot.jobs:
        standing: Standing = "deferred" if job.id in put_off else "waiting" if job.shapes else "unfit"
        classes.append((job, standing))
        demand = getattr(queue, standing)
        demand.jobs += job.count
        demand.cores += job.count * job.need.cores
        if standing == "waiting":
            due_at = max(job.waiting_since, job.start_by or job.deadline or 0)
            queue.longest_wait_s = max(queue.longest_wait_s, snapshot.now - due_at)
    ours = [run.submission.cores for run in cycle.view.running if run.drone]
    queue.running = Demand(len(ours), sum(ours))
    sites = defaultdict(Supply, {site.name: Supply() for site in snapshot.sites})
    for drone in snapshot.drones:
        supply = sites[drone.site]
        supply.drones[drone.state] += 1
        if drone.state in NOT_STARTED:
            supply.pending += drone.held_cores
        else:
            supply.busy += (busy := min(drone.used.cores, drone.held_cores))
            supply.idle += drone.held_cores - busy
            supply.price_per_hour += drone.held_cores * drone.price
    return Tally(queue, classes, dict(sites))


def result_of(run: JobRun) -> Result:
    if run.ended_at is None:
        return "running"
    if run.exit_code or run.exit_signal is not None:
        return "failed"
    return "succeeded" if run.exit_code == 0 or run.finished else "interrupted"
