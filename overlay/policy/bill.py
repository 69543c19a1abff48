"""The default policy's prices, all in the currency of a shape's `price`."""

from overlay.model.site import Shape
from overlay.policy.packing import Load, Packing

# What a free core-hour is taken to cost, so that among free shapes the one that is filled best still wins.
LEAST_PRICE = 1e-9


def work_s(load: Load) -> float:
    """In core-seconds."""
    return sum(job.need.cores * count * job.runtime_s for job, count in load)


def drone_cost(shape: Shape, load: Load) -> float:
    """Of a new drone, from its boot through its longest job to its idle exit."""
    held_s = max(job.runtime_s for job, _ in load) + shape.walltime_s - shape.usable_s + shape.idle_exit_s
    return shape.size.cores * max(shape.price, LEAST_PRICE) * min(held_s, shape.walltime_s) / 3600


def waiting_cost(packing: Packing, load: Load, wait_s: float) -> float:
    if not wait_s:
        return 0.0
    cores = sum(job.need.cores * count * packing.urgency(job) for job, count in load)
    return packing.snapshot.policy.wait_price * cores * wait_s / 3600
