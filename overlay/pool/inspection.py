"""The state of single jobs, for `overlay explain`."""

from collections.abc import Iterator

from classad2 import ClassAd

from overlay.model.gang import PARALLEL
from overlay.model.wording import one_line
from overlay.pool import ads, modes
from overlay.pool.messages import Inspect, JobReport
from overlay.pool.queue import IDLE, UNIVERSES, Queue
from overlay.pool.watcher import Watcher

MOST_JOBS = 20
STATUSES = {1: "idle", 2: "running", 3: "removed", 4: "completed", 5: "held", 6: "sending output", 7: "suspended"}
UNIVERSE_NAMES = {7: "scheduler", 9: "grid", 12: "local"}
PROJECTION = [
    *("ClusterId", "ProcId", "JobStatus", "JobUniverse", "HoldReason", "RemoteHost", "LastRemoteHost"),
    *("OverlayNotBefore", "OverlayWaitReason", modes.CHOICE, *modes.ATTRIBUTES),
]


def inspect(watcher: Watcher, asked: Inspect) -> Iterator[JobReport]:
    constraint = f"ClusterId == {asked.cluster}" + ("" if asked.proc is None else f" && ProcId == {asked.proc}")
    for queue in watcher.queues.values():
        if asked.schedd in (None, queue.name) and not queue.error:
            found = queue.schedd.query(constraint, PROJECTION, limit=MOST_JOBS)
            found = found or queue.schedd.history(constraint, PROJECTION, match=MOST_JOBS if asked.proc is None else 1)
            for ad in sorted(found, key=lambda ad: ad["ProcId"]):
                yield report_on(watcher, queue, ad)


def report_on(watcher: Watcher, queue: Queue, ad: ClassAd) -> JobReport:
    job_id = ad["ClusterId"], ad["ProcId"]
    host = ads.text(ad, "RemoteHost") or ads.text(ad, "LastRemoteHost")
    note, job_class, obstacles, leeway = "", None, {}, None
    gang = None
    if ad["JobUniverse"] not in (*UNIVERSES, PARALLEL):
        note = f"a job of the {UNIVERSE_NAMES.get(ad['JobUniverse'], 'unknown')} universe does not run on drones"
    elif STATUSES.get(ad["JobStatus"]) == "held":
        note = one_line(f"a held job starts no drone: {ads.text(ad, 'HoldReason')}")
    elif ad["JobStatus"] == IDLE:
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
        status=STATUSES.get(ad["JobStatus"], "in an unknown state"),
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
    )
