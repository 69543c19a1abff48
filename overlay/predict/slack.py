"""Each node's slack in its workflow, and how long that and the owner's allowance let it wait."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from overlay.model.estimate import Estimate
from overlay.model.history import Submission
from overlay.model.workflow import Graph, Node, Standing

# A node is all but sure to run for as long as it does with this chance.
SURE = 0.9
# Each stage that is still to come may wait this long for a drone, but all together for at most half of the time.
STAGE_WAIT_S = 600


class _Times(NamedTuple):
    least_s: float
    expected_s: float
    bound_s: float


def standings(graph: Graph, estimates: Mapping[Submission, Estimate | None], default_s: float) -> list[Standing]:
    """For each node. Nodes that have run count with their predicted times, so the critical path stays where it is."""
    known = {submission: _predicted(estimate) for submission, estimate in estimates.items() if estimate}
    times = [_times(node, known, default_s) for node in graph]
    heads, least_ends = [0.0] * len(graph), [0.0] * len(graph)
    for n, node in enumerate(graph):
        heads[n] = max([heads[p] + times[p].expected_s for p in node.parents], default=0)
        least_ends[n] = max([least_ends[p] for p in node.parents], default=0) + times[n].least_s
    tails, bounds, stages = [0.0] * len(graph), [0.0] * len(graph), [0] * len(graph)
    for n in reversed(range(len(graph))):
        tails[n], bounds[n] = tails[n] + times[n].expected_s, bounds[n] + times[n].bound_s
        stages[n] += not graph[n].done
        for p in graph[n].parents:
            tails[p], bounds[p] = max(tails[p], tails[n]), max(bounds[p], bounds[n])
            stages[p] = max(stages[p], stages[n])
    ends = [head + time.expected_s for head, time in zip(heads, times, strict=True)]
    critical, longest_s, least_s = _longest_path(graph, ends), max(ends, default=0), max(least_ends, default=0)
    later: dict[float, float] = {}  # by head
    total = 0.0
    for n in sorted(range(len(graph)), key=lambda n: -heads[n]):
        later.setdefault(heads[n], total)
        total += times[n].expected_s * (submission.cores if (submission := graph[n].submission) else 1)
    return [
        Standing(
            critical=n in critical,
            slack_s=max(0.0, longest_s - heads[n] - tails[n]),
            tail_s=tails[n],
            tail_bound_s=bounds[n],
            lead_s=max(0.0, least_s - bounds[n]),
            stages=stages[n],
            later_core_s=later[heads[n]],
        )
        for n in range(len(graph))
    ]


def latest_start(
    standing: Standing, *, began_at: float, max_delay_s: float | None, deadline: float | None
) -> float | None:
    """The time by which a node must start; None if its owner has allowed no delay.

    The allowance counts from the workflow's submission, so it is spent once, however many nodes wait in turn.
    """
    limits = []
    if max_delay_s is not None:
        limits.append(began_at + max_delay_s + (standing.lead_s if max_delay_s else 0))
    if deadline is not None:
        limits.append(deadline - standing.tail_bound_s)
    if not limits:
        return None
    return min(limits) - min(STAGE_WAIT_S * (standing.stages - 1), max(0.0, min(limits) - began_at) / 2)


def _predicted(estimate: Estimate) -> _Times:
    # Only a model that has been tried on recent jobs is trusted to say how long a job takes at least.
    least_s = estimate.time_with_chance(SURE) if estimate.source == "model" else 0
    return _Times(least_s, estimate.expected_s, estimate.bound_s)


def _times(node: Node, known: Mapping[Submission, _Times], default_s: float) -> _Times:
    if node.done:
        return _Times(0, 0, 0)
    declared_s = node.submission.declared_s if node.submission else None
    times = known.get(node.submission) if node.submission else None
    times = times or _Times(0, declared_s or default_s, declared_s or default_s)
    # Its owner expects that it may fail, so there is time for a second try.
    return times._replace(bound_s=2 * times.bound_s) if node.retries else times


def _longest_path(graph: Graph, ends: Sequence[float]) -> set[int]:
    """Of equals the first, so that of a wide stage only one node is critical."""
    path: set[int] = set()
    among: Sequence[int] = range(len(graph))
    while among:
        path.add(last := min(among, key=lambda n: (-ends[n], n)))
        among = graph[last].parents
    return path
