"""From a DAGMan job's attributes to its graph."""

import shlex
from graphlib import TopologicalSorter
from pathlib import Path

from overlay.model.workflow import Graph, Node

SUBDAG_SEPARATOR = "\n"  # which no name of a node can hold


class Unreadable(Exception):
    """Its text gives a kind of cause and at most a line number, and nothing of any file's content or names."""


def read_workflow(*, iwd: str, arguments: str, owner: str, group: str = "") -> Graph:
    """Blocks on the file system. Takes the DAGMan job's Iwd, Arguments and Owner."""
    parents: dict[str, list[str]] = {}
    try:
        words = shlex.split(arguments)
        for line in Path(iwd, words[words.index("-Dag") + 1]).read_text().splitlines():
            command, *names = line.split() or [""]
            if command.upper() == "JOB":
                parents.setdefault(names[0], [])
            elif command.upper() == "PARENT":
                middle = [name.upper() for name in names].index("CHILD")
                for child in names[middle + 1 :]:
                    parents.setdefault(child, []).extend(names[:middle])
        places = {name: n for n, name in enumerate(TopologicalSorter(parents).static_order())}
        return tuple(Node(name=name, parents=tuple(places[p] for p in parents[name])) for name in places)
    except (OSError, ValueError, LookupError):
        raise Unreadable("the DAG file cannot be read") from None
