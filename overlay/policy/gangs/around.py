"""A policy plans without knowing of gangs: it is shown their drones as taken, or as room until a gap ends."""

from collections.abc import Callable

from msgspec.structs import replace

from overlay.model.drone import NOT_STARTED, Drone
from overlay.model.gang import PREFIX
from overlay.model.job import RunningJob
from overlay.model.plan import Plan, Retirement
from overlay.model.site import Site
from overlay.model.snapshot import Snapshot
from overlay.policy.gangs.muster import Muster, shut


def with_gangs(snapshot: Snapshot, policy: Callable[[Snapshot], Plan]) -> Plan:
    """The result still has to pass the guard, which also sorts its retirements into cancels and drains."""
    ours = {key: value for key, value in snapshot.memory.items() if key.startswith(PREFIX)}
    muster = Muster(snapshot)
    room = muster.room
    members = {d.name for d in snapshot.drones if d.job_class.startswith(PREFIX) and not d.retiring}
    members |= {drone.name for drone in room.launched}
    shown = replace(
        snapshot,
        sites=tuple(_kept(site, room.kept[site.name]) if site.name in room.kept else site for site in snapshot.sites),
        drones=tuple(_as_shown(drone, muster, snapshot.now) for drone in (*snapshot.drones, *room.launched)),
        gangs=(),
        unheard_of=(),
        memory={key: value for key, value in snapshot.memory.items() if key not in ours},
    )
    plan = policy(shown)
    if snapshot.stale:
        # Without an order, the drones of a part-built gang would let it in.
        held = {*muster.orders, *room.retirements}
        unready = [d for d in snapshot.drones if d.name in members and d.name in held]
        shut_out = tuple(shut(drone, ours.get(f"{drone.job_class} gap")) for drone in unready)
        return replace(plan, orders=shut_out, memory=plan.memory | ours)
    routed_only = {order.drone for order in plan.orders if order.routed_only}
    orders = {order.drone: order for order in plan.orders if order.drone not in members}
    orders |= {name: replace(order, routed_only=name in routed_only) for name, order in muster.orders.items()}
    # One that starts before its site has cancelled it must not be taken into its gang's next try.
    for drone in snapshot.drones:
        if drone.state in NOT_STARTED and drone.job_class.startswith(PREFIX):
            orders.setdefault(drone.name, shut(drone))
    return replace(
        plan,
        launches=(*room.launches, *(launch for launch in plan.launches if launch.site not in room.kept)),
        cancels=tuple(step for step in plan.cancels if step.drone not in members),
        drains=(
            *(step for step in plan.drains if step.drone not in members),
            *(Retirement(drone=name, reason=reason) for name, reason in room.retirements.items()),
        ),
        orders=tuple(orders.values()),
        waits=plan.waits | muster.waits,
        memory=plan.memory | muster.memory,
    )


def _kept(site: Site, reason: str) -> Site:
    return replace(site, shapes=tuple(replace(shape, paused=shape.paused or reason) for shape in site.shapes))


def _as_shown(drone: Drone, muster: Muster, now: float) -> Drone:
    if reason := muster.room.retirements.get(drone.name):
        return replace(drone, retiring=reason)
    if drone.retiring or not drone.job_class.startswith(PREFIX):
        return drone
    if (order := muster.orders.get(drone.name)) and order.gap and not order.gap.for_cores:
        return replace(drone, ends_at=min(order.gap.ends_at, drone.ends_at or order.gap.ends_at))
    ends_at = drone.ends_at or now + drone.walltime_s
    return replace(
        drone,
        retiring="it belongs to a parallel job",
        kind=None,
        used=drone.size,
        jobs=(RunningJob(drone.size.cores, now, ends_at, ends_at),),
    )
