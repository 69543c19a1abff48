"""Our own CSV format: a row for each job."""

import math
from sys import intern

from msgspec.structs import replace

from overlay.files import cells
from overlay.files.table import Table
from overlay.files.text import Text
from overlay.model.data import Inputs
from overlay.model.mode import checked_mode
from overlay.twin.traces.draft import Draft
from overlay.twin.traces.trace import TraceJob

REQUIRED = ("job", "submit", "runtime", "cores")
COLUMNS: tuple[str, ...] = (
    *REQUIRED,
    "declared",
    "memory_mb",
    "gpus",
    "user",
    "group",
    "executable",
    "workflow",
    "parents",
)
COLUMNS += ("arguments", "waited", "killed", "cpu_s", "joules", "machine", "input_mb", "input_files", "input_sites")
MODE = ("reduced_runtime", "reduced_quality", "min_quality")
COLUMNS += ("machine_count", "deadline", *MODE)
ANSWERS = dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("", "0", "false", "no"), False)


def read(text: Text, draft: Draft) -> None:
    table = Table(text, COLUMNS)
    for name in REQUIRED:
        table.require(name, f"A CSV trace needs the columns {', '.join(REQUIRED)}")
    table.refuse_repeats(COLUMNS)
    if unknown := [cells.quoted(name) for name in table.columns if name and name not in COLUMNS]:
        draft.note(f"These columns are not used: {', '.join(unknown[:20])}.")

    def optional(row: dict[str, str], name: str) -> float:
        if (value := table.number(row.get(name) or "0", name)) < 0:
            raise ValueError(f"{name}: {value:g} is negative. Leave the cell empty if the value is unknown")
        return value

    def inputs(row: dict[str, str]) -> Inputs | None:
        sites = sorted(set(row.get("input_sites", "").lower().replace(",", " ").replace(";", " ").split()))
        files = cells.whole(optional(row, "input_files"), "input_files")
        if not (size_mb := optional(row, "input_mb")):
            if (sites or files) and not row.get("input_mb"):
                raise ValueError("input_mb: the job has inputs, but no size. Give it, or empty the other input cells")
            return None
        return Inputs(files=files or 1, size=size_mb * 2**20, held=tuple((intern(site), 1.0) for site in sites))

    for row in table.rows():
        if (killed := ANSWERS.get(row.get("killed", "").lower())) is None:
            raise ValueError(f"killed: {cells.quoted(row['killed'])} is neither yes nor no. Write 1 or 0")
        job = TraceJob(
            id=intern(row["job"]),
            submit_s=draft.instant(row["submit"], "submit"),
            runtime_s=table.number(row["runtime"], "runtime"),
            cores=cells.whole(table.number(row["cores"], "cores"), "cores"),
            memory_mb=math.ceil(optional(row, "memory_mb")),
            gpus=cells.whole(optional(row, "gpus"), "gpus"),
            declared_s=math.ceil(optional(row, "declared")) or None,
            owner=intern(row.get("user", "")),
            group=intern(row.get("group", "")),
            executable=intern(row.get("executable", "")),
            workflow=intern(row.get("workflow", "")),
            parents=tuple(dict.fromkeys(map(intern, row.get("parents", "").split()))),
            waited_s=optional(row, "waited") if row.get("waited") else None,
            killed=killed,
            arguments=row.get("arguments", ""),
            cpu_s=optional(row, "cpu_s") if row.get("cpu_s") else None,
            joules=optional(row, "joules") or None,
            machine=intern(row.get("machine", "")),
            inputs=inputs(row) if row.get("input_mb") or row.get("input_files") or row.get("input_sites") else None,
        )
        if machines := cells.whole(optional(row, "machine_count"), "machine_count") if row.get("machine_count") else 0:
            if job.inputs:
                raise ValueError("input_mb: a parallel job's inputs are not simulated. Empty the cell")
            job = replace(job, machines=machines)
        if row.get("deadline"):
            if (due_in_s := draft.instant(row["deadline"], "deadline") - job.submit_s) <= 0:
                raise ValueError("deadline: it is not after the submission. Give a time, as in submit")
            job = replace(job, due_in_s=due_in_s)
        if any(map(row.get, MODE)):
            runtime, quality, least = (table.number(row[name], name) if row.get(name) else None for name in MODE)
            job = replace(job, mode=checked_mode((runtime, quality, least), MODE))
        draft.add(job)
