"""The wide stages that a workflow is about to submit."""

from collections.abc import Container, Mapping

from overlay.model.history import Submission
from overlay.model.workflow import Graph

WIDE_CORES = 8


def next_stages(
    graph: Graph, submitted: Container[int], ends_at: Mapping[int, float]
) -> dict[Submission, tuple[float, list[int]]]:
    """The nodes that wait only for running ones, and when half of them will be ready, if they are many.

    `submitted` are the nodes that have been in the queue, and `ends_at` has all that are there still: a running one
    with its expected end, and one that waits with infinity.
    """
    ready: dict[Submission, list[tuple[float, int]]] = {}
    for n, node in enumerate(graph):
        if n in submitted or node.done or node.submission is None:
            continue
        if all(p in submitted or graph[p].done for p in node.parents):
            at = max([ends_at[p] for p in node.parents if p in ends_at], default=float("inf"))
            if at < float("inf"):
                ready.setdefault(node.submission, []).append((at, n))
    stages = {}
    for submission, nodes in ready.items():
        if len(nodes) > 1 and len(nodes) * submission.cores >= WIDE_CORES:
            nodes.sort()
            at = nodes[len(nodes) // 2][0]
            stages[submission] = at, [n for ready_at, n in nodes if ready_at <= at]
    return stages
