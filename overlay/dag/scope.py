"""The commands of one DAG file or splice, with the files that it includes."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from overlay.dag.draft import BYSTANDERS, Draft, Vertex
from overlay.dag.files import Files, join
from overlay.dag.limits import LONGEST_NAME, MOST, MOST_DEPTH, PastLimit
from overlay.dag.syntax import NODES, Command, Variable, commands, variables

_WORDS = "variables and names in commands"
_ON_NODES = ("PARENT", "VARS", "RETRY", "DONE", "PIN_IN", "PIN_OUT", "CONNECT")


@dataclass
class Dagman:
    """What the files of one DAGMan process share."""

    files: Files
    draft: Draft
    within: str
    use_dag_dir: bool
    places: dict[str, int] = field(default_factory=dict)  # by DAGNodeName


class Scope:
    def __init__(self, dagman: Dagman, number: str, splices: str = "") -> None:
        """`number` is like "0." if DAGMan was given several files, and `splices` like "outer+inner+"."""
        self._dagman, self._draft, self._tally = dagman, dagman.draft, dagman.files.tally
        self._number, self._prefix = number, splices + number
        self._own: list[Vertex] = []
        self._all_nodes: list[Vertex] = []
        self._descriptions: dict[str, list[str]] = {}
        self._splices: dict[str, Scope] = {}
        self._pins: dict[str, dict[str, list[int]]] = {"PIN_IN": defaultdict(list), "PIN_OUT": defaultdict(list)}
        self._later: list[tuple[Command, int]] = []  # each with the number of nodes that ALL_NODES then means
        self._first: list[int] = []  # of a splice: the nodes that follow its parents
        self._last: list[int] = []  # and those that its children follow

    def read(self, directory: str, path: str, depth: int) -> None:
        self._declare(directory, path, depth)
        for command, count in self._later:
            self._apply(command, count)
        self._later.clear()
        for vertex in self._own:
            if vertex.kind != "SUBDAG" and isinstance(vertex.source, str):
                vertex.source = self._descriptions.get(vertex.source, vertex.source)

    def _declare(self, directory: str, path: str, depth: int) -> None:
        """Like DAGMan, take a file's nodes first, so that other commands may come before them."""
        if depth > MOST_DEPTH:
            raise PastLimit(f"DAG files name each other in a cycle, or nest more than {MOST_DEPTH} deep")
        self._tally.count("DAG files")
        path = join(directory, path)
        text = self._dagman.files.read(path)
        if self._dagman.use_dag_dir:
            directory = posixpath.dirname(path)
        others = []
        for command in commands(text):
            if command.keyword in (*NODES, "SUBDAG"):
                self._add_node(command, directory)
            elif command.keyword == "SPLICE":
                self._add_splice(command, directory, depth)
            elif command.keyword == "SUBMIT-DESCRIPTION" and command.block is not None:
                self._descriptions.setdefault(command.words(2, 2)[0], command.block)
            elif command.keyword in (*_ON_NODES, "INCLUDE"):
                others.append(command)
        for command in others:
            if command.keyword == "INCLUDE":
                self._declare(directory, command.words(1, 1)[0], depth + 1)
            else:
                self._later.append((command, len(self._all_nodes)))

    def _add_node(self, command: Command, directory: str) -> None:
        words = command.words(3, 7)[1:] if command.keyword == "SUBDAG" else command.words(2, 6)
        name, source, *options = words
        directory, flags = _options(command, directory, options)
        vertex = Vertex(
            kind=command.keyword,
            name=self._new_name(command, name),
            within=self._dagman.within,
            directory=directory,
            source=source if command.block is None else command.block,
            done=bool(flags),
        )
        self._dagman.places[vertex.name] = self._draft.add(vertex)
        self._own.append(vertex)
        if command.block is not None:
            self._descriptions.setdefault(name, command.block)
        if command.keyword not in ("FINAL", *BYSTANDERS):
            self._all_nodes.append(vertex)

    def _add_splice(self, command: Command, directory: str, depth: int) -> None:
        name, path, *options = command.words(2, 4)
        directory, start = _options(command, directory, options)[0], len(self._draft.vertices)
        self._tally.count("bytes", len(self._prefix) + len(directory))
        splice = self._splices[name] = Scope(self._dagman, self._number, f"{self._new_name(command, name)}+")
        splice.read(directory, path, depth + 1)
        splice._first, splice._last = self._draft.ends(start)

    def _new_name(self, command: Command, name: str) -> str:
        if len(full := self._prefix + name) > LONGEST_NAME:
            raise command.fault(f"makes a name of more than {LONGEST_NAME:,} characters")
        if name in self._splices or full in self._dagman.places:
            raise command.fault("uses a name for the second time")
        return full

    def _apply(self, command: Command, count: int) -> None:
        match command.keyword:
            case "PARENT":
                self._link(command)
            case "VARS":
                self._tally.count(_WORDS, command.rest.count('"') // 2)
                name, found = variables(command)
                for vertex in self._named(command, name, count, len(found)):
                    for key, variable in found.items():
                        # DAGMan keeps the PREPEND or APPEND of the first time that a variable is set.
                        earlier = vertex.variables.get(key)
                        vertex.variables[key] = Variable(variable.value, earlier.appended) if earlier else variable
            case "RETRY":
                name, retries, *_ = command.words(2, 4)
                if not (retries.isascii() and retries.isdigit() and len(retries) <= 10):
                    raise command.fault("has no number of retries")
                for vertex in self._named(command, name, count, 1):
                    vertex.retries = int(retries)
            case "DONE":
                # DAGMan only warns of a node that it does not know.
                if (place := self._dagman.places.get(self._prefix + command.words(1, 1)[0])) is not None:
                    self._draft.vertices[place].done = True
            case "CONNECT":
                before, after = (self._splices.get(name) for name in command.words(2, 2))
                if not before or not after or before._pins["PIN_OUT"].keys() != after._pins["PIN_IN"].keys():
                    raise command.fault("connects splices that are not defined, or whose pins differ")
                for pin, parents in before._pins["PIN_OUT"].items():
                    self._draft.link(parents, after._pins["PIN_IN"][pin])
            case _:
                name, pin = command.words(2, 2)
                self._pins[command.keyword][pin.lstrip("0")].append(self._place(command, name))

    def _link(self, command: Command) -> None:
        names = command.rest.split(maxsplit=MOST[_WORDS])
        self._tally.count(_WORDS, len(names))
        middle = next((n for n, name in enumerate(names) if name.upper() == "CHILD"), 0)
        if not 0 < middle < len(names) - 1:
            raise command.fault("lacks parents or children")
        splices = self._splices
        self._draft.link(
            [splices[name]._exit if name in splices else self._place(command, name) for name in names[:middle]],
            [splices[name]._entry if name in splices else self._place(command, name) for name in names[middle + 1 :]],
        )

    @cached_property
    def _entry(self) -> int:
        self._draft.link([entry := self._draft.join()], self._first)
        return entry

    @cached_property
    def _exit(self) -> int:
        return self._draft.join(self._last)

    def _named(self, command: Command, name: str, count: int, settings: int) -> list[Vertex]:
        if name.upper() != "ALL_NODES":
            return [self._draft.vertices[self._place(command, name)]]
        self._tally.count(_WORDS, settings * count)
        return self._all_nodes[:count]

    def _place(self, command: Command, name: str) -> int:
        if (place := self._dagman.places.get(self._prefix + name)) is None:
            raise command.fault("names a node that is not defined")
        if command.keyword not in ("VARS", "RETRY") and self._draft.vertices[place].kind in ("FINAL", *BYSTANDERS):
            raise command.fault("gives a parent or child to a node that can have none")
        return place


def _options(command: Command, directory: str, words: list[str]) -> tuple[str, set[str]]:
    """The directory after DIR, and which of NOOP and DONE are given."""
    flags = set()
    remaining = iter(words)
    for word in map(str.upper, remaining):
        if word == "DIR" and (path := next(remaining, "")):
            directory = join(directory, path)
        elif word in ("NOOP", "DONE"):
            flags.add(word)
        else:
            raise command.fault("has a word other than DIR with a directory, NOOP and DONE")
    return directory, flags
