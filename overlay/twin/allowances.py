"""The delay that each simulated job allows, alone or as a node of a workflow."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from overlay.config.delays import default_delay_s
from overlay.model.workflow import Stage, Standing
from overlay.predict.slack import latest_start
from overlay.setup import Setup
from overlay.twin.traces.trace import Trace, TraceJob, need_of
from overlay.twin.workflows import Estimates, Workflow, Workflows

# Jobs are in different classes if their latest starts differ by this share of their allowance.
CLASS_SHARE = 1 / 8


class Terms(NamedTuple):
    start_by: float | None
    standing: Standing | None
    sort: tuple[object, ...]  # what its class has in common


def delays_by_group(setup: Setup, trace: Trace, max_delay_s: float) -> dict[str, float]:
    defaults = setup.config.jobs.max_delays_s
    return {group: max_delay_s or default_delay_s(defaults, group) or 0 for group in {job.group for job in trace.jobs}}


class Allowances:
    def __init__(self, setup: Setup, trace: Trace, estimates: Estimates, max_delay_s: float, *, defers: bool) -> None:
        """For a policy that `defers` nothing, no job allows a delay, but every node has its standing."""
        self._defers = defers
        self._trace, self._default_s = trace, setup.default_runtime_s
        self._delays_s = delays_by_group(setup, trace, max_delay_s)
        self.any = defers and any(self._delays_s.values())
        self.workflows = Workflows(trace, estimates, self._default_s)
        self._nodes: dict[str, tuple[Workflow, int]] = {}  # by stage: the one with which it counts as having come

    def enter(self, index: int, ready_at: float) -> Terms | None:
        job = self._trace.jobs[index]
        delay_s = self._delays_s[job.group]
        flow, standing = self.workflows.enter(index, ready_at) if job.workflow else (None, None)
        if not self._defers:
            return Terms(None, standing, (job.workflow, standing.critical, _tier(standing))) if standing else None
        if not delay_s:
            return None
        if flow is None or standing is None:
            return Terms(ready_at + delay_s, None, (delay_s, ready_at // (CLASS_SHARE * delay_s)))
        start_by = _start_by(flow, standing, delay_s)
        sort = job.workflow, standing.critical, start_by // (CLASS_SHARE * delay_s), _tier(standing)
        return Terms(start_by, standing, sort)

    def stages(
        self, now: float, ends_at: Mapping[int, float], shapes_for: Callable[[TraceJob], tuple[str, ...]]
    ) -> Iterator[Stage]:
        """Those that will not be put off."""
        self._nodes.clear()
        for name, flow in self.workflows.begun.items():
            for submission, (ready_at, places) in flow.stages(ends_at).items():
                job, estimate = self._trace.jobs[flow.indices[places[-1]]], flow.estimates[submission]
                delay_s = self._delays_s[job.group]
                if delay_s and _start_by(flow, flow.standings[places[-1]], delay_s) > ready_at:
                    continue
                runtime_s = job.declared_s or self._default_s
                self._nodes[key := f"stage-{name}-{min(places)}"] = flow, places[0]
                yield Stage(
                    id=key,
                    ready_at=ready_at,
                    count=len(places),
                    need=need_of(job),
                    runtime_s=runtime_s,
                    expected_s=estimate.expected_s if estimate else runtime_s,
                    shapes=shapes_for(job),
                )

    def is_to_come(self, stage: Stage) -> bool:
        flow, place = self._nodes[stage.id]
        return place not in flow.submitted


def _tier(standing: Standing) -> int:
    """Nodes with twice as far to go are told apart, for the policies that go by that."""
    return math.frexp(standing.tail_s)[1]


def _start_by(flow: Workflow, standing: Standing, delay_s: float) -> float:
    return latest_start(standing, began_at=flow.began_at, max_delay_s=delay_s, deadline=None) or flow.began_at
