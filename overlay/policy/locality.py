"""Which room is meant for the jobs whose inputs lie beside it.

The bill alone would not keep them apart: whichever class came first would take the room at every site, and the jobs
of each site's data would then run at the other.
"""

from collections.abc import Iterable, Iterator

from overlay.model.job import JobClass
from overlay.policy.market import Market
from overlay.policy.packing import Room

# A site that holds a job's inputs is not its home if the job costs more than this many times its lowest price there.
HOME_RATIO = 1.1


class Locality:
    def __init__(self, market: Market) -> None:
        self._market = market
        self._homes = {job.id: homes for job in market.jobs if job.inputs and (homes := _homes(market, job))}
        self._owners: dict[str, set[str]] = {}  # by site: whose jobs wait for it as their home
        self._meant: set[Room] = set()
        locals_of: dict[str, list[JobClass]] = {}
        for job in market.jobs if self._homes else ():
            for site in self._homes.get(job.id, ()) if not job.stale and job.id not in market.patient else ():
                locals_of.setdefault(site, []).append(job)
        for site, jobs in locals_of.items():
            self._owners[site] = {job.owner for job in jobs}
            cores = sum(job.count * job.need.cores / len(self._homes[job.id]) for job in jobs)
            for room in (room for room in (*market.serving, *market.coming) if room.drone and room.drone.site == site):
                if cores <= 0:
                    break
                if 2 * cores >= room.free.cores and any(self._fits(job, room) for job in jobs):
                    self._meant.add(room)
                    cores -= room.free.cores

    def at_home(self, job: JobClass, rooms: Iterable[Room]) -> Iterator[Room] | None:
        """Those that are there already, which it tries before any other."""
        if not (homes := self._homes.get(job.id)):
            return None
        return (room for room in rooms if room.drone and room.drone.kind and room.drone.site in homes)

    def is_open(self, job: JobClass, room: Room) -> bool:
        return not (room in self._meant and room.drone and self._yields(job, room.drone.site))

    def sites(self, job: JobClass, worth: set[str]) -> set[str]:
        """Of the sites that are worth their price, those for its route. The negotiator would use them all alike."""
        if not (homes := self._homes.get(job.id)):
            return worth
        market = self._market
        launched = {market.shapes[key].site for key in market.launched_for.get(job.id, ())}
        # An idle slot elsewhere is worth taking only for jobs that would else be left waiting.
        away = worth if market.waiting[job.id] else launched
        return (worth & homes) | {site for site in away if not self._yields(job, site)}

    def _yields(self, job: JobClass, site: str) -> bool:
        """To its owner's own jobs always, which costs that owner nothing, and to others' only for a while."""
        if not (homes := self._homes.get(job.id)) or site in homes or not (owners := self._owners.get(site)):
            return False
        return job.owner in owners or self._market.now - job.waiting_since < self._market.settings.ageing_s

    def _fits(self, job: JobClass, room: Room) -> bool:
        kind = room.drone and room.drone.kind
        matches = kind in job.kinds if kind else room.key in job.shapes
        return matches and room.holds(job.need) > 0 and self._market.needs_s(job, room.key) <= room.left_s


def _homes(market: Market, job: JobClass) -> set[str]:
    """Of the sites that could run it, those that hold the most of its inputs."""
    if not (job.inputs and job.inputs.held and job.routable) or job.id in market.patient:
        return set()
    prices: dict[str, float] = {}
    for shape in market.shapes_for(job):
        if (quote := market.quotes_for(job)[shape.key]).fresh_s and market.is_in_service(shape):
            prices[shape.site] = min(quote.own + quote.stake, prices.get(shape.site, float("inf")))
    most_price = HOME_RATIO * min(prices.values(), default=0)
    shares = {site: round(4 * job.inputs.share_at(site)) for site, price in prices.items() if price <= most_price}
    most = max([1, *shares.values()])
    return {site for site, share in shares.items() if share == most}
