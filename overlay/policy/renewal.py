"""Emptying old drones at a full, cheap site, for a wide job that only a new one there could take."""

from overlay.model.job import JobClass
from overlay.model.wording import span
from overlay.policy.bill import Quote
from overlay.policy.placement import Placement

WORTH_RATIO = 1.5  # of what the job would cost elsewhere


def renew_for(placement: Placement, job: JobClass, quote: Quote, elsewhere: Quote) -> None:
    """Drain the drones that will be empty soonest, if their idle cores cost less than going `elsewhere` would."""
    shape, site, waited_s = quote.shape, quote.tariff.site, placement.now - job.waiting_since
    here = quote.own + quote.stake
    if job.need.cores < 2 or waited_s < 3 * placement.settings.patience_s or elsewhere.own < WORTH_RATIO * here:
        return
    if site.limits.cores is None or site.name in placement.held:
        return
    drones = placement.outlook.drones_at[site.name]
    needs_s = placement.left_wanted_s(job, quote)
    for drone in drones:
        cores = drone.sure_to_hold(job.need.cores)
        gathered = None if drone.retiring or not drone.ends_at else placement.outlook.gathered_at(drone, cores)
        if gathered and drone.ends_at and drone.ends_at - gathered[0] >= needs_s:
            return  # one that is there will do
    staying = [drone for drone in drones if not drone.retiring and drone.name not in placement.retirements]
    lacking = sum(drone.held_cores for drone in staying) + shape.held_cores - site.limits.cores
    wanted = {room.drone.name for room in placement.serving if room.laid and room.drone} | placement.gaps.keys()
    going, idle_s = [], 0.0
    for drone in sorted(staying, key=placement.outlook.horizon_s):
        if lacking > 0 and drone.jobs and not drone.standing and drone.name not in wanted:
            gathered = placement.outlook.gathered_at(drone, drone.size.cores)
            lacking, idle_s = lacking - drone.held_cores, idle_s + (gathered[1] if gathered else 0)
            going.append(drone.name)
    jobs = min(placement.waiting[job.id], shape.size.holds(job.need) * shape.nodes)
    if lacking <= 0 and (elsewhere.own - here) * job.need.cores * jobs > idle_s * quote.tariff.held:
        reason = f"making way for a new drone, for a {job.need.cores}-core job that has waited {span(waited_s)}"
        placement.held[site.name] = reason
        placement.retirements |= dict.fromkeys(going, reason)
