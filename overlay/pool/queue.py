"""Following one schedd's idle and running jobs."""

import math
import time
from collections.abc import Set
from typing import NamedTuple

import htcondor2
from classad2 import ClassAd
from msgspec.structs import replace

from overlay.config.start import DECLARED_RUNTIME
from overlay.model.gang import PARALLEL
from overlay.model.history import JobRun, Submission
from overlay.model.mode import Mode
from overlay.model.resources import LEAST_MEMORY_MB, Resources
from overlay.pool import ads, leeway, marks, modes
from overlay.pool.dagmen import DagMen, Link, link_of
from overlay.pool.marks import Marks
from overlay.pool.messages import Leeway
from overlay.pool.submissions import as_run_by, requests_of, shape_of, submission_of
from overlay.storage.urls import files_in

IDLE, RUNNING = 1, 2
# Vanilla, java and vm. Parallel jobs are read apart, and the others run on the schedd or elsewhere.
UNIVERSES = (5, 10, 13)
LIVE_GANGS = f"JobUniverse == {PARALLEL} && (JobStatus <= 2 || JobStatus >= 6)"
OF_GANGS = ("MaxHosts", "AllRemoteHosts")
REQUESTS = ("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs")
MATCHED = (
    *(*REQUESTS, "Requirements", "Owner", "AcctGroup", "AccountingGroup", "MaxRuntime", "AllowedExecuteDuration"),
    *("SuccessCheckpointExitCode", "ContainerImage", "SingularityImage"),
)
# These differ from job to job without making the jobs unlike, unless a job's Requirements read them.
PERSONAL = (
    *("ClusterId", "ProcId", "JobStatus", "EnteredCurrentStatus", "ServerTime", "RemoteHost", "NumJobStarts"),
    *("LastRemoteWallClockTime", "OverlayGuess", *marks.ATTRIBUTES, *leeway.ATTRIBUTES, "DAGManJobId"),
    *modes.ATTRIBUTES,
)
# Likewise, unless a slot's START reads them.
COMMAND = ("AcctGroupUser", "Cmd", "Arguments", "Args")
DESCRIPTIVE = (
    *(*COMMAND, "GlobalJobId", "NumShadowStarts", "LastRemoteHost", "JobCurrentStartDate", "JobLastStartDate"),
    *("QDate", "DAGNodeName", "DAGParentNodeNames", "TransferInput"),
)
_APART = {name.lower(): name for name in (*PERSONAL, *DESCRIPTIVE)}
_COUNTS = ("EnteredCurrentStatus", "LastRemoteWallClockTime", "NumJobStarts", "NumShadowStarts", "JobCurrentStartDate")
_MARKS, UNMARKED = frozenset(marks.ATTRIBUTES), Marks()
_LEEWAY, _MODES = frozenset(leeway.ATTRIBUTES), frozenset(modes.ATTRIBUTES)
FORBIDDING = ("false", "0", "0.0", "no", "n", "off", "never")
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
        self.requests = requests_of(ad)
        self.in_group = any(ads.source(ad, name) for name in ("AcctGroup", "AccountingGroup"))
        read = [ads.references(ad, name) for name in ("Requirements", *REQUESTS)]
        self.personal = [name for name in (*PERSONAL, *DESCRIPTIVE) if any(name.lower() in own for own, _ in read)]
        self.asks_of_slots: set[str] = set().union(*(other for _, other in read))


class Waiting(NamedTuple):
    profile: Profile
    since: float
    queued_at: int
    leeway: Leeway | None  # its own
    link: Link | None
    submission: Submission
    may_guess: bool
    ran_s: int
    starts: int
    tries: int
    marks: Marks
    outrun_s: int  # the time of a route that its last run outlasted
    mode: Mode | str | None = None  # its reduced one, or what is wrong with that

    @property
    def keeps_its_mode(self) -> bool:
        """The state that it has saved is that of one mode."""
        return self.profile.resumes and self.starts > 0

    @property
    def least_s(self) -> int:
        return max(self.marks.least_s, 2 * self.outrun_s)


class Running(NamedTuple):
    slot: str
    need: Resources
    run: JobRun
    queued_at: int
    leeway: Leeway | None  # its own, if it is a node
    link: Link | None


class Outrun(NamedTuple):
    allowed_s: int
    guessed: bool


JobId = tuple[int, int]


class Queue:
    def __init__(self, name: str, location: ClassAd) -> None:
        self.name = name
        self.location = location
        self.waiting: dict[JobId, Waiting] = {}
        self.running: dict[JobId, Running] = {}
        self.unreadable: dict[JobId, str] = {}  # idle jobs, with the cause
        self.inputs: dict[JobId, tuple[tuple[str, str], ...]] = {}  # of idle jobs that have `root://` ones
        self.dagmen = DagMen(name)
        self.parallel: list[ClassAd] = []  # for pool/gangs.py
        # Jobs that outlasted their route and ran again before we saw them wait. They are yet to be told.
        self.restarted: dict[JobId, Outrun] = {}
        self.refused_at: float | None = None  # when it last refused an edit, unless it has taken one since
        self.error: str | None = None
        self.failures = 0  # in a row
        self.answered_at = time.monotonic()
        self._profiles: dict[str, Profile] = {}
        self._projection: list[str] = []
        self._asked: set[str] = set()  # of DESCRIPTIVE, by slots
        self._instance = ""
        self._last_runs: dict[JobId, JobRun] = {}  # of waiting jobs
        self._cut_short: list[JobRun] = []
        self._changed_since = 0.0
        self._next_scan_at = self.next_try_at = 0.0

    @property
    def schedd(self) -> htcondor2.Schedd:
        return htcondor2.Schedd(self.location)

    def rescan(self) -> None:
        self._next_scan_at = 0

    def take_cut_short(self) -> list[JobRun]:
        taken, self._cut_short = self._cut_short, []
        return taken

    def refresh(self, asked_by_slots: Set[str], instance: str, *, with_inputs: bool = False) -> None:
        """On failure the last view stays, and `next_try_at` is the later the slower the schedd was to fail."""
        began = time.monotonic()
        names = {*MATCHED, *PERSONAL, *DESCRIPTIVE} - (set() if with_inputs else {"TransferInput"})
        projection = sorted({*map(str.lower, names), *asked_by_slots})
        asked = {name for name in DESCRIPTIVE if name.lower() in asked_by_slots}
        full = began >= self._next_scan_at or not asked <= self._asked or not set(projection) <= set(self._projection)
        recent = "true" if full else f"EnteredCurrentStatus >= {self._changed_since:.0f}"
        constraint = f"member(JobUniverse, {{{str(UNIVERSES)[1:-1]}}}) && (JobStatus == 2 || JobStatus >= 6 || "
        constraint += "JobStatus == 1)" if full else f"{recent})"
        try:
            found = self.schedd.query(constraint, projection if full else self._projection)
            # Second, so that no node is seen without its DAGMan job.
            if self.dagmen or any(ads.source(ad, "DAGManJobId") for ad in found):
                self.dagmen.refresh(self.schedd)
            if full or self.parallel:
                self.parallel = self.schedd.query(LIVE_GANGS, [*projection, *OF_GANGS])
        except htcondor2.HTCondorException as error:
            self.error, self.failures, self._next_scan_at = str(error), self.failures + 1, 0
            self.next_try_at = time.monotonic() + 5 * min(self.failures, 3) * (time.monotonic() - began)
            return
        ran, self.running = self.running, {}
        self.error, self.failures, self.answered_at, self._instance = None, 0, began, instance
        if full:
            self._projection, self._asked, self._changed_since = projection, asked, 0
            used = {job.profile for job in self.waiting.values()}
            self._profiles = {key: kept for key, kept in self._profiles.items() if kept in used}
            self.waiting, self.unreadable, self.inputs = {}, {}, {}
        if found:
            self._changed_since = (ads.number(found[0], "ServerTime") or 0) - 2
        while found:
            self._add(found.pop(), ran)
        if full:
            self._last_runs = {job: run for job, run in self._last_runs.items() if job in self.waiting}
            self._next_scan_at = began + (time.monotonic() - began) / SCAN_SHARE

    def _add(self, ad: ClassAd, ran: dict[JobId, Running]) -> None:
        job = ad["ClusterId"], ad["ProcId"]
        self.waiting.pop(job, None)
        self.unreadable.pop(job, None)
        if ad["JobStatus"] == IDLE:
            try:
                self.waiting[job] = self._waiting(job, ad)
            except ads.UNREADABLE as error:  # one such job must not hide the rest
                self.unreadable[job] = str(error)
        elif slot := ads.text(ad, "RemoteHost"):
            started_at = ads.number(ad, "JobCurrentStartDate") or ads.number(ad, "EnteredCurrentStatus") or time.time()
            if not ((known := ran.get(job)) and known.slot == slot and known.run.started_at == started_at):
                run = self._run(ads.text(ad, "GlobalJobId"), submission_of(ad), slot, started_at)
                run = replace(run, account=ads.text(ad, "Owner"))
                queued_at, link = ads.as_count(ads.value(ad, "QDate")), link_of(ad)
                own = leeway.leeway_of(ad, queued_at) if link else None
                known = Running(slot, requested(ad, None) or Resources(1), run, queued_at, own, link)
                if outrun := self._outrun_before(ad, run):
                    self.restarted[job] = outrun
            self.running[job] = known

    def _outrun_before(self, ad: ClassAd, run: JobRun) -> Outrun | None:
        ran_s, starts, tries, started_at = (
            ads.as_count(ads.value(ad, name)) for name in (*_COUNTS[1:-1], "JobLastStartDate")
        )
        if tries < 2 or ads.source(ad, "SuccessCheckpointExitCode"):
            return None
        values = {name: ads.value(ad, name) for name in marks.ATTRIBUTES}
        written = marks.marks_of(values, ads.source(ad, "OverlayRoute"))
        before = self._run(run.job, run.submission, ads.text(ad, "LastRemoteHost"), started_at)
        before = replace(before, ended_at=started_at + ran_s)
        allowed_s = marks.outrun_s(written, before, starts=starts - 1, tries=tries - 1)
        guessed = _may_guess(ads.value(ad, "OverlayGuess")) and allowed_s != run.submission.declared_s
        return Outrun(allowed_s, guessed) if 2 * allowed_s > written.least_s else None

    def _waiting(self, job: JobId, ad: ClassAd) -> Waiting:
        names = [name for spelled in ad if (name := _APART.get(spelled.lower()))]
        values = {name: ads.value(ad, name) for name in names if name != "OverlayRoute"}
        written = UNMARKED if _MARKS.isdisjoint(names) else marks.marks_of(values, ads.source(ad, "OverlayRoute"))
        # Sites that an owner has named in text that is not UTF-8 have no value here, and still count.
        if written.sites is None and "OverlaySites" in values and '"' in ads.source(ad, "OverlaySites"):
            written = written._replace(sites="")
        queued_at = ads.as_count(values.get("QDate"))
        own_leeway = None if _LEEWAY.isdisjoint(names) else leeway.leeway_of(ad, queued_at)
        mode = None if _MODES.isdisjoint(names) else modes.mode_of(ad)
        link = link_of(ad) if "DAGManJobId" in values else None
        if isinstance(listed := values.get("TransferInput"), str) and "://" in listed and (files := files_in(listed)):
            self.inputs[job] = files
        elif self.inputs:
            self.inputs.pop(job, None)
        for name in names:
            if name not in self._asked and not (name == "OverlaySites" and written.has_owners_sites):
                del ad[name]
        key = repr(ad)
        profile = self._profile(key, ad)
        if kept := {name: values[name] for name in profile.personal if values.get(name) is not None}:
            own = ClassAd(key)
            own.update(kept)
            profile = self._profile(key + repr(kept), own)
        user, executable, arguments, old_arguments, host, name = (
            text if isinstance(text := values.get(name), str) else ""
            for name in (*COMMAND, "LastRemoteHost", "GlobalJobId")
        )
        submission = as_run_by(profile.requests, user, executable, arguments, old_arguments)
        since, ran_s, starts, tries, started_at = map(ads.as_count, map(values.get, _COUNTS))
        outrun_s = 0
        if ran_s and started_at:
            run = replace(self._run(name, submission, host, started_at), ended_at=started_at + ran_s, finished=False)
            run = replace(run, account=profile.owner)
            if starts and run != self._last_runs.get(job):
                self._last_runs[job] = run
                self._cut_short.append(run)
            outrun_s = marks.outrun_s(written, run, starts=starts, tries=tries)
        if profile.resumes:
            ran_s = outrun_s = 0
        may_guess = _may_guess(values.get("OverlayGuess"))
        apart = since or time.time(), queued_at, own_leeway, link
        return Waiting(profile, *apart, submission, may_guess, ran_s, starts, tries, written, outrun_s, mode)

    def _run(self, job: str, submission: Submission, slot: str, started_at: float) -> JobRun:
        drone = ads.drone_in(slot, self._instance)
        return JobRun(job=job, submission=submission, shape=shape_of(drone), drone=drone or "", started_at=started_at)

    def _profile(self, key: str, ad: ClassAd) -> Profile:
        if key not in self._profiles:
            self._profiles[key] = Profile(ad)
        return self._profiles[key]


def _may_guess(said: object) -> bool:
    return str(said).strip().lower() not in FORBIDDING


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
