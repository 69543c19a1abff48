"""What a gang would take of a site, and whether it ever could."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from overlay.model.drone import Drone
from overlay.model.gang import Gang
from overlay.model.site import Shape, Site
from overlay.model.snapshot import PolicySettings
from overlay.model.wording import counted, span
from overlay.policy.allowance import Allowance

# From its last drone's joining to its start: one to see that, and one for the order to reach the drones.
STARTING_CYCLES = 2
MOST_DRONES = 2000
NEVER = "it can never get all its drones at one site"


class Bid(NamedTuple):
    site: Site
    shape: Shape  # with the walltime to ask for
    drones: int

    def __str__(self) -> str:
        return f"{counted(self.drones, 'drone')} of {self.shape.key}"


def bid_for(gang: Gang, site: Site, shape: Shape, members: int, settings: PolicySettings) -> Bid:
    """For so many of its members. The shape holds at least one."""
    if shape.least_walltime_s and gang.basis == "declared":
        wanted_s = math.ceil(2 * gang.runtime_s) + settings.gangs.deadline_s + shape.walltime_s - shape.usable_s
        walltime_s = min(shape.walltime_s, max(shape.least_walltime_s, wanted_s))
        shape = replace(shape, walltime_s=walltime_s, usable_s=shape.usable_s - shape.walltime_s + walltime_s)
    return Bid(site, shape, math.ceil(members / (shape.size.holds(gang.need) * shape.nodes)))


def room_in(drone: Drone, gang: Gang) -> int:
    """For how many members, once it is empty."""
    nodes = len(drone.free_by_node) or 1
    return nodes * drone.size.share(nodes).holds(gang.need)


def time_needed_s(gang: Gang, settings: PolicySettings) -> float:
    return gang.runtime_s + STARTING_CYCLES * settings.cycle_s


def misfit(gang: Gang, site: Site, shape: Shape, settings: PolicySettings, now: float) -> str | None:
    """Why it could not run there even if it had the site to itself, if so."""
    if shape.key not in gang.shapes or not shape.size.holds(gang.need):
        return "it does not match the job"
    if (needs_s := time_needed_s(gang, settings)) > (usable_s := shape.usable_s + shape.cut_s):
        return f"it needs {span(needs_s)} to start and run, and a drone has {span(usable_s)} for jobs"
    _, shape, drones = bid_for(gang, site, shape, gang.count, settings)
    limits, budget, cores = site.limits, site.budget, drones * shape.held_cores
    if limits.cores is not None and cores > limits.cores:
        return f"it needs {counted(cores, 'core')} at once, and the site's limit is {limits.cores}"
    if (most := 0 if limits.pending == 0 else limits.drones) is not None and drones > most:
        return f"it needs {counted(drones, 'drone')} at once, and the site's limit is {most}"
    if drones > MOST_DRONES:
        return f"it needs {drones:,} drones at once, and a job gets at most {MOST_DRONES:,}"
    watts = site.pue * cores * shape.busy_watts
    if site.power_w and watts > (cap_w := max(site.power_w.between(now, math.inf))):
        return f"its drones can draw {watts:.0f} W, and the site's cap is at most {cap_w:.0f} W"
    if budget and (cost := budget.cost(cores, shape.price, shape.walltime_s)) > budget.amount * (1 + 1e-9):
        return f"its drones can cost {cost:.6g}, and the site's whole budget is {budget.amount:.6g}"
    return None


def shortfall(held: Allowance, bid: Bid) -> str | None:
    """Why not all of these drones fit beside those. The limit on pending drones only makes them come in waves."""
    if (most := bid.site.limits.drones) is not None and held.drones + bid.drones > most:
        return f"{held.drones} of its limit of {counted(most, 'drone')} are taken"
    as_one = replace(bid.shape, nodes=bid.shape.nodes * bid.drones)
    return held.lack_of_room(as_one) or held.lack_of_budget(as_one)


def bill(gang: Gang, bid: Bid, settings: PolicySettings) -> float:
    """For all the cores that it holds, and for its wait."""
    site, shape, drones = bid
    per_kwh = settings.energy_price + site.electricity + settings.carbon_price * site.carbon / 1000
    rate = max(0.0, shape.price + site.pue * shape.busy_watts / 1000 * per_kwh)
    held = drones * shape.held_cores * (gang.runtime_s / shape.speed + shape.boot_s)
    return (rate * held + settings.wait_price * gang.count * gang.need.cores * shape.start_s) / 3600
