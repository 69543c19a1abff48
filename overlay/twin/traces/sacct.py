"""Slurm's accounting, as `sacct -P` and `sacct -p` print it."""

import math
import re
from sys import intern

from overlay.files import cells
from overlay.files.table import Table
from overlay.files.text import Text
from overlay.twin.traces.draft import NEVER_STARTED, NO_CORES, NO_RUNTIME, NOT_ENDED, Draft
from overlay.twin.traces.trace import TraceJob

COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct -a -X -P -S now-30days"
    " -o JobID,User,Account,Submit,Start,End,State,Elapsed,Timelimit,NCPUS,NNodes,ReqMem,ReqTRES,"
    "Partition,ConsumedEnergyRaw,JobName"
)
IDS = ("jobid", "jobidraw")
CORES = ("ncpus", "alloccpus", "reqcpus")
TRES = ("reqtres", "alloctres")
NEEDS = {
    "JobID": IDS,
    "Submit": ("submit",),
    "Elapsed": ("elapsed", "elapsedraw", "end"),
    "NCPUS": CORES + TRES,
}
NO_VALUE = {"", "unknown", "none", "n/a", "invalid", "unlimited", "partition_limit"}
# How the states of killed jobs begin, in full and for short.
KILLED = ("CA", "TIMEOUT", "TO", "NODE_FAIL", "NF", "PR", "DEADLINE", "DL", "OUT_OF_ME", "OOM", "REQUEUED", "RQ")
MEGABYTES = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2, "p": 1024**3}

Row = dict[str, str]


def read(text: Text, draft: Draft) -> None:
    table = Table(text, [name for names in NEEDS.values() for name in names])
    # End gives a run time only together with Start.
    usable = set(table.columns) - (set() if "start" in table.columns else {"end"})
    if missing := [need for need, names in NEEDS.items() if usable.isdisjoint(names)]:
        raise ValueError(f"no header with {', '.join(missing)} between | signs. Export the log with: {COMMAND}")
    if usable.isdisjoint(("state", "end")):
        draft.note("There is no State or End column, so jobs that were still running count as ended.")
    for row in table.rows(free_text="jobname"):
        found = _job(row, table, draft)
        if isinstance(found, str):
            draft.left_out[found] += 1
        else:
            draft.add(found, ids_recur=True)


def _job(row: Row, table: Table, draft: Draft) -> TraceJob | str:
    """The job, or why the row is left out."""
    id = row.get("jobid") or row.get("jobidraw", "")
    state = row.get("state", "").upper()
    if not id[:1].isdigit():
        raise ValueError(f"JobID: {cells.quoted(id)} is not a job's id. Remove the row")
    if "." in id:
        return "job step"
    if state in ("PENDING", "PD") or _is_blank(row, "start"):
        return NEVER_STARTED
    if state in ("RUNNING", "R", "SUSPENDED", "S") or _is_blank(row, "end"):
        return NOT_ENDED
    submit = draft.instant(row["submit"], "Submit")
    start = draft.instant(row["start"], "Start") if "start" in row else None
    runtime_s = _seconds(row, table, "elapsed", raw_unit_s=1)
    if runtime_s is None and start is not None and "end" in row:
        runtime_s = draft.instant(row["end"], "End") - start
    if runtime_s is None or runtime_s < 0:
        return NO_RUNTIME
    if runtime_s == 0 and state.startswith("CA"):  # older versions give such a job the time of its cancelling as Start
        return NEVER_STARTED
    tres = _tres(row)
    counts = (_count(cell, table, "NCPUS") for cell in [*map(row.get, CORES), tres.get("cpu")])
    if not (cores := next(filter(None, counts), 0)):
        return NO_CORES
    typed_gpus = (_count(count, table, "gres/gpu") for name, count in tres.items() if name.startswith("gres/gpu:"))
    nodes = row.get("nnodes") or row.get("allocnodes") or tres.get("node")
    memory = tres.get("mem") or row.get("reqmem", "")
    if not nodes and memory.lower().endswith("n"):
        draft.note("There is no NNodes column, so memory per node counts once for each job.")
    return TraceJob(
        id=id,
        submit_s=submit,
        runtime_s=runtime_s,
        cores=cores,
        memory_mb=_memory_mb(memory, cores, _count(nodes, table, "NNodes") or 1),
        gpus=_count(tres.get("gres/gpu"), table, "gres/gpu") or sum(typed_gpus),
        declared_s=math.ceil(_seconds(row, table, "timelimit", raw_unit_s=60) or 0) or None,
        owner=intern(row.get("user") or row.get("uid", "")),
        group=intern(row.get("account") or row.get("group", "")),
        executable=intern(row.get("jobname", "")),
        waited_s=None if start is None else max(0.0, start - submit),
        killed=state.startswith(KILLED),
        joules=_joules(row.get("consumedenergyraw", ""), table),
        machine=intern(row.get("partition", "")),
    )


def _is_blank(row: Row, name: str) -> bool:
    return name in row and row[name].lower() in NO_VALUE


def _seconds(row: Row, table: Table, name: str, raw_unit_s: int) -> float | None:
    if (raw := row.get(f"{name}raw", "")).lower() not in NO_VALUE:
        return float(cells.whole(table.number(raw, f"{name}raw"), f"{name}raw") * raw_unit_s)
    if (cell := row.get(name, "")).lower() in NO_VALUE:
        return None
    if not (clock := re.fullmatch(r"(?:(?:(\d{1,5})-)?(\d{1,5}):)?(\d\d?):(\d\d)", cell)):
        raise ValueError(f"{name}: {cells.quoted(cell)} is not a duration. Write it like 02:30:00 or 1-02:30:00")
    return sum(float(part or 0) * size for part, size in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))


def _joules(cell: str, table: Table) -> float | None:
    # For a counter that could not be read, Slurm prints a number just below 2 ** 64.
    if cell.lower() in NO_VALUE or cell.startswith("184467440737095516"):
        return None
    return max(table.number(cell, "ConsumedEnergyRaw"), 0) or None


def _tres(row: Row) -> Row:
    """Of `cpu=4,mem=8G,gres/gpu=1`. What was requested overrides what was allocated."""
    items = f"{row.get('alloctres', '')},{row.get('reqtres', '')}".lower().split(",")
    return {name.strip(): amount for name, _, amount in (item.partition("=") for item in items)}


def _count(cell: str | None, table: Table, name: str) -> int:
    if not cell:
        return 0
    if cell[-1] in "Kk":  # sacct shortens 2048 to 2K
        return cells.whole(round(cells.number(cell[:-1], name) * 1024, 0), name)
    return cells.whole(table.number(cell, name), name)


def _memory_mb(cell: str, cores: int, nodes: int) -> int:
    """Before Slurm 21.08, a final c or n says that the amount is for each core or node."""
    if cell.lower() in NO_VALUE:
        return 0
    if not (size := re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([kmgtp]?)([cn?]?)", cell.lower())):
        raise ValueError(f"ReqMem: {cells.quoted(cell)} is not a size. Write it like 4000M or 4G")
    return math.ceil(float(size[1]) * MEGABYTES[size[2]] * {"c": cores, "n": nodes}.get(size[3], 1))
