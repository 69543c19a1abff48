"""Following one schedd's idle and running jobs."""

import math
import time
from collections.abc import Set
from typing import NamedTuple

import htcondor2
from classad2 import ClassAd

from overlay.config.start import DECLARED_RUNTIME
from overlay.model.resources import LEAST_MEMORY_MB, Resources
from overlay.pool import ads

IDLE, RUNNING = 1, 2
# Vanilla, java and vm. The others run on the schedd or elsewhere, or need machines that are dedicated to it.
UNIVERSES = (5, 10, 13)
REQUESTS = ("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs")
MATCHED = (
    *(*REQUESTS, "Requirements", "Owner", "AcctGroup", "AccountingGroup", "MaxRuntime", "AllowedExecuteDuration"),
    *("SuccessCheckpointExitCode", "OverlaySites"),
)
# These differ from job to job without making the jobs unlike, unless a job's Requirements read them.
PERSONAL = (
    *("ClusterId", "ProcId", "JobStatus", "EnteredCurrentStatus", "ServerTime", "RemoteHost", "NumJobStarts"),
    *("LastRemoteWallClockTime", "OverlayRuntime", "OverlayRouteExpires"),
)
# Removed and edited jobs show only in a full scan, which may take this share of the schedd's and our time.
SCAN_SHARE = 0.05


class Profile:
    """What alike jobs have in common."""

    def __init__(self, ad: ClassAd) -> None:
        for name in list(ad):
            ads.balance(ad, name)
        self.ad = ad
        self.digest = ads.digest(ad)
        self.owner = ads.text(ad, "Owner")
        declared_s = ads.as_number(ads.evaluate(DECLARED_RUNTIME, ClassAd(), ad))
        self.declared_s = math.ceil(declared_s) if declared_s else None
        # A job that saves its state gets further with every run, however short. ON_EXIT_OR_EVICT saves nothing at
        # a drone's end, which is a fast shutdown.
        self.resumes = "SuccessCheckpointExitCode" in ad
        read = [ads.references(ad, name) for name in ("Requirements", *REQUESTS)]
        self.personal = [name for name in PERSONAL if any(name.lower() in own for own, _ in read)]
        self.asks_of_slots: set[str] = set().union(*(other for _, other in read))


class Waiting(NamedTuple):
    profile: Profile
    since: float
    ran_s: int
    starts: int
    routed_s: int
    route_expires_at: float | None


class Running(NamedTuple):
    slot: str
    need: Resources


JobId = tuple[int, int]


class Queue:
    def __init__(self, name: str, location: ClassAd) -> None:
        self.name = name
        self.location = location
        self.waiting: dict[JobId, Waiting] = {}
        self.running: dict[JobId, Running] = {}
        self.unreadable: dict[JobId, str] = {}  # idle jobs, with the cause
        self.error: str | None = None
        self.failures = 0  # in a row
        self.answered_at = time.monotonic()
        self._profiles: dict[str, Profile] = {}
        self._projection: list[str] = []
        self._changed_since = 0.0
        self._next_scan_at = self.next_try_at = 0.0

    @property
    def schedd(self) -> htcondor2.Schedd:
        return htcondor2.Schedd(self.location)

    def refresh(self, asked_by_slots: Set[str]) -> None:
        """On failure the last view stays, and `next_try_at` is the later the slower the schedd was to fail."""
        began = time.monotonic()
        projection = sorted({*map(str.lower, (*MATCHED, *PERSONAL)), *asked_by_slots})
        full = began >= self._next_scan_at or not set(projection) <= set(self._projection)
        recent = "true" if full else f"EnteredCurrentStatus >= {self._changed_since:.0f}"
        constraint = f"member(JobUniverse, {{{str(UNIVERSES)[1:-1]}}}) && (JobStatus == 2 || JobStatus >= 6 || "
        constraint += "JobStatus == 1)" if full else f"{recent})"
        try:
            found = self.schedd.query(constraint, projection if full else self._projection)
        except htcondor2.HTCondorException as error:
            self.error, self.failures, self._next_scan_at = str(error), self.failures + 1, 0
            self.next_try_at = time.monotonic() + 5 * min(self.failures, 3) * (time.monotonic() - began)
            return
        self.error, self.failures, self.answered_at, self.running = None, 0, began, {}
        if full:
            self._projection, self._changed_since = projection, 0
            used = {job.profile for job in self.waiting.values()}
            self._profiles = {key: kept for key, kept in self._profiles.items() if kept in used}
            self.waiting, self.unreadable = {}, {}
        if found:
            self._changed_since = (ads.number(found[0], "ServerTime") or 0) - 2
        while found:
            self._add(found.pop())
        if full:
            self._next_scan_at = began + (time.monotonic() - began) / SCAN_SHARE

    def _add(self, ad: ClassAd) -> None:
        job = ad["ClusterId"], ad["ProcId"]
        self.waiting.pop(job, None)
        self.unreadable.pop(job, None)
        if ad["JobStatus"] == IDLE:
            try:
                self.waiting[job] = self._waiting(ad)
            except ads.UNREADABLE as error:  # one such job must not hide the rest
                self.unreadable[job] = str(error)
        elif slot := ads.text(ad, "RemoteHost"):
            self.running[job] = Running(slot, requested(ad, None) or Resources(1))

    def _waiting(self, ad: ClassAd) -> Waiting:
        personal = {name: ads.value(ad, name) for name in PERSONAL if name in ad}
        for name in personal:
            del ad[name]
        key = repr(ad)
        profile = self._profile(key, ad)
        if kept := {name: personal[name] for name in profile.personal if personal.get(name) is not None}:
            own = ClassAd(key)
            own.update(kept)
            profile = self._profile(key + repr(kept), own)
        since, ran_s, starts, routed_s, expires_at = (
            ads.as_number(personal.get(name))
            for name in ("EnteredCurrentStatus", "LastRemoteWallClockTime", "NumJobStarts", *PERSONAL[-2:])
        )
        ran_s = 0 if profile.resumes else ran_s
        return Waiting(profile, since or time.time(), int(ran_s or 0), int(starts or 0), int(routed_s or 0), expires_at)

    def _profile(self, key: str, ad: ClassAd) -> Profile:
        if key not in self._profiles:
            self._profiles[key] = Profile(ad)
        return self._profiles[key]


def requested(job: ClassAd, slot: ClassAd | None) -> Resources | None:
    """What a job asks for, which may depend on the slot. None if a request has no value."""
    amounts = []
    for name in REQUESTS:
        if not ads.source(job, name):
            amount: float | None = 0
        elif slot is None:
            amount = ads.number(job, name)
        else:
            amount = ads.as_number(ads.evaluate(f"MY.{name}", job, slot))
        if amount is None:
            return None
        amounts.append(max(0, math.ceil(amount)))
    cores, memory_mb, disk_kb, gpus = amounts
    return Resources(max(1, cores), max(LEAST_MEMORY_MB, memory_mb), math.ceil(disk_kb / 1024), gpus)
