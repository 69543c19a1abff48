"""One run of a workflow, in WfCommons' WfFormat 1.4 or 1.5."""

import math
from sys import intern

import msgspec
from msgspec import Struct

from overlay.files import cells
from overlay.files.objects import objects
from overlay.files.text import Text
from overlay.model.wording import moment
from overlay.twin.traces.draft import Draft
from overlay.twin.traces.trace import TraceJob


class _Command(Struct):
    program: str | None = None
    arguments: object = None


class _Task(Struct):
    """Keys arrive in lower case, and numbers as text."""

    id: str | None = None
    name: str | None = None
    category: str | None = None
    parents: tuple[str, ...] | None = None
    children: tuple[str, ...] | None = None
    runtimeinseconds: str | None = None
    corecount: str | None = None
    cores: str | None = None
    memoryinbytes: str | None = None
    command: _Command | None = None


class _Part(Struct):
    tasks: tuple[_Task, ...] = ()
    executedat: str | None = None


class _Workflow(_Part):
    """1.4 has the tasks here. 1.5 splits them into the graph and what was measured."""

    specification: _Part | None = None
    execution: _Part | None = None


class _Instance(Struct):
    workflow: _Workflow
    name: str | None = None
    createdat: str | None = None


def read(text: Text, draft: Draft) -> None:
    try:
        instances = [msgspec.convert(found, _Instance) for found in objects(text)]
    except msgspec.ValidationError as error:
        text.line = 0
        raise ValueError(f"this is not WfFormat 1.4 or 1.5 ({error}). Correct that entry") from None
    if len(instances) != 1:
        raise ValueError(f"the file holds {len(instances)} workflows. Keep one in each file")
    instance, workflow = instances[0], instances[0].workflow
    if workflow.specification:
        execution = workflow.execution or _Part()
        measured: dict[str | None, _Task] = {}
        for task in execution.tasks:
            if measured.setdefault(task.id, task) != task:
                raise ValueError(f"task {cells.quoted(task.id or '')} has two records of its run. Keep one")
        tasks = [(task.id or "", task, measured.get(task.id, task)) for task in workflow.specification.tasks]
    else:
        execution = workflow
        tasks = [(task.name or "", task, task) for task in workflow.tasks]
    submit = _submitted(execution.executedat or "", instance.createdat or "", draft)
    parents = {id: dict.fromkeys(task.parents or ()) for id, task, _ in tasks}
    for id, task, _ in tasks:
        for child in task.children or ():
            if child not in parents:
                raise ValueError(
                    f"the child {cells.quoted(child)} of {cells.quoted(id)} is not a task. Add or remove it"
                )
            parents[child][id] = None
    for id, task, run in tasks:
        place = f"task {cells.quoted(id)}"
        if run.runtimeinseconds is None:
            raise ValueError(f"{place} has no runtimeInSeconds. Use the record of a run, in WfFormat 1.4 or 1.5")
        if run.memoryinbytes:
            draft.note("WfFormat records the memory that a task used; that is taken as its request.")
        # Nextflow puts a whole script where others name the program.
        program = ((run.command and run.command.program) or "").split()
        words = run.command.arguments if run.command and isinstance(run.command.arguments, list) else []
        job = TraceJob(
            id=id,
            submit_s=submit,
            runtime_s=cells.number(run.runtimeinseconds, f"{place}: runtimeInSeconds"),
            cores=math.ceil(cells.number(run.corecount or run.cores or "1", f"{place}: coreCount")) or 1,
            memory_mb=max(0, math.ceil(cells.number(run.memoryinbytes or "0", f"{place}: memoryInBytes") / 2**20)),
            executable=intern(program[0] if len(program) == 1 else task.category or task.name or ""),
            workflow=instance.name or "workflow",
            parents=tuple(parents[id]),
            arguments=" ".join(str(word) for word in words if not isinstance(word, list | dict)),
        )
        draft.add(job)


def _submitted(executed_at: str, created_at: str, draft: Draft) -> float:
    """Published files have dates like 03-04-21, which cannot be read with certainty, and need not stop a replay."""
    try:
        return draft.instant(executed_at, "executedAt")
    except ValueError:
        try:
            time = draft.instant(created_at, "createdAt")
        except ValueError:
            time = 0.0
    draft.note(f"executedAt {cells.quoted(executed_at)} is not an ISO time, so the workflow starts at {moment(time)}.")
    return time
