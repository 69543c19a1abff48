"""A trace's workflows as the daemon would know them: their graphs, but not their true run times."""

import math
from collections.abc import Callable, Mapping, Sequence
from graphlib import TopologicalSorter

from overlay.model.estimate import Estimate
from overlay.model.history import Submission
from overlay.model.workflow import Graph, Node, Standing
from overlay.predict.slack import standings
from overlay.predict.stages import next_stages
from overlay.twin.traces.trace import Trace, submission_of

STANDINGS_LAST_S = 3600

Estimates = Callable[[Sequence[Submission], float], list[Estimate | None]]


class Workflow:
    def __init__(self, trace: Trace, indices: list[int]) -> None:
        by_id = {trace.jobs[index].id: index for index in indices}
        parents = {index: [by_id[p] for p in trace.jobs[index].parents if p in by_id] for index in indices}
        self.indices = list(TopologicalSorter(parents).static_order())
        self.places = {index: place for place, index in enumerate(self.indices)}
        self.graph: Graph = tuple(
            Node(name="", parents=tuple(self.places[p] for p in parents[n]), submission=submission_of(trace.jobs[n]))
            for n in self.indices
        )
        self.began_at = trace.epoch + min(trace.jobs[index].submit_s for index in indices)
        self.submitted: set[int] = set()
        self.queued: set[int] = set()
        self.left = len(indices)
        self.estimates: dict[Submission, Estimate | None] = {}
        self.standings: list[Standing] = []
        self.judged_at = -math.inf

    def stages(self, ends_at: Mapping[int, float]) -> dict[Submission, tuple[float, list[int]]]:
        """`ends_at` is by index in the trace."""
        queued = {place: ends_at.get(self.indices[place], math.inf) for place in self.queued}
        return next_stages(self.graph, self.submitted, queued)


class Workflows:
    def __init__(self, trace: Trace, estimates: Estimates, default_s: float) -> None:
        self._trace, self._estimates, self._default_s = trace, estimates, default_s
        self._members: dict[str, list[int]] = {}
        for index, job in enumerate(trace.jobs):
            if job.workflow:
                self._members.setdefault(job.workflow, []).append(index)
        self.begun: dict[str, Workflow] = {}

    def enter(self, index: int, now: float) -> tuple[Workflow, Standing]:
        """A job has come into the queue."""
        if (flow := self.begun.get(name := self._trace.jobs[index].workflow)) is None:
            flow = self.begun[name] = Workflow(self._trace, self._members[name])
        if now - flow.judged_at >= STANDINGS_LAST_S:
            kinds = list({node.submission: None for node in flow.graph if node.submission})
            flow.estimates = dict(zip(kinds, self._estimates(kinds, now), strict=True))
            flow.standings, flow.judged_at = standings(flow.graph, flow.estimates, self._default_s), now
        flow.submitted.add(place := flow.places[index])
        flow.queued.add(place)
        return flow, flow.standings[place]

    def finish(self, index: int) -> None:
        if flow := self.begun.get(name := self._trace.jobs[index].workflow):
            flow.queued.discard(flow.places[index])
            flow.left -= 1
            if not flow.left:
                del self.begun[name]
