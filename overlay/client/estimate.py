"""`overlay estimate`: from the jobs of a submit file to what they would cost, now and with a delay."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from overlay.client.projection import Share, project
from overlay.client.sources import Source
from overlay.model.estimate import Estimate
from overlay.model.job import JobClass
from overlay.model.resources import Resources
from overlay.model.site import Shape
from overlay.model.wording import span
from overlay.policy.decide import defers, goes_by_bills
from overlay.pool.board import Board
from overlay.pool.inspection import PROJECTION, report_on
from overlay.pool.messages import JobReport
from overlay.pool.papers import Paper, as_ad, judged

USUAL_DELAYS_S = (4 * 3600, 12 * 3600, 24 * 3600)


class Kind(Struct, kw_only=True):
    """Jobs that are priced alike."""

    jobs: int
    need: Resources
    time_s: float  # of one, at speed 1
    basis: str  # given, predicted, declared or assumed


class Stranded(Struct, kw_only=True):
    jobs: int
    first: str  # as CLUSTER.PROCESS, with the clusters counted from 1
    reason: str
    shapes: dict[str, list[str]]  # by shape key: what stands in the way


class Delay(Struct, kw_only=True):
    """If every job allowed this much. What it saves is against allowing none."""

    max_delay_s: float
    sites: list[str]
    total: Share
    saves_money: float  # with the price of electricity
    saves_co2e_kg: float | None


class Outlook(Struct, kw_only=True):
    now: float
    jobs: int
    kinds: list[Kind]
    shapes: dict[str, Share]  # as the file stands
    total: Share | None
    stranded: list[Stranded]
    delays: list[Delay]
    notes: list[str]


def estimate(papers: Sequence[Paper], source: Source, runtime_s: float | None, delays_s: Sequence[float]) -> Outlook:
    board, now = source.board, time.time()
    watcher, queue = judged(papers, board.interest, "")
    members = list(watcher.members.values())
    submissions = [queue.waiting[ids[0]].submission for _, _, ids in members]
    estimates = [_exactly(runtime_s)] * len(members) if runtime_s else source.estimates(submissions)
    alike: dict[tuple[object, ...], JobClass] = {}
    for (job, _, _), its in zip(members, estimates, strict=True):
        # Jobs often differ only in the disk that their inputs take.
        timing = job.runtime_s, job.basis, job.start_by, job.deadline, job.routable, its and round(its.mean_s)
        first = alike.get(key := (job.shapes, replace(job.need, disk_mb=0), job.inputs and job.inputs.sort, *timing))
        alike[key] = replace(first, count=first.count + job.count) if first else replace(job, estimate=its)
    jobs = [_finishing(board, job, runtime_s) for job in alike.values()]
    shares, unplaced = project(board, jobs, now)

    by_id = {(ad["ClusterId"], ad["ProcId"]): ad for ad in (as_ad(paper, PROJECTION) for paper in papers)}
    reports = [(job.count, report_on(watcher, queue, by_id[min(watcher.members[job.id][2])])) for job in unplaced]
    parallel = {(ad["ClusterId"], ad["ProcId"]) for ad in queue.parallel}
    if others := [ad for job_id, ad in by_id.items() if job_id not in queue.waiting and job_id not in parallel]:
        reports.append((len(others), report_on(watcher, queue, others[0])))
    problems = {job.leeway.problem for job in queue.waiting.values() if job.leeway and job.leeway.problem}
    notes = [*source.notes, *(f"The jobs would never be put off, as {problem}." for problem in sorted(problems))]
    notes += ["Parallel jobs are not estimated. Submit one, and ask `overlay explain`."] if parallel else []
    faults = {job.mode for job in queue.waiting.values() if isinstance(job.mode, str)}
    notes += [f"The jobs would never be reduced, as {fault}." for fault in sorted(faults)]
    if any(job.basis == "assumed" for job in jobs) and all("maxruntime" in paper for paper in papers):
        notes.append("+MaxRuntime is ignored, as it is no number of seconds. Write it like 1800 or 30 * 60.")
    kinds = Counter[tuple[Resources, float, str]]()
    for job in jobs:
        basis = "given" if runtime_s else "predicted" if job.estimate else job.basis
        kinds[replace(job.need, disk_mb=0), job.estimate.mean_s if job.estimate else job.runtime_s, basis] += job.count
    return Outlook(
        now=now,
        jobs=len(papers),
        kinds=[Kind(jobs=n, need=need, time_s=time_s, basis=basis) for (need, time_s, basis), n in kinds.most_common()],
        shapes=shares,
        total=reduce(Share.plus, shares.values()) if shares else None,
        stranded=[_stranded(board, *pair, runtime_s) for pair in sorted(reports, key=lambda pair: -pair[0])],
        delays=list(_delays(board, jobs, now, delays_s)) if shares and defers(board.policy) else [],
        notes=[*notes, *_caveats(board, jobs)],
    )


def _exactly(time_s: float) -> Estimate:
    return Estimate.of_curve((0, 0.999 * time_s, 1.001 * time_s), (1, 1, 0), expected_s=time_s, bound_s=time_s)


def _outlasts(shape: Shape, runtime_s: float | None) -> bool:
    return runtime_s is not None and runtime_s / shape.speed > shape.usable_s + shape.cut_s


def _finishing(board: Board, job: JobClass, runtime_s: float | None) -> JobClass:
    """Only on the shapes that last for the time that the user has given."""
    return replace(job, shapes=tuple(key for key in job.shapes if not _outlasts(board.shapes[key][1], runtime_s)))


def _stranded(board: Board, count: int, report: JobReport, runtime_s: float | None) -> Stranded:
    shapes = {key: list(obstacles) for key, obstacles in report.obstacles.items()}
    for key, (_, shape) in board.shapes.items():
        if shapes.get(key) == [] and _outlasts(shape, runtime_s):
            shapes[key] = [f"run time: its drones leave only {span(shape.usable_s + shape.cut_s)} for jobs"]
    fits = [key for key, obstacles in shapes.items() if not obstacles]
    for key in fits:
        site, shape = board.shapes[key]
        shapes[key] = [f"{site.name} {shape.paused or 'has no room within its limits for a drone that is long enough'}"]
    reason = report.note or ("no shape that fits is in service" if fits else "no shape fits")
    return Stranded(jobs=count, first=report.id, reason=reason, shapes=shapes)


def _delays(board: Board, jobs: Sequence[JobClass], now: float, delays_s: Sequence[float]) -> Iterator[Delay]:
    base = None
    for delay_s in sorted({0, *(delays_s or USUAL_DELAYS_S)}):
        start_by = now + delay_s if delay_s else None
        shares, _ = project(board, [replace(job, start_by=start_by, deadline=None) for job in jobs], now)
        total = reduce(Share.plus, shares.values())
        base = base or total
        yield Delay(
            max_delay_s=delay_s,
            sites=sorted({board.shapes[key][0].name for key in shares}),
            total=total,
            saves_money=base.money + base.electricity - total.money - total.electricity,
            saves_co2e_kg=None if base.co2e_kg is None or total.co2e_kg is None else base.co2e_kg - total.co2e_kg,
        )


def _caveats(board: Board, jobs: Sequence[JobClass]) -> Iterator[str]:
    if any(job.estimate is None and job.basis == "assumed" for job in jobs):
        yield "The run time is only the pool's default. Declare +MaxRuntime, or give the usual time with --runtime."
    if any(job.inputs and not job.inputs.located for job in jobs):
        yield "Some root:// inputs could not be located, so their size is assumed. Check their names and your token."
    if board.foreign_cores:
        yield f"The pool's own machines have {board.foreign_cores} cores free, which jobs that match take first."
    if not defers(board.policy):
        yield f"The policy {board.policy.name} puts no job off, so allowing a delay saves nothing."
    if not goes_by_bills(board.policy):
        yield f"Sites are chosen here as by the default policy, and the policy {board.policy.name} may choose others."
