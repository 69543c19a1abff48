"""One workflow as it runs: each node's standing, with or without its graph, and the stages that come next."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from overlay.dag.read import SUBDAG_SEPARATOR
from overlay.model.estimate import Estimate
from overlay.model.history import Submission
from overlay.model.workflow import Graph, Standing
from overlay.pool.messages import Leeway, NodeJobs, WorkflowView
from overlay.predict.slack import latest_start, standings
from overlay.predict.stages import next_stages

Estimates = Mapping[Submission, Estimate | None]

RANK_EVERY_S = 300
MOST_ESTIMATED = 5000  # of a graph's submissions; the others count with their declared times
# DAGMan takes a while to submit a node whose parents have ended.
SUBMITS_WITHIN_S = 30


class Progress:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.shapes: set[str] = set()  # that its jobs have matched or run on
        self.expected_s: dict[Submission, float] = {}
        self._places: dict[str, int] = {}
        self._standings: list[Standing] = []
        self._ranked_at = -math.inf
        self._throttled = False  # at any time
        self._submitted: set[int] = set()
        self._ran_at: dict[int, float] = {}  # when each was last seen to run
        self._leeways: dict[Submission, Leeway | None] = {}
        # Of the nodes that the graph lacks: those taken for critical, and all that have been considered.
        self._path: list[str] = []
        self._considered: set[str] = set()

    def is_due(self, now: float) -> bool:
        return bool(self.graph) and not 0 <= now - self._ranked_at < RANK_EVERY_S

    def submissions(self) -> list[Submission]:
        counts = Counter(node.submission for node in self.graph if node.submission and not node.done)
        return [submission for submission, _ in counts.most_common(MOST_ESTIMATED)]

    def rank(self, estimates: Estimates, default_s: float, now: float) -> None:
        self._places = self._places or {node.name: n for n, node in enumerate(self.graph)}
        own = {submission: estimates.get(submission) for submission in self.submissions()}
        self._standings, self._ranked_at = standings(self.graph, own, default_s), now
        self.expected_s = {submission: its.expected_s for submission, its in own.items() if its}

    def place(self, node: NodeJobs) -> int | None:
        return self._places.get(_full_name(node, node.name))

    def lacks(self, node: NodeJobs) -> bool:
        """Whether the file that would list it is unread. A SUBDAG that is keeps its own name in the graph."""
        above = (SUBDAG_SEPARATOR.join(node.within[: n + 1]) for n in range(len(node.within)))
        return not self.graph or any(name in self._places for name in above)

    def follow(self, view: WorkflowView, estimates: Estimates, default_s: float) -> None:
        self._throttled |= view.throttled
        unlisted = []
        for node in view.nodes:
            if (place := self.place(node)) is None:
                unlisted += [node] * self.lacks(node)
                continue
            if submission := self.graph[place].submission:
                self._leeways[submission] = node.leeway
            # Its ancestors have run, whether we saw that or not.
            news = [place]
            while news:
                if (n := news.pop()) not in self._submitted:
                    self._submitted.add(n)
                    news += self.graph[n].parents
        # Without a graph, the critical path is made up as it goes: the longest of the children of its last node.
        tip = self._path[-1] if self._path else None
        new = [node for node in unlisted if _full_name(node, node.name) not in self._considered]
        if children := [node for node in new if tip is None or tip in (_full_name(node, p) for p in node.parents)]:
            longest = max(children, key=lambda node: (_times(node, estimates, default_s)[0], -node.cluster))
            self._path.append(_full_name(longest, longest.name))
        self._considered = {_full_name(node, node.name) for node in unlisted}
        self._path = [name for name in self._path[:-1] if name in self._considered] + self._path[-1:]

    def standing(self, node: NodeJobs, view: WorkflowView, estimates: Estimates, default_s: float) -> Standing:
        half_s = (node.leeway.deadline - view.began_at) / 2 if node.leeway and node.leeway.deadline else 0
        if (place := self.place(node)) is not None:
            known = self._standings[place]
            # Nodes that wait may be keeping the critical path out of the queue.
            return replace(known, lead_s=0, tail_bound_s=known.tail_bound_s + half_s) if self._throttled else known
        # All that is to come may follow it in one chain, and may take half of the time up to a deadline.
        expected_s, bound_s = _times(node, estimates, default_s)
        rest_s = max(view.to_come * max(bound_s, default_s), half_s) if view.to_come else 0
        return Standing(
            # One that a known file leaves out is a SERVICE or a PROVISIONER, on which all others may depend.
            critical=not self.lacks(node) or _full_name(node, node.name) in self._path,
            tail_s=expected_s,
            tail_bound_s=bound_s + rest_s,
            stages=1 + view.to_come,
        )

    def stages(
        self, view: WorkflowView, ends_at: Mapping[int, float], now: float, *, defers: bool
    ) -> Iterator[tuple[Submission, float, int]]:
        """Each with when it is ready, and how many of its nodes cannot be put off then.

        `ends_at` is by place, for the nodes in the queue: infinity for one that waits.
        """
        self._ran_at = {n: at for n, at in self._ran_at.items() if now - at < SUBMITS_WITHIN_S}
        self._ran_at |= {n: now for n, at in ends_at.items() if at < math.inf}
        if not self._ran_at:
            return
        ends = self._ran_at | dict(ends_at)
        for n, node in enumerate(self.graph):
            # A node that only joins others ends with the last of them.
            if node.done and n not in ends:
                times = [
                    ends.get(p, 0 if p in self._submitted or self.graph[p].done else math.inf) for p in node.parents
                ]
                if at := max(times, default=0):
                    ends[n] = at
        for submission, (ready_at, nodes) in next_stages(self.graph, self._submitted, ends).items():
            # A node's own attributes show only once one like it has been in the queue.
            leeway = self._leeways.get(submission, view.leeway) if defers else None
            pressed = [
                standing
                for standing in map(self._standings.__getitem__, nodes)
                if standing.critical or (start_by(standing, view, leeway) or 0) <= ready_at
            ]
            yield submission, ready_at, len(pressed)


def start_by(standing: Standing, view: WorkflowView, leeway: Leeway | None) -> float | None:
    if not (leeway and leeway.allows):
        return None
    return latest_start(standing, began_at=view.began_at, max_delay_s=leeway.max_delay_s, deadline=leeway.deadline)


def _full_name(node: NodeJobs, name: str) -> str:
    return SUBDAG_SEPARATOR.join((*node.within, name))


def _times(node: NodeJobs, estimates: Estimates, default_s: float) -> tuple[float, float]:
    """As expected, and at most."""
    if estimate := estimates.get(node.submission):
        return estimate.expected_s, max(estimate.bound_s, node.submission.declared_s or 0)
    return (plain_s := node.submission.declared_s or default_s), plain_s
