"""From the workflows in the queue to classes of nodes that stand alike, and to stages. No name of a node leaves it."""

import math
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from overlay.daemon.graphs import Graphs
from overlay.daemon.predictions import Forecast
from overlay.daemon.progress import Progress, start_by
from overlay.model.history import Submission
from overlay.model.job import JobClass
from overlay.model.resources import LEAST_MEMORY_MB, Resources
from overlay.model.runtime import band
from overlay.model.workflow import Stage, Standing
from overlay.pool.ads import digest
from overlay.pool.messages import NodeJobs, PoolView, WorkflowView
from overlay.predict.running import running_job
from overlay.predict.stages import WIDE_CORES
from overlay.setup import Setup

_Member = tuple[NodeJobs, Standing, float | None]  # with the time by which it must start


class Sorted(Struct, kw_only=True):
    jobs: list[JobClass] = field(default_factory=list)  # all of them, in workflows or not
    stages: list[Stage] = field(default_factory=list)
    # As in `Steer`.
    parts: dict[str, dict[int, str]] = field(default_factory=dict)
    unjudged: list[tuple[str, int]] = field(default_factory=list)
    unread: dict[tuple[str, int], str] = field(default_factory=dict)  # by workflow and cluster: why there is no graph


class Workflows:
    def __init__(self) -> None:
        self._graphs = Graphs()
        self._progress: dict[str, Progress] = {}
        self._due: set[str] = set()
        self.wanted: set[Submission] = set()  # those that `sort` needs estimates of

    async def follow(self, views: Mapping[str, WorkflowView], patience_s: float, now: float) -> None:
        await self._graphs.refresh(views, patience_s)
        self._progress = {
            key: known
            if (known := self._progress.get(key)) and known.graph is reading.graph
            else Progress(reading.graph)
            for key, reading in self._graphs.readings.items()
        }
        self._due = {key for key, progress in self._progress.items() if progress.is_due(now)}
        self.wanted = {node.submission for view in views.values() for node in view.nodes}
        self.wanted.update(*(self._progress[key].submissions() for key in self._due))

    def sort(self, setup: Setup, view: PoolView, forecast: Forecast, now: float, *, defers: bool, last: bool) -> Sorted:
        """Takes time for large graphs. Unless this is the `last` look, nodes may wait for their graph."""
        classes, default_s = {job.id: job for job in view.jobs}, setup.default_runtime_s
        made = Sorted(jobs=[_estimated(job, forecast) for job in view.jobs if not job.workflow])
        for key, progress in self._progress.items():
            workflow, reading = view.workflows[key], self._graphs.readings[key]
            if key in self._due:
                progress.rank(forecast.nodes, default_s, now)
            progress.follow(workflow, forecast.nodes, default_s)
            alike: dict[tuple[str, tuple[object, ...]], list[_Member]] = {}
            for node in workflow.nodes:
                progress.shapes.update(classes[node.job_class].shapes if node.job_class else [node.shape])
                if not node.job_class:
                    continue
                standing = progress.standing(node, workflow, forecast.nodes, default_s)
                limit = start_by(standing, workflow, node.leeway)
                if progress.lacks(node):
                    made.unread[key, node.cluster] = reading.cause
                    if limit and reading.is_awaited and not last:
                        made.unjudged.append((node.job_class, node.cluster))
                        continue
                rank = standing.critical, band(limit, workflow.began_at), round(math.log2(1 + standing.tail_s))
                alike.setdefault((node.job_class, rank), []).append((node, standing, limit))
            for (job_class, alike_in), members in alike.items():
                made.jobs.append(part := _part(_estimated(classes[job_class], forecast), alike_in, members))
                made.parts.setdefault(job_class, {}).update({node.cluster: part.id for node, _, _ in members})
            if not any(classes[node.job_class].stale for node in workflow.nodes if node.job_class):
                made.stages += _stages(key, progress, workflow, setup, forecast, now, defers=defers)
        return made


def _estimated(job: JobClass, forecast: Forecast) -> JobClass:
    if job.reducible and (estimate := forecast.for_modes.get(job.id)):
        return replace(job, reducible=replace(job.reducible, estimate=estimate))
    return replace(job, estimate=estimate) if (estimate := forecast.estimates.get(job.id)) else job


def _part(job: JobClass, alike_in: tuple[object, ...], members: Sequence[_Member]) -> JobClass:
    return replace(
        job,
        id=digest(job.id, alike_in),
        count=sum(node.count for node, _, _ in members),
        waiting_since=min(node.since for node, _, _ in members),
        start_by=min((limit for _, _, limit in members if limit is not None), default=None),
        standing=max((standing for _, standing, _ in members), key=lambda standing: standing.tail_s),
    )


def _stages(
    key: str, progress: Progress, workflow: WorkflowView, setup: Setup, forecast: Forecast, now: float, *, defers: bool
) -> Iterator[Stage]:
    ends_at: dict[int, float] = {}
    for node in workflow.nodes:
        if (place := progress.place(node)) is not None:
            at = math.inf if node.job_class else _ends_at(node, setup, forecast, now)
            ends_at[place] = max(at, ends_at.get(place, 0))
    for submission, ready_at, pressed in progress.stages(workflow, ends_at, now, defers=defers):
        count = min(pressed, workflow.most_jobs or pressed)
        need = Resources(submission.cores, max(LEAST_MEMORY_MB, submission.memory_mb), 0, submission.gpus)
        shapes = tuple(
            k for k, design in setup.designs.items() if k in progress.shapes and design.shape.size.holds(need)
        )
        if shapes and count * need.cores >= WIDE_CORES:
            runtime_s = submission.declared_s or setup.default_runtime_s
            yield Stage(
                id=f"stage-{digest(key, submission)}",
                ready_at=ready_at,
                count=count,
                need=need,
                runtime_s=runtime_s,
                expected_s=progress.expected_s.get(submission, runtime_s),
                shapes=shapes,
            )


def _ends_at(node: NodeJobs, setup: Setup, forecast: Forecast, now: float) -> float:
    return running_job(
        forecast.nodes.get(node.submission),
        cores=node.submission.cores,
        started_at=node.since,
        plain_s=node.submission.declared_s or setup.default_runtime_s,
        speed=forecast.speeds.get(node.shape) or setup.speed_hints.get(node.shape, 1.0),
        now=now,
    ).ends_at
