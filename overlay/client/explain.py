"""`overlay explain JOB` from the pool alone: the job's own ad, and the board."""

import time

from classad2 import ClassAd
from msgspec.structs import replace

from overlay.client.sources import Source
from overlay.daemon.deferred import allowance, put_off
from overlay.daemon.energy import modelled
from overlay.daemon.gangs import gang_obstacles
from overlay.daemon.modes import modes
from overlay.daemon.queries import JobExplanation
from overlay.model.snapshot import Snapshot
from overlay.model.wording import one_line
from overlay.policy.decide import goes_by_bills
from overlay.policy.overlay import bills
from overlay.pool import ads, history, tools
from overlay.pool.board import Board
from overlay.pool.inspection import MOST_JOBS, PROJECTION, report_on
from overlay.pool.messages import JobReport
from overlay.pool.papers import as_ad, judged, papers


def explain_jobs(source: Source, schedd: str | None, cluster: int, proc: int | None) -> list[JobExplanation]:
    which = [*(["-name", schedd] if schedd else []), "-long", str(cluster) if proc is None else f"{cluster}.{proc}"]
    most = "-limit", str(MOST_JOBS if proc is None else 1)
    found = list(papers(tools.call("condor_q", *which, *most))) or list(
        papers(tools.call("condor_history", *which, *most))
    )
    listed = [as_ad(paper, (*PROJECTION, *history.PROJECTION, "OverlayReason")) for paper in found]
    board, now = source.board, time.time()
    name = schedd or (ads.text(listed[0], "GlobalJobId").partition("#")[0] if listed else "")
    watcher, queue = judged(found, board.interest, name)
    submissions = list({job.submission for job in queue.waiting.values()})
    estimates = dict(zip(submissions, source.estimates(submissions), strict=True)) if submissions else {}
    explained = []
    for ad in sorted(listed, key=lambda ad: ad["ProcId"]):
        report, priced = report_on(watcher, queue, ad), []
        shapes = {key: list(obstacles) for key, obstacles in report.obstacles.items()}
        if job := report.job_class:
            job = replace(job, estimate=estimates[queue.waiting[ad["ClusterId"], ad["ProcId"]].submission])
            report = replace(report, job_class=job)
            for key in job.shapes:
                site, shape = board.shapes[key]
                shapes[key] += [f"{site.name} {shape.paused}"] if shape.paused else []
            if goes_by_bills(board.policy):
                priced = bills(Snapshot(now=now, policy=board.policy, sites=board.sites, jobs=(job,)), job.id)
        if report.gang:
            shapes = gang_obstacles(report, report.gang, board.sites, board.policy, now)
        ended = history.runs_in(ad, name, board.interest.instance, now) if _has_stopped(ad, report) else ()
        runs = [modelled(run, place[1] if (place := board.shapes.get(run.shape)) else None) for run in ended]
        explained.append(
            JobExplanation(
                job=report,
                summary=_summary(board, report, ad, now),
                shapes=shapes,
                drone=None,
                runs=runs,
                bills=priced,
                route=None,
                allowance=allowance(report, None),
                modes=modes(report),
            )
        )
    return explained


def _has_stopped(ad: ClassAd, report: JobReport) -> bool:
    return report.status in ("completed", "removed", "held") and bool(ads.number(ad, "JobCurrentStartDate"))


def _summary(board: Board, report: JobReport, ad: ClassAd, now: float) -> str:
    if report.job_class is None and report.gang is None:
        return report.note
    if all(report.obstacles.values()):
        return "it fits no shape, so it starts no drone"
    if told := put_off(report, None, now):
        return told
    if reason := one_line(ads.text(ad, "OverlayReason")):
        return f"why it waits: {reason}"
    if board.is_stale(now):
        return "the daemon seems not to be running, so no drone is started for it"
    return "the daemon has not said why it waits: the job is new, or its schedd lets overlay edit no job"
