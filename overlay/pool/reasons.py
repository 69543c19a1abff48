"""Writing on each waiting job why it waits, for condor_q. Nothing else reads it, so it splits no autocluster."""

import math
import time
from collections.abc import Iterator, Mapping
from itertools import groupby, repeat
from typing import NamedTuple

import htcondor2
from classad2 import quote

from overlay.model.job import JobClass
from overlay.pool.matching import Matcher
from overlay.pool.messages import NO_SHAPE, Steer
from overlay.pool.queue import Queue
from overlay.pool.routing import Edit, Lease, edit_jobs
from overlay.pool.scan import JobId
from overlay.pool.watcher import Watcher

# An expression, so that it is undefined once the job has started or the daemon has died.
REASON = "ifThenElse(JobStatus == 1 && time() <= {} && (NumShadowStarts ?: 0) == {}, {}, undefined)"
UNREADABLE = "its attributes cannot be read: see `overlay explain`"
# For one schedd in one cycle. The rest still differs in the next.
MOST_JOBS, MOST_EDITS, MOST_DIAGNOSES = 20_000, 8, 50
# A reason stands for at least this long for each waiting job, so that a long queue is not rewritten in every cycle.
STANDS_PER_JOB_S = 0.003
REFUSED_PAUSE_S = 600
LONGEST = 200


class Told(NamedTuple):
    reason: str
    tries: int
    at: float
    expires_at: int


NEVER = Told("", 0, -math.inf, 0)


class Reasons:
    """What has been written is not read back, so a new process writes everything once."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._told: dict[str, dict[JobId, Told]] = {}  # by schedd
        self._refused_at: dict[str, float] = {}
        self._diagnoses: dict[str, str] = {}  # by class
        self._diagnosed_by: Matcher | None = None

    def write(self, queue: Queue, request: Steer, lease: Lease, deadline: float) -> None:
        """One edit is made even after the deadline."""
        if request.reasons is None or lease.now - self._refused_at.get(queue.name, -math.inf) < REFUSED_PAUSE_S:
            return
        before = self._told.get(queue.name, {})
        told = self._told[queue.name] = {}
        due: dict[tuple[str, int], list[JobId]] = {}
        settled_before = lease.now - STANDS_PER_JOB_S * len(queue.waiting)
        for ids, reason, tries in self._wanted(queue, request.reasons, request.parts):
            its = list(map(before.get, ids, repeat(NEVER)))
            told.update(zip(ids, its, strict=True))
            for last in {last for last, _ in groupby(its)}:
                changed = last.tries != tries or (last.reason != reason and last.at <= settled_before)
                if changed or last.expires_at < lease.renew_before:
                    due.setdefault((reason, tries), []).extend(job_id for job_id in ids if told[job_id] == last)
        left = MOST_JOBS
        for reason, tries in sorted(due, key=lambda key: min(told[job].at for job in due[key]))[:MOST_EDITS]:
            ids = sorted(due[reason, tries], key=lambda job: told[job].at)[:left]
            value = REASON.format(lease.expires_at, tries if tries >= 0 else "(NumShadowStarts ?: 0)", quote(reason))
            try:
                edit_jobs(queue.schedd, Edit(0, "OverlayReason", value, "JobStatus == 1"), ids)
            except PermissionError:  # the routes say so, if they are missed
                self._refused_at[queue.name] = lease.now
                return
            except htcondor2.HTCondorException:
                return
            told |= dict.fromkeys(ids, Told(reason, tries, lease.now, lease.expires_at))
            if not (left := left - len(ids)) or time.monotonic() > deadline:
                return

    def _wanted(
        self, queue: Queue, reasons: Mapping[str, str], parts: Mapping[str, Mapping[int, str]]
    ) -> Iterator[tuple[list[JobId], str, int]]:
        watcher = self._watcher
        known = self._diagnoses if self._diagnosed_by is watcher.matcher else {}
        self._diagnoses = {key: text for key, text in known.items() if key in watcher.members}
        self._diagnosed_by, most = watcher.matcher, len(self._diagnoses) + MOST_DIAGNOSES
        for job_class, home, ids in watcher.members.values():
            its_parts = parts.get(job_class.id, {})
            for job, group in queue.alike(ids) if home is queue else ():
                reason = reasons.get(its_parts.get(group[0][0], job_class.id))
                # Another instance that has routed it knows better.
                if reason is None or (job_class.own_route and not job.marks.is_owners):
                    continue
                if reason == NO_SHAPE:
                    if job_class.id not in self._diagnoses and len(self._diagnoses) < most:
                        self._diagnoses[job_class.id] = self._diagnosis(queue, group[0], job_class)
                    reason = self._diagnoses.get(job_class.id, reason)
                yield group, reason, job.tries
        for (schedd, _), (gang, members) in watcher.gangs.items():
            if schedd == queue.name and gang.id in reasons:
                yield from (([job_id], reasons[gang.id], job.tries) for job_id, job in members.items())
        yield list(queue.unreadable), UNREADABLE, -1

    def _diagnosis(self, queue: Queue, job_id: JobId, job_class: JobClass) -> str:
        obstacles = self._watcher.matcher.obstacles(queue.waiting[job_id], job_class)
        key, nearest = min(obstacles.items(), key=lambda pair: len(pair[1]), default=("", ()))
        if not nearest:
            return "no drone is started for such jobs for now: ask your admin"
        text = f"{NO_SHAPE}. {key}: {nearest[0]}"
        return text if len(text) <= LONGEST else f"{text[:LONGEST]}..."
