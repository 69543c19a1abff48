"""What nodes are judged by. A node is given by its key, SITE/NODE."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from overlay.model.history import Submission

# A job that lasts this long has not been eaten, however it ends. drones/brake.sh has the same figure.
QUICK_S = 60
MOST_ALIKE = 200

Kind = tuple[str, int, int, int]
Result = Literal["done", "failed", "cut"]  # cut: removed or evicted
Fate = Literal["lives", "left", "died"]


class Attempt(NamedTuple):
    node: str
    job: str
    owner: str
    kind: Kind | None  # None if only its drone has told of it
    shape: str
    started_at: float
    ended_at: float | None  # None for one that has run for QUICK_S, and goes on
    result: Result = "done"

    @property
    def did_well(self) -> bool:
        return self.ended_at is None or self.result == "done" or self.ended_at - self.started_at >= QUICK_S


class Life(NamedTuple):
    """Of a drone on one node."""

    node: str
    drone: str
    shape: str
    started_at: float
    until: float  # its end, or now
    fate: Fate
    owners: frozenset[str] = frozenset()  # whose jobs it ran


class Finding(NamedTuple):
    cause: str
    sure: bool  # else it is a suspect: its peers are to have a turn before it gets another


def kind_of(submission: Submission) -> Kind:
    program = f"{submission.executable} reduced" if submission.reduced else submission.executable
    return program, submission.cores, submission.gpus, submission.memory_mb


def site_of(node: str) -> str:
    return node.partition("/")[0]


class Attempts:
    """The last of each owner and kind."""

    def __init__(self) -> None:
        self._kept: dict[str, dict[Kind | None, dict[tuple[str, str], Attempt]]] = {}

    def add(self, attempt: Attempt) -> Attempt:
        """Returns all that is known of it: a drone may tell of a failure before the history does, or after."""
        kinds, key = self._kept.setdefault(attempt.owner, {}), (attempt.node, attempt.job)
        if attempt.kind is None:
            attempt = attempt._replace(kind=next((kind for kind in kinds if key in kinds[kind]), None))
        kinds.get(None, {}).pop(key, None)
        alike = kinds.setdefault(attempt.kind, {})
        alike[key] = attempt
        if len(alike) > MOST_ALIKE:
            del alike[next(iter(alike))]
        return attempt

    def beside(self, node: str, owner: str, kinds: Sequence[Kind | None] | None = None) -> Iterator[Attempt]:
        """On other nodes."""
        kept = self._kept.get(owner, {})
        for kind in kept if kinds is None else kinds:
            yield from (attempt for attempt in kept.get(kind, {}).values() if attempt.node != node)

    def forget(self, *, node: str = "", before: float = 0) -> None:
        for owner, kinds in list(self._kept.items()):
            for kind, alike in list(kinds.items()):
                kinds[kind] = {key: a for key, a in alike.items() if a.node != node and a.started_at >= before}
                if not kinds[kind]:
                    del kinds[kind]
            if not kinds:
                del self._kept[owner]
