"""One schedd's parallel jobs. The processes of a cluster start together, so a cluster is one gang."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from classad2 import ClassAd

from overlay.model.gang import Address, Gang, address_in
from overlay.model.job import JobClass
from overlay.model.resources import NOTHING, Resources
from overlay.pool import ads, effort
from overlay.pool.matching import Matcher
from overlay.pool.queue import IDLE, OF_GANGS, Queue, Waiting
from overlay.pool.scan import JobId


class Seen(NamedTuple):
    gang: Gang
    members: dict[JobId, Waiting]  # by process, each of which stands for `machine_count` of them

    def obstacles(self, matcher: Matcher) -> dict[str, tuple[str, ...]]:
        """By shape key: the demands of any member that a new drone would fail."""
        gang = self.gang
        job = JobClass(id="", count=1, need=gang.need, runtime_s=gang.runtime_s, basis=gang.basis, waiting_since=0)
        found = [matcher.obstacles(member, job) for member in self.members.values()]
        return {key: tuple(dict.fromkeys(text for each in found for text in each[key])) for key in found[0]}


class _Reader(Queue):
    """Reads them as it reads other jobs, and keeps them out of the real queue."""

    def member(self, job: JobId, ad: ClassAd) -> Waiting:
        ad = ClassAd(repr(ad))
        for name in OF_GANGS:
            ad.pop(name, None)
        # For WantParallelSchedulingGroups, a schedd narrows the Requirements to the group that it has last tried.
        ad["Matched_PSG"] = True
        member = self._waiting(job, ad)
        return member._replace(starts=member.tries)  # its NumJobStarts lags behind


def gangs_in(queue: Queue, matcher: Matcher) -> Iterator[Seen]:
    """One that cannot be read is noted in the queue."""
    clusters: dict[int, list[ClassAd]] = {}
    for ad in queue.parallel:
        clusters.setdefault(ad["ClusterId"], []).append(ad)
    reader = _Reader(queue.name, queue.location)
    for cluster, found in clusters.items():
        ids = [(cluster, ad["ProcId"]) for ad in found]
        try:
            if not address_in(name := str(Address(queue.name, cluster))):
                raise ValueError("its schedd's name has a character that a drone cannot advertise")
            if cause := next(filter(None, (effort.tame(ClassAd(repr(ad))) for ad in found)), ""):
                raise ValueError(cause)
            members = {job: reader.member(job, ad) for job, ad in zip(ids, found, strict=True)}
        except ads.UNREADABLE as error:
            queue.unreadable |= dict.fromkeys(ids, str(error))
        else:
            yield Seen(_gang(name, found, list(members.values()), matcher, stale=queue.error is not None), members)


def _gang(name: str, found: list[ClassAd], members: list[Waiting], matcher: Matcher, *, stale: bool) -> Gang:
    """Members that differ are all given the room of the largest, so they fit whichever drone takes which."""
    fits = [matcher.fit(member.profile) for member in members]
    needs = [fit.need or NOTHING for fit in fits]
    runtime_s, basis = max(matcher.runtime(member, fit, time.time()) for member, fit in zip(members, fits, strict=True))
    runs_on = None
    if any(ad["JobStatus"] != IDLE for ad in found):
        slots = {slot for ad in found for slot in ads.text(ad, "AllRemoteHosts").split(",")}
        runs_on = tuple(sorted({drone for slot in slots if (drone := ads.drone_in(slot, matcher.interest.instance))}))
    return Gang(
        id=name,
        count=sum(max(1, ads.as_count(ads.value(ad, "MaxHosts"))) for ad in found),
        need=Resources(*(max(getattr(need, amount) for need in needs) for amount in Resources.__struct_fields__)),
        runtime_s=runtime_s,
        basis=basis,
        waiting_since=max(member.since for member in members),
        shapes=tuple(key for key in fits[0].shapes if all(key in fit.shapes for fit in fits)),
        stale=stale,
        runs_on=runs_on,
    )
