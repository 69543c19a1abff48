"""HTCondor's negotiator as a default pool runs it, under the START expression that real drones carry."""

import math
from bisect import insort
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush

from overlay.model.plan import Gap
from overlay.model.resources import Resources
from overlay.twin.pilot import Claim, Pilot
from overlay.twin.queue import Line

CLAIM_WORKLIFE_S = 1200  # HTCondor's default


def admits(pilot: Pilot, line: Line, now: float, epoch: float) -> bool:
    """The drone's START."""
    if pilot.key not in line.shapes:
        return False
    if (route := line.route) is None:
        return not pilot.routed_only and now + line.asks_s <= pilot.ends_s and not filled_gap(pilot, line)
    if route.not_before is not None and epoch + now < route.not_before:
        return False
    if (route.drones and pilot.record.name not in route.drones) or (
        route.sites and pilot.record.site not in route.sites
    ):
        return False
    left_s = pilot.ends_s - now
    if route.guess_within_s.get(pilot.key, math.inf) < left_s < route.safe_s.get(pilot.key, line.view.runtime_s):
        return False
    ends_s = now + route.runtime_on(pilot.key)
    if gap := filled_gap(pilot, line):
        return pilot.key in route.fills and ends_s <= min(pilot.ends_s, gap.ends_at - epoch)
    return ends_s <= pilot.ends_s


def filled_gap(pilot: Pilot, line: Line) -> Gap | None:
    """The gap, if any, in which these jobs would be fillers."""
    return gap if (gap := pilot.gap) and not gap.is_for(line.view.need.cores) else None


def reuse_claims(
    lines: Iterable[Line], claims: Sequence[Claim], now: float, epoch: float
) -> Iterator[tuple[Line, Claim]]:
    """Before the negotiator sees a slot again, its schedd puts the owner's next job of that size into it."""
    alike: dict[tuple[str, Resources], list[Line]] = {(claim.owner, claim.need): [] for claim in claims}
    for line in lines if claims else ():
        if (own := alike.get((line.view.owner, line.view.need))) is not None:
            own.append(line)
    for claim in claims:
        pilot = claim.pilot
        if pilot.accepting and now - claim.since < CLAIM_WORKLIFE_S:
            own = alike[claim.owner, claim.need]
            if able := [line for line in own if line.jobs and admits(pilot, line, now, epoch)]:
                yield min(able, key=lambda line: line.jobs[0][0]), claim


def negotiate(
    lines: Iterable[Line], pilots: Iterable[Pilot], running_cores: Mapping[str, int], now: float, epoch: float
) -> Iterator[tuple[Line, Pilot]]:
    """Yields matches. The caller starts the line's first job on the pilot before asking for the next.

    The owner who holds the fewest cores goes next, with their earliest job that matches anything, and gets the drone
    with the fewest free cores.
    """
    if not (hosts := sorted((pilot for pilot in pilots if pilot.accepting and pilot.free.cores), key=_fullness)):
        return
    widest = hosts[-1].free.cores
    unrouted_s = max((pilot.ends_s for pilot in hosts if not pilot.routed_only), default=now) - now
    by_owner: dict[str, list[tuple[int, Line]]] = {}
    for line in lines:
        free = (line.route.not_before or 0) <= epoch + now if line.route else line.asks_s <= unrouted_s
        if free and line.view.need.cores <= widest:
            heappush(by_owner.setdefault(line.view.owner, []), (line.jobs[0][0], line))
    turns = [(running_cores.get(owner, 0), own[0][0], owner) for owner, own in by_owner.items()]
    heapify(turns)
    while turns and hosts:
        own = by_owner[owner := heappop(turns)[2]]
        line = heappop(own)[1]
        need, only = line.view.need, line.route.drones if line.route else ()
        for place, pilot in enumerate(hosts):
            if pilot.free.cores < need.cores or (only and pilot.record.name not in only):
                continue
            if admits(pilot, line, now, epoch) and pilot.node_for(need) is not None:
                yield line, hosts.pop(place)
                if pilot.free.cores:
                    insort(hosts, pilot, key=_fullness)
                if line.jobs:
                    heappush(own, (line.jobs[0][0], line))
                break
        if own:
            heappush(turns, (running_cores.get(owner, 0), own[0][0], owner))


def _fullness(pilot: Pilot) -> tuple[int, int, int]:
    return pilot.free.cores, pilot.free.memory_mb, pilot.serial
