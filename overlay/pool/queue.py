"""Following one schedd's idle and running jobs."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

import htcondor2
from classad2 import ClassAd
from msgspec.structs import replace

from overlay.config.start import DECLARED_RUNTIME
from overlay.model.gang import PARALLEL
from overlay.model.history import JobRun, Submission
from overlay.model.mode import Mode
from overlay.model.resources import LEAST_MEMORY_MB, Resources
from overlay.pool import ads, effort, leeway, marks, modes, sieve
from overlay.pool.dagmen import DagMen, Link, link_of
from overlay.pool.marks import Marks
from overlay.pool.messages import Leeway
from overlay.pool.scan import STRETCH, JobId, Stretch, Sweep, count_of, id_of, ids_of, in_parts
from overlay.pool.submissions import as_run_by, requests_of, shape_of, submission_of
from overlay.storage.urls import files_in

IDLE, RUNNING = 1, 2
# Vanilla, java and vm. Parallel jobs are read apart, and the others run on the schedd or elsewhere.
UNIVERSES = (5, 10, 13)
FOR_DRONES = f"member(JobUniverse, {{{str(UNIVERSES)[1:-1]}}})"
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
_OWN = ("ProcId", "GlobalJobId", "Arguments", "Args")
# A schedd spells a name as the projection does.
_ITS_OWN = re.compile(rf"\n(?:{'|'.join(_OWN)}) = (?:[0-9]+|\"[^\"\n]*\")$", re.MULTILINE | re.IGNORECASE)
_READS_ITS_OWN = re.compile(rf"\b(?:{'|'.join(_OWN)}|eval)\b", re.IGNORECASE)
MANY_REMOVED = 0.01  # of the waiting jobs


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


Siblings = dict[str, dict[Submission, Waiting]]  # by the text that their ads have in common


class Queue:
    def __init__(self, name: str, location: ClassAd) -> None:
        self.name = name
        self.location = location
        self.waiting: dict[JobId, Waiting] = {}
        self.running: dict[JobId, Running] = {}
        self.unreadable: dict[JobId, str] = {}  # idle jobs, with the cause
        self.inputs: dict[JobId, tuple[tuple[str, str], ...]] = {}  # of idle jobs that have `root://` ones
        self.dagmen = DagMen(name)
        self.sieve = sieve.Sieve()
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
        self._sweep, self._is_lost = Sweep(), True  # until all of it has been read
        self.next_try_at = 0.0

    @property
    def schedd(self) -> htcondor2.Schedd:
        return htcondor2.Schedd(self.location)

    def rescan(self) -> None:
        self._is_lost = True

    def take_cut_short(self) -> list[JobRun]:
        taken, self._cut_short = self._cut_short, []
        return taken

    def alike(self, ids: Iterable[JobId]) -> Iterator[tuple[Waiting, list[JobId]]]:
        """Those that wait, by the record that they share. Only jobs of one cluster, and with no inputs, share one."""
        groups: defaultdict[int, list[JobId]] = defaultdict(list)
        ids, at = list(ids), 0
        # By runs, as each cycle does this three times for every job.
        for record, run in groupby(map(id, map(self.waiting.get, ids))):
            groups[record] += ids[at : (at := at + len(list(run)))]
        groups.pop(id(None), None)
        return ((self.waiting[group[0]], group) for group in groups.values())

    def refresh(self, asked_by_slots: Set[str], instance: str, *, with_inputs: bool = False) -> None:
        """On failure what was not read stays, and `next_try_at` is the later the slower the schedd was to fail."""
        began = time.monotonic()
        names = {*MATCHED, *PERSONAL, *DESCRIPTIVE} - (set() if with_inputs else {"TransferInput"})
        projection = sorted({*map(str.lower, names), *asked_by_slots})
        asked = {name for name in DESCRIPTIVE if name.lower() in asked_by_slots}
        known, due = chain(self.waiting, self.unreadable), None
        if self._is_lost or not asked <= self._asked or not set(projection) <= set(self._projection):
            due = Stretch(), list(known)
        due = due or self._sweep.take(known, began)
        stretch, unseen = (due[0], set(due[1])) if due else (None, set())
        if stretch == Stretch():
            self._projection, self._asked, self._changed_since = projection, asked, 0
        ran, self.running, self._instance = self.running, {}, instance
        try:
            read = self._read(stretch, unseen, ran)
            if stretch or self.parallel:
                self.parallel = self._ask(LIVE_GANGS, [*projection, *OF_GANGS])
            if stretch != Stretch() and self.waiting:
                unseen |= self._removed(len(unseen))
            caught = ids_of(self.schedd.query, f"JobStatus == 1 && {self.sieve.caught}") if self.sieve.left_out else []
        except htcondor2.HTCondorException as error:
            self.running = {job: run for job, run in ran.items() if job not in self.waiting} | self.running
            self.error, self.failures, self._is_lost = str(error), self.failures + 1, True
            self.next_try_at = time.monotonic() + 5 * min(self.failures, 3) * (time.monotonic() - began)
            return
        self.error, self.failures, self.answered_at, self._is_lost = None, 0, began, False
        if stretch or unseen or caught:
            self._forget(unseen.union(caught))
        self.unreadable |= dict.fromkeys(caught, sieve.CAUSE)
        if stretch:
            self._sweep.rest(began, time.monotonic() - began, read)

    def _read(self, stretch: Stretch | None, unseen: set[JobId], ran: dict[JobId, Running]) -> int:
        """The running jobs, those whose state has changed, and the idle ones of a stretch. Returns how many."""
        changed = "false" if stretch == Stretch() else f"EnteredCurrentStatus >= {self._changed_since:.0f}"
        idle = f"JobStatus == 1 && {stretch.constraint}" if stretch else "false"
        constraint = f"(JobStatus == 2 || JobStatus >= 6 || {changed} || {idle}) && {FOR_DRONES}"
        read, has_nodes = 0, bool(self.dagmen)
        for found in in_parts(self._ask, constraint, self._projection, len(ran) + STRETCH):
            if found and not read:
                self._changed_since = (ads.number(found[0], "ServerTime") or 0) - 2
            read += len(found)
            has_nodes = has_nodes or any(ads.source(ad, "DAGManJobId") for ad in found)
            siblings: Siblings = {}
            for job, ad in sorted(((id_of(ad), ad) for ad in found), key=itemgetter(0)):
                self._add(job, ad, ran, siblings)
                unseen.discard(job)
            found.clear()
        # Second, so that no node is seen without its DAGMan job.
        if has_nodes:
            self.dagmen.refresh(self._ask)
        return read

    def _removed(self, missed: int) -> set[JobId]:
        """Or that ran and ended between two looks. If they are many, no drone must be launched for them meanwhile."""
        idle = f"JobStatus == 1 && {FOR_DRONES}"
        if count_of(self._ask, idle) >= (1 - MANY_REMOVED) * (len(self.waiting) - missed):
            return set()
        return self.waiting.keys() - ids_of(self._ask, idle)

    def _forget(self, gone: Iterable[JobId]) -> None:
        for job in gone:
            self.waiting.pop(job, None)
            self.unreadable.pop(job, None)
        self.inputs = {job: files for job, files in self.inputs.items() if job in self.waiting}
        self._last_runs = {job: run for job, run in self._last_runs.items() if job in self.waiting}
        used = {job.profile for job in self.waiting.values()}
        self._profiles = {key: kept for key, kept in self._profiles.items() if kept in used}

    def _ask(self, constraint: str, projection: list[str], **options: int) -> list[ClassAd]:
        return self.sieve.ask(partial(self.schedd.query, **options), constraint, projection)

    def _add(self, job: JobId, ad: ClassAd, ran: dict[JobId, Running], siblings: Siblings) -> None:
        self.unreadable.pop(job, None)
        if ad["JobStatus"] == IDLE:
            try:
                self.waiting[job] = self._like_its_siblings(job, ad, siblings)
                return
            except ads.UNREADABLE as error:  # one such job must not hide the rest
                self.unreadable[job] = str(error)
        elif running := self._running(job, ad, ran.get(job)):
            self.running[job] = running
        self.waiting.pop(job, None)

    def _running(self, job: JobId, ad: ClassAd, known: Running | None) -> Running | None:
        written = ads.source(ad, "RemoteHost"), ads.source(ad, "JobCurrentStartDate")
        if known and written == (f'"{known.slot}"', f"{known.run.started_at:.0f}"):
            return known
        effort.tame(ad)
        if not (slot := ads.label(ad, "RemoteHost")):
            return None
        started_at = (
            ads.as_time(ads.value(ad, "JobCurrentStartDate"), ads.LONGEST_RUN_S)
            or ads.as_time(ads.value(ad, "EnteredCurrentStatus"), ads.LONGEST_RUN_S)
            or (known.run.started_at if known else time.time())
        )
        if known and (known.slot, known.run.started_at) == (slot, started_at):
            return known
        run = self._run(ads.text(ad, "GlobalJobId"), submission_of(ad), slot, started_at)
        run = replace(run, account=ads.text(ad, "Owner"))
        queued_at, link = ads.as_time(ads.value(ad, "QDate")), link_of(ad)
        own = leeway.leeway_of(ad, queued_at) if link else None
        if outrun := self._outrun_before(ad, run):
            self.restarted[job] = outrun
        return Running(slot, requested(ad, None) or Resources(1), run, queued_at, own, link)

    def _like_its_siblings(self, job: JobId, ad: ClassAd, siblings: Siblings) -> Waiting:
        """Most jobs of a cluster differ only in their numbers and arguments, so the rest is read once."""
        try:
            common = _ITS_OWN.sub("", f"\n{ad.printOld()}")
        except UnicodeDecodeError:
            return self._waiting(job, ad)
        if not (kinds := siblings.get(common)):
            first = self._waiting(job, ad)
            reads_its_own = _READS_ITS_OWN.search(common) or not self._asked.isdisjoint(_OWN)
            if not (reads_its_own or first.tries or job in self.inputs or job in self._last_runs):
                siblings[common] = {first.submission: first}
            return first
        self.inputs.pop(job, None)
        first = next(iter(kinds.values()))
        submission = as_run_by(first.profile.requests, *[ads.text(ad, name) for name in COMMAND])
        return kinds.get(submission) or kinds.setdefault(submission, first._replace(submission=submission))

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
        if too_much := effort.tame(ad):
            raise ValueError(too_much)
        names = [name for spelled in ad if (name := _APART.get(spelled.lower()))]
        values = {name: ads.value(ad, name) for name in names if name != "OverlayRoute"}
        written = UNMARKED if _MARKS.isdisjoint(names) else marks.marks_of(values, ads.source(ad, "OverlayRoute"))
        # Sites that an owner has named in text that is not UTF-8 have no value here, and still count.
        if written.sites is None and "OverlaySites" in values and '"' in ads.source(ad, "OverlaySites"):
            written = written._replace(sites="")
        queued_at = ads.as_time(values.get("QDate"))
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
        if ran_s and ads.as_time(started_at, ads.LONGEST_RUN_S) and ads.as_time(started_at + ran_s):
            run = replace(self._run(name, submission, host, started_at), ended_at=started_at + ran_s, finished=False)
            run = replace(run, account=profile.owner)
            if starts and run != self._last_runs.get(job):
                self._last_runs[job] = run
                self._cut_short.append(run)
            outrun_s = marks.outrun_s(written, run, starts=starts, tries=tries)
        if profile.resumes:
            ran_s = outrun_s = 0
        may_guess = _may_guess(values.get("OverlayGuess"))
        apart = ads.as_time(since) or time.time(), queued_at, own_leeway, link
        return Waiting(profile, *apart, submission, may_guess, ran_s, starts, tries, written, outrun_s, mode)

    def _run(self, job: str, submission: Submission, slot: str, started_at: float) -> JobRun:
        drone = ads.drone_in(slot, self._instance)
        job = job[: ads.LONGEST_NAME]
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
