"""A graph while it is read: nodes in any order, which are known by their places in one list."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from msgspec import Struct

from overlay.dag.limits import Tally, Unreadable
from overlay.dag.syntax import Variable

# They run beside the workflow, which does not wait for their end, and are left out of its graph.
BYSTANDERS = ("SERVICE", "PROVISIONER")


class Vertex(Struct, kw_only=True, gc=False):
    kind: str = ""  # the command that made it; "" for one that only joins others
    name: str = ""  # as its own DAGMan has it
    within: str = ""  # the SUBDAGs around it
    directory: str = ""
    source: str | list[str] = ""  # its submit file, inline description or DAG file
    variables: dict[str, Variable] = {}
    parents: list[int] = []
    retries: int = 0
    done: bool = False


class Draft:
    def __init__(self, tally: Tally) -> None:
        self.vertices: list[Vertex] = []
        self._tally = tally

    def add(self, vertex: Vertex) -> int:
        self._tally.count("nodes")
        self._tally.count("bytes", len(vertex.within) + len(vertex.name) + len(vertex.directory))
        self.vertices.append(vertex)
        return len(self.vertices) - 1

    def join(self, parents: Sequence[int] = ()) -> int:
        self._tally.count("edges", len(parents))
        return self.add(Vertex(done=True, parents=list(parents)))

    def link(self, parents: Sequence[int], children: Sequence[int]) -> None:
        if len(parents) * len(children) > len(parents) + len(children):
            parents = [self.join(parents)]
        self._tally.count("edges", len(parents) * len(children))
        for child in children:
            self.vertices[child].parents += parents

    def ends(self, start: int) -> tuple[list[int], list[int]]:
        """Of the nodes from this place on, those without parents and those without children."""
        places = [n for n in range(start, len(self.vertices)) if self.vertices[n].kind not in BYSTANDERS]
        inner = {parent for n in places for parent in self.vertices[n].parents}
        return [n for n in places if not self.vertices[n].parents], [n for n in places if n not in inner]

    def order(self) -> list[int]:
        parents = {n: vertex.parents for n, vertex in enumerate(self.vertices) if vertex.kind not in BYSTANDERS}
        try:
            return list(TopologicalSorter(parents).static_order())
        except CycleError:
            raise Unreadable("the graph has a cycle") from None
