"""Parallel jobs as a plan is shown them, and what is said of them in `explain` and in the queue."""

import time
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from overlay.config.design import Design
from overlay.model.drone import Drone
from overlay.model.gang import PREFIX, Gang, address_in
from overlay.model.plan import Plan
from overlay.model.site import Site
from overlay.model.snapshot import PolicySettings, Snapshot
from overlay.policy.gangs.fit import NEVER, misfit
from overlay.pool.messages import FORGET_SCHEDD_S, JobReport, PoolView


class Unheard:
    """Gangs of which only drones or memory tell, because the pool's reader is new and their schedd is away."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}

    def gangs(self, view: PoolView, drones: Iterable[Drone], memory: Iterable[str]) -> tuple[str, ...]:
        names = {*memory, *(drone.job_class for drone in drones)}
        ids = {name.partition(" ")[0] for name in names if name.startswith(PREFIX)} - {gang.id for gang in view.gangs}
        now, listed = time.monotonic(), {}
        for key in sorted(ids):
            if (address := address_in(key)) and address.schedd not in view.schedds:
                listed[key] = address.schedd in view.silent_schedds
        self._since = {key: now if listed[key] else self._since.get(key, now) for key in listed}
        return tuple(key for key, since in self._since.items() if now - since < FORGET_SCHEDD_S)


def on_own_startds(gangs: Iterable[Gang], designs: Mapping[str, Design]) -> tuple[Gang, ...]:
    """With `drone.command` the site starts HTCondor, which then knows of no dedicated scheduler."""
    ours = {key for key, design in designs.items() if not design.command}
    return tuple(replace(gang, shapes=tuple(key for key in gang.shapes if key in ours)) for gang in gangs)


def gang_obstacles(
    report: JobReport, gang: Gang, sites: Iterable[Site], settings: PolicySettings, now: float
) -> dict[str, list[str]]:
    """By shape key: what fails for a member or, if nothing does, for all of them together."""
    return {
        shape.key: list(report.obstacles.get(shape.key) or filter(None, [misfit(gang, site, shape, settings, now)]))
        for site in sites
        for shape in site.shapes
    }


def gang_reasons(snapshot: Snapshot, plan: Plan) -> dict[str, str]:
    """Like those of other jobs, they hold no budget, count or time."""
    sites = {drone.job_class: drone.site for drone in snapshot.drones if not drone.retiring} if snapshot.gangs else {}
    sites |= {launch.job_class: launch.site for launch in plan.launches}

    def reason(gang: Gang) -> str:
        if gang.id in sites:
            return f"its drones are being gathered at {sites[gang.id]}"
        return NEVER if plan.waits.get(gang.id, "").startswith(NEVER) else "no site has room for all of its drones now"

    return {gang.id: reason(gang) for gang in snapshot.gangs if gang.runs_on is None and not gang.stale}
