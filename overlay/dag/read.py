"""From a DAGMan job's attributes to its graph."""

from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from overlay.dag.draft import Draft, Vertex
from overlay.dag.files import Closed, Files, join
from overlay.dag.limits import PastLimit, Unreadable
from overlay.dag.scope import Dagman, Scope
from overlay.dag.submissions import Submitter
from overlay.dag.syntax import commands, split_arguments
from overlay.model.history import Submission
from overlay.model.workflow import Graph, Node

__all__ = ["SUBDAG_SEPARATOR", "Unreadable", "read_workflow"]

SUBDAG_SEPARATOR = " > "  # no name of a node holds a blank
LAST_RESCUE = 999
# The search for the newest rescue DAG ends when so many numbers in a row are missing.
RESCUE_GAP = 10


class _Options(NamedTuple):
    """Those that DAGMan passes on to a SUBDAG."""

    use_dag_dir: bool
    auto_rescue: bool
    rescue_from: int


def read_workflow(*, iwd: str, arguments: str, owner: str, group: str = "", user: str = "") -> Graph:
    """Takes the DAGMan job's Iwd, Arguments, Owner, AcctGroup and AcctGroupUser. It waits for the file system."""
    words = split_arguments(arguments)
    pairs = [(flag.lower(), value) for flag, value in pairwise([*words, ""])]
    if not (paths := [value for flag, value in pairs if flag == "-dag"]) or not iwd.startswith("/"):
        raise Unreadable("the job names no DAG file")
    flags = dict(pairs)
    rescue_from = flags.get("-dorescuefrom", "")[:3]
    options = _Options(
        "-usedagdir" in flags, flags.get("-autorescue") != "0", int(rescue_from) if rescue_from.isdecimal() else 0
    )
    files = Files(owner)
    draft = Draft(files.tally)
    _read(Dagman(files, draft, "", options.use_dag_dir), iwd, paths, options, 0)
    return _graph(draft, Submitter(owner, group, user))


def _read(dagman: Dagman, directory: str, paths: list[str], options: _Options, depth: int) -> None:
    draft, start = dagman.draft, len(dagman.draft.vertices)
    for n, path in enumerate(paths):
        Scope(dagman, f"{n}." if len(paths) > 1 else "").read(directory, path, depth)
    if not dagman.places:
        raise Unreadable("the DAG file has no node")
    rescue = _rescue(dagman.files, join(directory, paths[0]) + ("_multi" if len(paths) > 1 else ""), options)
    for command in commands(rescue):
        if command.keyword == "DONE" and command.rest in dagman.places:
            draft.vertices[dagman.places[command.rest]].done = True
    if finals := [n for n in dagman.places.values() if draft.vertices[n].kind == "FINAL"]:
        draft.link([n for n in draft.ends(start)[1] if draft.vertices[n].kind != "FINAL"], finals)
    for place in dagman.places.values():
        if (vertex := draft.vertices[place]).kind == "SUBDAG" and not vertex.done:
            _expand(dagman, vertex, options, depth + 1)


def _rescue(files: Files, stem: str, options: _Options) -> str:
    """The text of the rescue DAG that DAGMan starts from, if any."""
    number = options.rescue_from
    if not number and options.auto_rescue:
        for tried in range(1, LAST_RESCUE + 1):
            if tried > number + RESCUE_GAP:
                break
            if files.offers(f"{stem}.rescue{tried:03}"):
                number = tried
    with suppress(Closed):
        return files.read(f"{stem}.rescue{number:03}") if number else ""
    return ""


def _expand(outer: Dagman, vertex: Vertex, options: _Options, depth: int) -> None:
    """Put a SUBDAG's nodes in its place, and let it join their ends. A file that is still to be written is no fault."""
    draft, start = outer.draft, len(outer.draft.vertices)
    inner = Dagman(outer.files, draft, f"{vertex.within}{vertex.name}{SUBDAG_SEPARATOR}", options.use_dag_dir)
    try:
        _read(inner, vertex.directory, [str(vertex.source)], options, depth)
    except PastLimit:
        raise
    except Unreadable:
        del draft.vertices[start:]
        return
    first, last = draft.ends(start)
    draft.link(vertex.parents, first)
    vertex.parents = last or vertex.parents
    vertex.kind, vertex.name, vertex.within, vertex.retries, vertex.done = "", "", "", 0, True


def _graph(draft: Draft, submitter: Submitter) -> Graph:
    places = {old: new for new, old in enumerate(draft.order())}
    return tuple(
        Node(
            name=vertex.within + vertex.name,
            parents=tuple(sorted({places[parent] for parent in vertex.parents})),
            submission=_submission(vertex, submitter),
            done=vertex.done,
            retries=vertex.retries,
        )
        for vertex in map(draft.vertices.__getitem__, places)
    )


def _submission(vertex: Vertex, submitter: Submitter) -> Submission | None:
    if vertex.done or vertex.kind == "SUBDAG":
        return None
    return submitter.submission(vertex.name, vertex.directory, vertex.source, vertex.variables)
