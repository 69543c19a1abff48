"""Pause, resume and drain. Each changes the fleet in memory, and returns whether there was anything to change."""

from overlay.daemon.fleet import Fleet
from overlay.daemon.holds import Hold
from overlay.model.drone import State
from overlay.model.lifecycle import Retire


def hold_site(fleet: Fleet, name: str, hold: Hold) -> bool:
    if _repeats(hold, fleet.notes.holds.sites.get(name)):
        return False
    fleet.notes.holds.sites[name] = hold
    keep_holds(fleet, hold.at)
    return True


def resume_site(fleet: Fleet, name: str) -> bool:
    return fleet.notes.holds.sites.pop(name, None) is not None


def hold_drone(fleet: Fleet, name: str, hold: Hold) -> bool:
    if _repeats(hold, fleet.notes.holds.drones.get(name)):
        return False
    fleet.notes.holds.drones[name] = hold
    why = f": {hold.reason}" if hold.reason else ""
    fleet.tell(name, f"{'drained' if hold.drain else 'paused'} by {hold.by}{why}", hold.at)
    if hold.drain:
        fleet.report(name, Retire("an admin drained it"), hold.at)
    return True


def resume_drone(fleet: Fleet, name: str, by: str, now: float) -> bool:
    if was_held := fleet.notes.holds.drones.pop(name, None) is not None:
        fleet.tell(name, f"resumed by {by}", now)
    return was_held


def keep_holds(fleet: Fleet, now: float) -> None:
    """Also in every cycle: a site may turn out to have drones that we did not know of."""
    holds = fleet.notes.holds
    for drone in fleet.live() if holds.sites else ():
        if (hold := holds.sites.get(drone.site)) and hold.drain:
            if not (own := holds.drones.get(drone.name)) or not own.drain:
                hold_drone(fleet, drone.name, Hold(by=hold.by, at=now, reason="with its site", drain=True))
        elif hold and drone.state is State.PLANNED:
            fleet.report(drone.name, Retire("an admin paused its site"), now)
    for name in [name for name in holds.drones if name not in fleet.drones or fleet.drones[name].state is State.ENDED]:
        del holds.drones[name]


def _repeats(hold: Hold, before: Hold | None) -> bool:
    return before is not None and before.drain == hold.drain and hold.reason in ("", before.reason)
