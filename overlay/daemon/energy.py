"""The energy of a job's run: its share of what its drone was measured to draw, or else what the shape's watts give."""

from collections.abc import Sequence

from msgspec.structs import replace

from overlay.model.drone import Drone
from overlay.model.history import JobRun
from overlay.model.site import Shape

# Of an idle and a busy core, for sharing a measurement in a shape that has no watts. Only their ratio matters.
ASSUMED_WATTS = 1.0, 3.0


def modelled(run: JobRun, shape: Shape | None) -> JobRun:
    if shape is None or not shape.busy_watts:
        return run
    core_s, busy_s = _use(run)
    joules = shape.idle_watts * core_s + (shape.busy_watts - shape.idle_watts) * busy_s
    return replace(run, joules=joules, energy_source="modelled")


def shared(drone: Drone, runs: Sequence[JobRun], shape: Shape | None) -> list[JobRun]:
    """All of a measured drone's runs. The share of the cores that ran nothing goes to none of them."""
    idle, busy = (shape.idle_watts, shape.busy_watts) if shape and shape.idle_watts else ASSUMED_WATTS
    uses = [_use(run) for run in runs]
    weights = [idle * core_s + (busy - idle) * busy_s for core_s, busy_s in uses]
    unused_s = drone.held_cores * drone.held_s(0, drone.ended_at or 0) - sum(core_s for core_s, _ in uses)
    total = sum(weights) + idle * max(0.0, unused_s) or 1
    return [
        replace(run, joules=(drone.joules or 0) * weight / total, energy_source=drone.energy_source)
        for run, weight in zip(runs, weights, strict=True)
    ]


def _use(run: JobRun) -> tuple[float, float]:
    """The core-seconds that it held, and those in which it computed."""
    core_s = run.submission.cores * ((run.ended_at or run.started_at) - run.started_at)
    return core_s, core_s if run.cpu_s is None else min(run.cpu_s, core_s)
