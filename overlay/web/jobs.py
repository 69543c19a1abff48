"""The routes about jobs. A user's request never leaves the jobs of its own account."""

import math
import re
import time
from itertools import islice
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from overlay.daemon.live import Cycle, Live
from overlay.model.footprint import Footprint, Rates, footprint
from overlay.model.history import JobRun
from overlay.model.job import RunningJob
from overlay.model.resources import Resources
from overlay.store.ended import EndedKey, ended_runs
from overlay.store.rates import RateBook, read_rates
from overlay.store.store import Store
from overlay.web.derived import Derived
from overlay.web.paging import Page, Paged, page
from overlay.web.queue import Entry, JobKey, Queue, WaitingClass, key_of
from overlay.web.reading import Reader
from overlay.web.route import Call, Refusal, Role, Routes

JOB_ID = r"^(?:([^#]{1,255})#)?([0-9]{1,9})\.([0-9]{1,9})$"
BAD_CURSOR = '"after" is not the `next` of a page of this list. Leave it out to start again.'


class PastRates:
    """Months of them take a while to read, so they are read again only for a run that has ended since."""

    def __init__(self, _: Live) -> None:
        self._book, self._read_at = RateBook(), -math.inf

    def read(self, store: Store, until: float) -> RateBook:
        if until > self._read_at:
            self._read_at, self._book = time.time(), read_rates(store)
        return self._book


routes = Routes(PastRates)


class Prediction(Struct, frozen=True):
    """Of the whole run time: on a machine of speed 1 while the job waits, and on its own once it runs."""

    expected_s: float
    bound_s: float


class Job(Struct, kw_only=True):
    id: str
    owner: str
    state: Literal["waiting", "running", "ended"]
    reason: str
    detail: str | None = None  # for admins: the policy's own words
    need: Resources
    name: str | None = None
    prediction: Prediction | None = None
    waiting_since: float | None = None
    not_before: float | None = None
    sites: tuple[str, ...] = ()  # while it waits: those to which it is routed, or else that it fits
    site: str | None = None
    drone: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    exit_signal: int | None = None
    footprint: Footprint | None = None


class JobsAsked(Paged, kw_only=True):
    state: Literal["waiting", "running", "ended"] | None = None
    owner: Annotated[str, Meta(max_length=255, description="For admins, who otherwise get everyone's.")] = ""


class JobAsked(Struct):
    id: Annotated[str, Meta(pattern=JOB_ID, description="12.3, or SCHEDD#12.3 with the # as %23.", examples=["12.3"])]


@routes.add("GET", "/api/v1/jobs", Role.USER)
async def list_jobs(call: Call, asked: JobsAsked) -> Page[Job]:
    """The caller's jobs, with their reasons, predictions and footprints.

    Without `state`, those that wait or run, by id. With `state=ended`, each run that has ended, the latest first.
    """
    owner = _owner(call, asked.owner)
    if asked.state == "ended":
        found = await _ended(call, owner, limit=asked.limit + 1, before=_ended_key(asked.after))
        runs = page(found, asked.limit, lambda pair: f"{pair[0].ended_at} {pair[0].started_at} {pair[0].job}")
        return Page([job for _, job in runs.items], runs.next)
    if (after := key_of(asked.after) if asked.after else ("", -1, -1)) is None:
        raise Refusal(400, BAD_CURSOR)
    queue = await call.kept(Derived).get(Queue.of, call)
    following = islice(queue.after(after, owner, asked.state), asked.limit + 1)
    return page((_queued(call, queue.cycle, key, entry) for key, entry in following), asked.limit, lambda job: job.id)


@routes.add("GET", "/api/v1/jobs/{id}", Role.USER, refusals={409: "Several schedds have such a job."})
async def get_job(call: Call, asked: JobAsked) -> Job:
    """One job. Another user's is not found, just as one that does not exist."""
    owner, named = _owner(call, ""), re.fullmatch(JOB_ID, asked.id)
    assert named
    schedd, cluster, proc = named[1], int(named[2]), int(named[3])
    queue = await call.kept(Derived).get(Queue.of, call)
    keys = [(name, cluster, proc) for name in ([schedd] if schedd else queue.schedds)]
    found = [_queued(call, queue.cycle, key, entry) for key in keys if (entry := queue.find(key, owner))]
    if not found:
        runs = await _ended(call, owner, limit=100, job=(schedd, f"{cluster}.{proc}"))
        found = list({job.id: job for _, job in reversed(runs)}.values())
    if len(found) > 1:
        raise Refusal(409, f"Say which is meant: {', '.join(sorted(job.id for job in found))}.")
    if not found:
        whose = " of yours" if owner else ""
        raise Refusal(404, f"No job{whose} with this id waits, runs or has run. For a held job, see `condor_q -hold`.")
    return found[0]


def _owner(call: Call, asked: str) -> str | None:
    """None for everyone's."""
    if call.caller.role >= Role.ADMIN:
        return asked or None
    if call.caller.owner is None:
        raise Refusal(403, "The token is mapped to no account. Ask the admin to add its subject to `owners`.")
    if asked not in ("", call.caller.owner):
        raise Refusal(403, "Only an admin may ask for another's jobs.")
    return call.caller.owner


def _ended_key(cursor: str) -> EndedKey | None:
    if not cursor:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,12}\.[0-9]+) ([0-9]{1,12}\.[0-9]+) (.+)", cursor)):
        raise Refusal(400, BAD_CURSOR)
    return float(found[1]), float(found[2]), found[3]


def _queued(call: Call, cycle: Cycle, key: JobKey, entry: Entry) -> Job:
    job_id = "{}#{}.{}".format(*key)
    if isinstance(entry, WaitingClass):
        job, route = entry.job, entry.route
        fitting = sorted({shape.partition("/")[0] for shape in job.shapes})
        return Job(
            id=job_id,
            owner=job.owner,
            state="waiting",
            reason=entry.reason,
            detail=entry.detail or None if call.caller.role >= Role.ADMIN else None,
            need=job.need,
            prediction=Prediction(job.estimate.expected_s, job.estimate.bound_s) if job.estimate else None,
            waiting_since=job.waiting_since,
            not_before=route.not_before if route else None,
            sites=route.sites if route and route.sites else tuple(fitting),
        )
    return _running(cycle, job_id, entry.run, entry.expected, entry.rates)


def _running(cycle: Cycle, job_id: str, run: JobRun, expected: RunningJob | None, rates: Rates | None) -> Job:
    site = run.shape.partition("/")[0]
    job = _of_run(job_id, run, "running", f"it runs at {site}" if site else "it runs on a machine that is no drone")
    if expected:
        job.prediction = Prediction(expected.ends_at - run.started_at, expected.ends_by - run.started_at)
    if rates:
        job.footprint = _footprint(cycle, run, rates, cycle.snapshot.now)
    return job


def _footprint(cycle: Cycle, run: JobRun, rates: Rates, now: float) -> Footprint:
    """The policy counts no carbon at a site that has no signal. That does not make its jobs clean."""
    site, used = cycle.setup.config.sites.get(run.shape.partition("/")[0]), footprint(run, rates, now)
    return used if rates.carbon or (site and site.carbon is not None) else replace(used, co2e_kg=None)


def _of_run(job_id: str, run: JobRun, state: Literal["running", "ended"], reason: str) -> Job:
    asked = run.submission
    return Job(
        id=job_id,
        owner=run.account or "",
        state=state,
        reason=reason,
        need=Resources(asked.cores, asked.memory_mb, 0, asked.gpus),
        name=run.name,
        site=run.shape.partition("/")[0] or None,
        drone=run.drone or None,
        started_at=run.started_at,
        ended_at=run.ended_at,
        exit_code=run.exit_code,
        exit_signal=run.exit_signal,
    )


async def _ended(
    call: Call,
    owner: str | None,
    *,
    limit: int,
    before: EndedKey | None = None,
    job: tuple[str | None, str] | None = None,
) -> list[tuple[JobRun, Job]]:
    cycle, designs, past = call.cycle, call.cycle.setup.designs, call.kept(PastRates)

    def read(store: Store) -> list[tuple[JobRun, Job]]:
        jobs = []
        for run, price in ended_runs(store, owner, limit=limit, before=before, job=job):
            jobs.append((run, ended := _of_run("#".join(run.job.split("#")[:2]), run, "ended", _how_it_ended(run))))
            if price is None and run.shape in designs:
                price = designs[run.shape].shape.price
            if price is not None:
                rates = past.read(store, min(run.ended_at or 0, asked_at)).of_run(run, price)
                ended.footprint = _footprint(cycle, run, rates, asked_at)
        return jobs

    asked_at = time.time()
    return await call.kept(Reader).read(read)


def _how_it_ended(run: JobRun) -> str:
    if run.exit_signal is not None:
        return f"it was killed by signal {run.exit_signal}"
    if run.exit_code is not None:
        return f"it exited with status {run.exit_code}"
    return "it completed" if run.finished else "it was evicted, held or removed"
