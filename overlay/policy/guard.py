"""The rules that hold whatever the policy."""

from collections.abc import Iterator

from msgspec.structs import replace

from overlay.model.drone import NOT_STARTED, Drone
from overlay.model.gang import PREFIX
from overlay.model.plan import Gap, Launch, Order, Plan, Retirement
from overlay.model.site import shape_key
from overlay.model.snapshot import Snapshot
from overlay.policy.allowance import Allowance, allowances, drones_by_site
from overlay.policy.downtimes import in_the_way
from overlay.policy.power import kept_from_jobs

# By this width, drones/orders.sh knows a gap that it must keep when the daemon is away.
PAUSED_CORES = 999_999


def enforce(snapshot: Snapshot, plan: Plan) -> Plan:
    """Drop the launches that pass a limit or budget, and retire what a lowered or removed one no longer covers."""
    if snapshot.stale:
        waits = {
            job.id: f"nothing is launched while the pool cannot be seen: {snapshot.stale}" for job in snapshot.jobs
        }
        of_gangs = {drone.name for drone in snapshot.drones if drone.job_class.startswith(PREFIX)}
        kept = tuple(order for order in plan.orders if order.drone in of_gangs)
        plan = Plan(orders=kept, waits=waits, memory=plan.memory, timetable=plan.timetable, failure=plan.failure)
    reasons = {step.drone: step.reason for step in (*plan.cancels, *plan.drains)}
    reasons |= in_the_way(snapshot)
    reasons |= _surplus(snapshot, set(reasons))
    cancels: list[Retirement] = []
    drains: list[Retirement] = []
    for drone in snapshot.drones if reasons else ():
        if drone.name in reasons and not drone.retiring:
            steps = cancels if drone.state in NOT_STARTED else drains
            steps.append(Retirement(drone=drone.name, reason=reasons[drone.name]))
    launches = tuple(_allowed(snapshot, plan.launches)) if plan.launches else ()
    orders = _with_drones_closed(snapshot, plan.orders)
    return replace(plan, launches=launches, cancels=tuple(cancels), drains=tuple(drains), orders=orders)


def _with_drones_closed(snapshot: Snapshot, orders: tuple[Order, ...]) -> tuple[Order, ...]:
    """A gap that has ended, and is kept for more cores than the drone has, admits no job and evicts none."""
    if not (kept := kept_from_jobs(snapshot)):
        return orders
    closed = [
        Order(
            drone=drone.name,
            reason="an admin keeps it from new jobs" if drone.paused else "another job could pass the site's power cap",
            gap=Gap(
                began_at=int(drone.requested_at),
                ends_at=int(drone.requested_at),
                for_cores=PAUSED_CORES if drone.paused else drone.size.cores + 1,
            ),
        )
        for drone in snapshot.drones
        if drone.name in kept and (drone.paused or drone.started_at is not None)
    ]
    return (*(order for order in orders if order.drone not in kept), *closed)


def _allowed(snapshot: Snapshot, launches: tuple[Launch, ...]) -> Iterator[Launch]:
    sites = allowances(snapshot)
    shapes = {shape.key: shape for site in snapshot.sites for shape in site.shapes}
    for launch in launches:
        shape = shapes.get(shape_key(launch.site, launch.shape))
        if shape and launch.walltime_s:
            shape = replace(shape, walltime_s=launch.walltime_s) if 0 < launch.walltime_s <= shape.walltime_s else None
        if shape and not sites[shape.site].refusal(shape):
            sites[shape.site].take(shape)
            yield replace(launch, walltime_s=shape.walltime_s) if shape.cut_s else launch


def _surplus(snapshot: Snapshot, going: set[str]) -> dict[str, str]:
    sites = {site.name: site for site in snapshot.sites}
    reasons = {}
    for name, drones in drones_by_site(snapshot).items():
        site = sites.get(name)
        shapes = {shape.name for shape in site.shapes} if site else set()
        staying = []
        for drone in drones:
            if drone.shape not in shapes:
                reasons[drone.name] = f"its {'shape' if shapes else 'site'} is no longer configured"
            elif not drone.retiring and drone.name not in going:
                staying.append(drone)
        if site is None or not staying:
            continue
        allowance = Allowance(site, staying, snapshot.now)
        if not (site.budget or allowance.is_over_a_limit()):
            continue
        for drone in sorted(staying, key=cheapest_to_lose):
            if reason := allowance.excess(drone):
                reasons[drone.name] = reason
                allowance.release(drone)
    return reasons


def cheapest_to_lose(drone: Drone) -> tuple[bool, int, float]:
    """Sorts the drones that have not started first, then the emptiest, then the newest."""
    return drone.state not in NOT_STARTED, drone.used.cores, -drone.requested_at
