"""The energy of a job's run: its share of what its drone was measured to draw, or else what the shape's watts give."""

from collections.abc import Sequence

from msgspec.structs import replace

from overlay.model.drone import Drone
from overlay.model.footprint import ASSUMED_WATTS, use_of
from overlay.model.history import JobRun
from overlay.model.site import Shape


def modelled(run: JobRun, shape: Shape | None) -> JobRun:
    if shape is None or not shape.busy_watts:
        return run
    core_s, busy_s = use_of(run, run.started_at)
    joules = shape.idle_watts * core_s + (shape.busy_watts - shape.idle_watts) * busy_s
    return replace(run, joules=joules, energy_source="modelled")


def shared(drone: Drone, runs: Sequence[JobRun], shape: Shape | None) -> list[JobRun]:
    """All of a measured drone's runs. The share of the cores that ran nothing goes to none of them."""
    idle, busy = (shape.idle_watts, shape.busy_watts) if shape and shape.idle_watts else ASSUMED_WATTS
    uses = [use_of(run, run.started_at) for run in runs]
    weights = [idle * core_s + (busy - idle) * busy_s for core_s, busy_s in uses]
    unused_s = drone.held_cores * drone.held_s(0, drone.ended_at or 0) - sum(core_s for core_s, _ in uses)
    total = sum(weights) + idle * max(0.0, unused_s) or 1
    return [
        replace(run, joules=(drone.joules or 0) * weight / total, energy_source=drone.energy_source)
        for run, weight in zip(runs, weights, strict=True)
    ]
