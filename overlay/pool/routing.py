"""Making the marks on one schedd's jobs agree with a plan's routes, in as few edits as that takes."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import htcondor2
from classad2 import quote

from overlay.model.job import JobClass
from overlay.model.plan import Route
from overlay.model.wording import one_line, span
from overlay.pool import modes
from overlay.pool.marks import Marks, WrittenRoute
from overlay.pool.queue import Queue, Waiting
from overlay.pool.scan import JobId
from overlay.pool.selection import selecting

# An edit costs a schedd a look at each of its jobs, and a write for each that it picks. These bound one batch,
# which nothing interrupts: a busy schedd must finish it well within `pool.timeout`.
MOST_LOOKS = 2_000_000
MOST_JOBS = 10_000
# The owner may have set a route since we last read the job.
NOT_THE_OWNERS = (
    "(!isString(OverlaySites) || OverlaySites =?= OverlayRoute.Sites)"
    " && ((OverlayRuntime >= 1) =!= true || OverlayRuntime =?= OverlayRoute.Runtime"
    " || (isUndefined(OverlayRoute) && !isUndefined(OverlayRouteExpires)))"
)

# For people to read. These are expressions, so that they are undefined once the wait is over, with or without a daemon.
NOT_BEFORE = (
    "ifThenElse((JobStatus == 1 && OverlayRouteExpires >= time() && OverlayRoute.NotBefore > time()"
    " && OverlayRoute.Starts == (NumJobStarts ?: 0)) =?= true, OverlayRoute.NotBefore, undefined)"
)
WAIT_REASON = "ifThenElse(isUndefined(OverlayNotBefore), undefined, {})"


class Edit(NamedTuple):
    stage: int  # any prefix of the stages leaves a job with its old route or its new one
    name: str
    value: str
    condition: str = "true"


class Change(NamedTuple):
    ids: list[JobId]
    job: Waiting  # one of them
    marks: Marks  # as they should be
    reason: str  # of the route


class Lease(NamedTuple):
    now: float
    renew_before: float
    expires_at: int


def written(route: Route, instance: str, job_class: JobClass, job: Waiting) -> WrittenRoute:
    return WrittenRoute(
        by=instance,
        starts=job.starts,
        tries=job.tries,
        runtime_s=route.runtime_s,
        runtimes_s=tuple(sorted(route.runtimes_s.items())),
        guess_within_s=tuple(sorted(route.guess_within_s.items())),
        safe_s=tuple(sorted(route.safe_s.items())),
        sites=",".join(sorted(route.sites)),
        drones=",".join(sorted(route.drones)),
        fills=",".join(sorted(route.fills)),
        needed_s=round(job_class.runtime_s) if job_class.basis == "restarted" else 0,
        not_before=route.not_before or 0,
    )


def wanted(
    job: Waiting, route: WrittenRoute | None, instance: str, fallback_s: int, lease: Lease, *, reduced: bool
) -> Marks:
    marks = job.marks
    if marks.route and marks.route.by != instance and (route is None or marks.holds(lease.now)):
        return marks
    marks = marks._replace(least_s=job.least_s, fallback_s=fallback_s, reduced=reduced)
    if route is None:
        return marks._replace(expires_at=0) if marks.route and marks.holds(lease.now) else marks
    # A route from before there was OverlayRoute lasts for longer than any that we write.
    kept = marks.route and marks.holds(lease.renew_before)
    expires_at = marks.expires_at if kept else lease.expires_at
    return marks._replace(route=route, expires_at=expires_at, runtime_s=route.runtime_s, sites=route.sites or None)


def write(queue: Queue, changes: Iterable[Change], deadline: float) -> None:
    """What the deadline leaves undone still differs in the next cycle."""
    edits: dict[Edit, list[JobId]] = {}
    for job_id, outrun in queue.restarted.items():
        for edit in _telling(outrun.allowed_s, guessed=outrun.guessed):
            edits.setdefault(edit, []).append(job_id)
    batch: list[Change] = []
    jobs, most_edits = 0, max(8, MOST_LOOKS // (len(queue.waiting) + len(queue.running) + 2000))
    for change in _in_parts(sorted(changes, key=_urgency)):
        batch.append(change)
        jobs += len(change.ids)
        for edit in _edits(change.job, change.marks, change.reason):
            edits.setdefault(edit, []).extend(change.ids)
        if jobs >= MOST_JOBS or len(edits) >= most_edits:
            _commit(queue, edits, batch)
            if time.monotonic() > deadline:
                return
            edits, batch, jobs = {}, [], 0
    _commit(queue, edits, batch)


def try_an_edit(queue: Queue) -> bool:
    """One that changes nothing. False if there is no job to try it on."""
    for job_id, job in queue.waiting.items():
        edit_jobs(queue.schedd, Edit(0, "OverlayLeastRuntime", str(job.marks.least_s or "undefined")), [job_id])
        return True
    return False


def _urgency(change: Change) -> tuple[bool, bool, WrittenRoute | tuple[()]]:
    """First what shares its edits with many classes, and then jobs that have no route. Equal routes go together."""
    marks = change.job.marks
    return change.marks.route != marks.route, marks.holds(time.time()), change.marks.route or ()


def _in_parts(changes: Iterable[Change]) -> Iterator[Change]:
    for change in changes:
        for at in range(0, len(change.ids), MOST_JOBS):
            yield change._replace(ids=change.ids[at : at + MOST_JOBS])


def _edits(job: Waiting, new: Marks, reason: str) -> Iterator[Edit]:
    old = job.marks
    # First, because the old route is the evidence for it.
    if new.least_s != old.least_s:
        yield from _telling(job.outrun_s, guessed=job.may_guess and job.outrun_s != job.submission.declared_s)
    if new.fallback_s != old.fallback_s:
        yield Edit(2, "OverlayFallbackRuntime", str(new.fallback_s))
    unstarted = f"JobStatus == 1 && (NumShadowStarts ?: 0) =?= {job.tries}"
    if new.reduced != old.reduced:
        # A job is never in its full mode while it has a route that counts on the reduced one.
        stage, mode = (2, modes.REDUCED) if new.reduced else (7, modes.FULL)
        yield Edit(stage, modes.CHOICE, quote(mode), unstarted)
    if new.route and new.route != old.route:
        # No drone reads the reason, and it is not read back: a change in its wording alone costs no edit.
        was_put_off = old.route and old.route.not_before
        if new.route.not_before:
            yield Edit(2, "OverlayWaitReason", WAIT_REASON.format(quote(one_line(reason))))
            if not was_put_off:
                yield Edit(2, "OverlayNotBefore", NOT_BEFORE)
        elif was_put_off:
            yield Edit(7, "OverlayWaitReason", "undefined")
        yield Edit(4, "OverlayRoute", new.route.source, f"{unstarted} && {NOT_THE_OWNERS}")
    if new.expires_at != old.expires_at:
        is_ours = f" && OverlayRoute.Tries =?= {job.tries} && {NOT_THE_OWNERS}" if new.expires_at else ""
        yield Edit(5, "OverlayRouteExpires", f"{new.expires_at:.0f}", unstarted + is_ours)
    for name, before, after in (("Runtime", old.runtime_s, new.runtime_s), ("Sites", old.sites, new.sites)):
        if before and before != after:
            # While it differs from the route it would count as the owner's.
            yield Edit(3, f"Overlay{name}", "undefined", f"{unstarted} && {NOT_THE_OWNERS}")
        if after and before != after:
            value = quote(after) if isinstance(after, str) else str(after)
            repeats = f"OverlayRoute.{name} =?= {value} && !isUndefined(OverlayRouteExpires) && {NOT_THE_OWNERS}"
            yield Edit(6, f"Overlay{name}", value, repeats)


def _telling(allowed_s: int, *, guessed: bool) -> Iterator[Edit]:
    note = (
        f"Overlay {'guessed that this job needs' if guessed else 'allowed this job'} {span(allowed_s)}."
        f" It ran for longer and was cut short. It now gets at least {span(2 * allowed_s)}, or the longest drone."
    )
    cure = "To forbid guessing, submit with +OverlayGuess = false." if guessed else "Declare its time in +MaxRuntime."
    yield Edit(0, "OverlayNote", quote(f"{note} {cure}"))
    yield Edit(1, "OverlayLeastRuntime", str(2 * allowed_s))


def _commit(queue: Queue, edits: dict[Edit, list[JobId]], batch: list[Change]) -> None:
    for edit in sorted(edits):
        edit_jobs(queue.schedd, edit, edits[edit])
    queue.restarted.clear()
    for change in batch:
        for job, ids in queue.alike(change.ids):
            queue.waiting |= dict.fromkeys(ids, job._replace(marks=change.marks))


def edit_jobs(schedd: htcondor2.Schedd, edit: Edit, ids: list[JobId]) -> None:
    """Raises PermissionError if the schedd refuses it."""
    constraint = f"{selecting(ids)} && {edit.condition}"
    try:
        schedd.edit(constraint, edit.name, edit.value)
    except htcondor2.HTCondorException as error:
        # The error is the same for jobs that have just started or left the queue as for a missing right.
        if schedd.query(constraint, ["ProcId"], limit=1):
            raise PermissionError(str(error)) from None
