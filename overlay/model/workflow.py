"""A workflow's graph, and a job's place in it."""

from msgspec import Struct

from overlay.model.history import Submission
from overlay.model.resources import Resources


class Node(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    parents: tuple[int, ...] = ()  # their places in the graph, which all come before its own
    submission: Submission | None = None  # None if unknown
    done: bool = False  # it will not run: it is marked so, or only joins others
    retries: int = 0  # how often it is run again if it fails


Graph = tuple[Node, ...]


class Standing(Struct, frozen=True, kw_only=True, gc=False):
    """Of a node in its workflow. Times are for a machine of speed 1."""

    critical: bool = False  # it is on the one path that is expected to take longest
    slack_s: float = 0.0  # by which its longest path is expected to be shorter than that one
    tail_s: float = 0.0  # from its start to the workflow's end, as expected
    tail_bound_s: float = 0.0  # likewise, if each node takes its bound
    lead_s: float = 0.0  # the workflow is all but sure to take this much longer than `tail_bound_s`
    stages: int = 1  # the most nodes that follow each other from it on
    later_core_s: float = 0.0  # the work that is expected to begin after it has


class Stage(Struct, frozen=True, kw_only=True):
    """Alike jobs that a workflow is expected to submit, once the parents that are running have ended."""

    id: str  # no class of waiting jobs has the same
    ready_at: float
    count: int
    need: Resources  # of one job
    runtime_s: float  # declared, or the default
    expected_s: float
    shapes: tuple[str, ...]  # keys of those that are likely to match them
