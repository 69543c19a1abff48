"""The state of single jobs, for `overlay explain`."""

from collections.abc import Iterator

from classad2 import ClassAd

from overlay.model.gang import PARALLEL
from overlay.model.wording import one_line
from overlay.pool import ads, effort, modes
from overlay.pool.messages import Inspect, JobReport
from overlay.pool.queue import IDLE, UNIVERSES, Queue
from overlay.pool.watcher import Watcher

MOST_JOBS = 20
STATUSES = {1: "idle", 2: "running", 3: "removed", 4: "completed", 5: "held", 6: "sending output", 7: "suspended"}
UNIVERSE_NAMES = {7: "scheduler", 9: "grid", 12: "local"}
RUN_TIMES = ("MaxRuntime", "AllowedExecuteDuration", "OverlayRuntime")
PROJECTION = [
    *("ClusterId", "ProcId", "JobStatus", "JobUniverse", "HoldReason", "RemoteHost", "LastRemoteHost"),
    *("OverlayNotBefore", "OverlayWaitReason", modes.CHOICE, *modes.ATTRIBUTES, *RUN_TIMES, "OverlaySites"),
]


def inspect(watcher: Watcher, asked: Inspect) -> Iterator[JobReport]:
    constraint = f"ClusterId == {asked.cluster}" + ("" if asked.proc is None else f" && ProcId == {asked.proc}")
    for queue in watcher.queues.values():
        if asked.schedd in (None, queue.name) and not queue.error:
            names = PROJECTION[:4] if asked.cluster in queue.sieve.left_out else PROJECTION
            found = queue.schedd.query(constraint, names, limit=MOST_JOBS)
            found = found or queue.schedd.history(constraint, PROJECTION, match=MOST_JOBS if asked.proc is None else 1)
            for ad in sorted(found, key=lambda ad: ad["ProcId"]):
                yield report_on(watcher, queue, ad)


def report_on(watcher: Watcher, queue: Queue, ad: ClassAd) -> JobReport:
    effort.tame(ad)
    job_id, universe = (ad["ClusterId"], ad["ProcId"]), ads.as_count(ads.value(ad, "JobUniverse"))
    status = ads.as_count(ads.value(ad, "JobStatus"))
    host = ads.text(ad, "RemoteHost") or ads.text(ad, "LastRemoteHost")
    note, job_class, obstacles, leeway = "", None, {}, None
    gang = None
    if universe not in (*UNIVERSES, PARALLEL):
        note = f"a job of the {UNIVERSE_NAMES.get(universe, 'unknown')} universe does not run on drones"
    elif STATUSES.get(status) == "held":
        note = one_line(f"a held job starts no drone: {ads.text(ad, 'HoldReason')}")
    elif status == IDLE:
        job_class = next((job for job, q, ids in watcher.members.values() if q is queue and job_id in ids), None)
        if job_class:
            obstacles = watcher.matcher.obstacles(job := queue.waiting[job_id], job_class)
            leeway = watcher.leeway(queue, job, job.submission.group)
        elif (seen := watcher.gangs.get((queue.name, job_id[0]))) and seen.gang.runs_on is None:
            gang, obstacles = seen.gang, seen.obstacles(watcher.matcher)
        elif cause := queue.unreadable.get(job_id):
            note = one_line(f"its attributes cannot be read, so it starts no drone: {cause}")
        else:
            note = "it has only just become idle"
    return JobReport(
        schedd=queue.name,
        id="{}.{}".format(*job_id),
        status=STATUSES.get(status, "in an unknown state"),
        note=note,
        drone=ads.drone_in(host, watcher.matcher.interest.instance),
        host=one_line(host) or None,
        job_class=job_class,
        gang=gang,
        obstacles=obstacles,
        leeway=leeway,
        not_before=at if 0 < (at := ads.number(ad, "OverlayNotBefore") or 0) < 1e10 else None,
        wait_reason=one_line(ads.text(ad, "OverlayWaitReason")),
        mode=modes.mode_of(ad),
        reduced=modes.reduced_runtime(ad) is not None,
        ignored=tuple(_ignored(ad)),
    )


def _ignored(ad: ClassAd) -> Iterator[str]:
    for name in (*RUN_TIMES, "OverlaySites"):
        if (written := ads.source(ad, name)) in ("", "undefined", "0"):
            continue
        said = f"Its {name} = {one_line(written, 60)} is ignored"
        if name in RUN_TIMES and (ads.number(ad, name) or 0) <= 0:
            yield f"{said}. Give a number of seconds with no quotes or unit, like 1800 or 30 * 60."
        elif name not in RUN_TIMES and not written.startswith('"') and not ads.text(ad, name):
            yield f'{said}. Give the names in one pair of quotes, like "hpc,cloud".'
