"""A trace while it is read, and the checks that all formats share."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from operator import attrgetter

from msgspec.structs import replace

from overlay.files import cells
from overlay.files.text import Text
from overlay.twin.traces.trace import Trace, TraceJob

NEVER_STARTED = "never started"
NOT_ENDED = "still running"
NO_RUNTIME = "no run time recorded"
NO_CORES = "no cores recorded"
LONGEST_S = 10 * 365 * 86400


class Draft:
    def __init__(self, text: Text) -> None:
        self.epoch: float | None = None  # while this is None, the jobs' submit_s are Unix times
        self.left_out: Counter[str] = Counter()
        self._text = text
        self._jobs: dict[str, TraceJob] = {}
        self._child_lines: dict[str, int] = {}
        self._notes: dict[str, None] = {}

    def note(self, assumption: str) -> None:
        self._notes[assumption] = None

    def instant(self, cell: str, name: str) -> float:
        time, zoned = cells.instant(cell, name)
        if not zoned:
            self.note("Times that name no zone are taken as UTC.")
        return time

    def add(self, job: TraceJob, *, ids_recur: bool = False) -> None:
        """`ids_recur` in batch systems, which run a job twice, count from 1 again, or have several queues."""
        if not job.id:
            raise ValueError("the job has no id. Give it one")
        if not 0 <= job.runtime_s <= LONGEST_S:
            raise ValueError(f"job {cells.quoted(job.id)} runs for {job.runtime_s:g} s. Give from 0 s to ten years")
        if job.cores < 1:
            raise ValueError(f"job {cells.quoted(job.id)} has no cores. Give it at least 1")
        if max(job.cores, job.memory_mb, job.gpus, job.machines, job.declared_s or 0) >= cells.LARGEST:
            raise ValueError(
                f"job {cells.quoted(job.id)} asks for {cells.LARGEST:.0e} or more of something. Correct it"
            )
        key = job.id
        if ids_recur and self._jobs.get(key, job) != job:
            key = f"{job.id}@{job.submit_s + (job.waited_s or 0):.0f}"
            job = replace(job, id=key)
            if self._jobs.get(key, job) != job:
                job = replace(job, id=f"{key}#{len(self._jobs)}")
            self.note("Where different jobs share an id, the later ones have @ and their start time added to it.")
        if (earlier := self._jobs.setdefault(job.id, job)) is not job:
            if earlier != job:
                raise ValueError(f"an earlier job also has the id {cells.quoted(job.id)}. Give each job its own")
            self.left_out["listed twice"] += 1
        elif job.parents:
            self._child_lines[job.id] = self._text.line

    def finish(self, format: str) -> Trace:
        self._check_parents()
        jobs = sorted(self._jobs.values(), key=attrgetter("submit_s"))
        if not jobs:
            reasons = "".join(f"; {reason}: {count}" for reason, count in self.left_out.items())
            raise ValueError(f"there is no job that ran and ended{reasons}. Export a period that has some")
        if jobs[-1].submit_s - jobs[0].submit_s > LONGEST_S:
            first, last = cells.quoted(jobs[0].id), cells.quoted(jobs[-1].id)
            raise ValueError(f"jobs {first} and {last} were submitted over ten years apart. Check their times")
        if (epoch := self.epoch) is None:
            epoch = jobs[0].submit_s // 86400 * 86400
            jobs = [replace(job, submit_s=job.submit_s - epoch) for job in jobs]
        return Trace(epoch, jobs, dict(self.left_out), format, list(self._notes))

    def _check_parents(self) -> None:
        graph = {child: self._jobs[child].parents for child in self._child_lines}
        for child, parents in graph.items():
            for parent in parents:
                if parent not in self._jobs:
                    self._text.line = self._child_lines[child]
                    raise ValueError(
                        f"the parent {cells.quoted(parent)} of job {cells.quoted(child)} is not in the file."
                        " Add that job, or remove it from the parents"
                    )
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1]
            self._text.line = self._child_lines[cycle[0]]
            raise ValueError(
                f"the jobs {cells.quoted(' > '.join(cycle))} wait for each other. Remove one of these parents"
            ) from None
