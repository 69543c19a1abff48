"""A workflow's tasks and the files that pass between them, from WfFormat or generated."""

from graphlib import TopologicalSorter
from pathlib import Path
from random import Random
from typing import NamedTuple

import msgspec
from msgspec import Struct

from overlay.files import cells
from overlay.files.objects import objects
from overlay.files.text import Text, blaming, read_text
from overlay.model.data import Inputs
from overlay.model.resources import Resources
from overlay.model.wording import counted
from overlay.twin.traces import wfformat
from overlay.twin.traces.draft import Draft
from overlay.twin.traces.trace import need_of

MOST_TASKS = 2000
MOST_EDGES = 50_000
MOST_HANDOVERS = 10_000_000  # pairs of a task that reads a file, and one that writes it
NO_FILES = Inputs(files=0)


class Task(NamedTuple):
    id: str
    runtime_s: float  # at speed 1
    need: Resources
    after: dict[str, Inputs]  # the tasks that it waits for, with the files that it reads of each


class Workflow(NamedTuple):
    name: str
    tasks: list[Task]  # each after those that it waits for
    notes: tuple[str, ...] = ()


class _File(Struct):
    """As in `wfformat`, keys arrive in lower case, and numbers as text."""

    id: str | None = None
    name: str | None = None
    link: str = ""
    sizeinbytes: str | None = None


class _Task(Struct):
    id: str | None = None
    name: str | None = None
    inputfiles: tuple[str, ...] | None = None
    outputfiles: tuple[str, ...] | None = None
    files: tuple[_File, ...] | None = None  # in 1.4


class _Graph(Struct):
    tasks: tuple[_Task, ...] = ()
    files: tuple[_File, ...] | None = None
    specification: "_Graph | None" = None


class _Files(NamedTuple):
    reads: dict[str, set[str]]  # by task
    writers: dict[str, list[str]]  # by file
    sizes: dict[str, str | None]


def read_workflow(path: Path) -> Workflow:
    text = read_text(path)
    with blaming(path, text):
        wfformat.read(text, draft := Draft(text))
        jobs = {job.id: job for job in draft.finish("wfformat").jobs}
        if len(jobs) > MOST_TASKS:
            raise ValueError(f"it has {len(jobs):,} tasks, and the solvers take {MOST_TASKS:,}. Give a smaller run")
        _check_edges(sum(len(job.parents) for job in jobs.values()))
        files, tasks = _files(text), []
        if sum(len(files.writers.get(name, ())) for names in files.reads.values() for name in names) > MOST_HANDOVERS:
            raise ValueError(
                f"its files have over {MOST_HANDOVERS:,} pairs of a reader and a writer. Give a smaller run"
            )
        ancestors: dict[str, set[str]] = {}
        for id in TopologicalSorter({job.id: job.parents for job in jobs.values()}).static_order():
            job = jobs[id]
            ancestors[id] = set(job.parents).union(*(ancestors[parent] for parent in job.parents))
            after = dict.fromkeys(job.parents, NO_FILES)
            for name in sorted(files.reads[id]):
                # Of several tasks that write one name, the last has written what is read.
                if writers := [writer for writer in files.writers.get(name, ()) if writer in ancestors[id]]:
                    so_far = after.get(writer := max(writers, key=lambda writer: len(ancestors[writer])), NO_FILES)
                    after[writer] = Inputs(files=so_far.files + 1, size=so_far.size + _size(files, name))
            tasks.append(Task(id, job.runtime_s, need_of(job), after))
        _check_edges(sum(len(task.after) for task in tasks))  # a file may come from further up than a parent
    if not (strays := set[str]().union(*files.reads.values()).difference(files.writers, files.sizes)):
        return Workflow(str(path), tasks)
    stray = (
        f"tasks read {counted(len(strays), 'file')} that nothing lists or writes, such as {cells.quoted(min(strays))}"
    )
    return Workflow(str(path), tasks, (f"{path}: {stray}. Those take no time to transfer, so check their spelling.",))


def example() -> Workflow:
    """One task splits the data, three pipelines of three steps work on it, and one merges."""
    dice = Random(1)

    def task(id: str, *parents: str) -> Task:
        after = {parent: Inputs(size=round(900e6 * dice.random())) for parent in parents}
        return Task(id, round(20 + 280 * dice.random()), Resources(1), after)

    tasks = [task("split")]
    for n in range(3):
        steps = [task(f"align-{n}", "split"), task(f"count-{n}", "split")]
        tasks += [*steps, task(f"fit-{n}", *(step.id for step in steps))]
    return Workflow("example", [*tasks, task("merge", *(f"fit-{n}" for n in range(3)))])


def _check_edges(edges: int) -> None:
    if edges > MOST_EDGES:
        raise ValueError(f"it has {edges:,} dependencies, and the solvers take {MOST_EDGES:,}. Give a smaller run")


def _files(text: Text) -> _Files:
    try:
        (graph,) = (msgspec.convert(found["workflow"], _Graph) for found in objects(text))
    except msgspec.ValidationError as error:
        text.line = 0
        raise ValueError(f"its files are not as in WfFormat 1.4 or 1.5 ({error}). Correct that entry") from None
    listed = graph.specification or graph
    found = _Files({}, {}, {file.id or "": file.sizeinbytes for file in listed.files or ()})
    for task in listed.tasks:
        id = (task.id if graph.specification else task.name) or ""
        found.reads[id], written = set(task.inputfiles or ()), set(task.outputfiles or ())
        for file in task.files or ():
            (written if file.link.lower() == "output" else found.reads[id]).add(name := file.name or file.id or "")
            found.sizes[name] = file.sizeinbytes or found.sizes.get(name)
        for name in written:
            found.writers.setdefault(name, []).append(id)
    return found


def _size(files: _Files, name: str) -> int:
    if (size := files.sizes.get(name)) is None:
        raise ValueError(f"the file {cells.quoted(name)} passes between tasks, and has no sizeInBytes. Give it one")
    place = f"file {cells.quoted(name)}: sizeInBytes"
    return cells.whole(cells.number(size, place), place)
