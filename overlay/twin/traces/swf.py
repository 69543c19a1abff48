"""The Standard Workload Format of the Parallel Workloads Archive. In it, -1 means unknown."""

import math
import re
from functools import lru_cache
from sys import intern

from overlay.files import cells
from overlay.files.text import Text
from overlay.twin.traces.draft import LONGEST_S, NEVER_STARTED, NO_CORES, Draft
from overlay.twin.traces.trace import TraceJob

FIELDS = 18
FAILED, CANCELLED = "0", "5"
PARTIAL_RUNS = ("2", "3", "4")  # statuses; another row sums these up


def read(text: Text, draft: Draft) -> None:
    # Most values repeat, so this is faster and lets the jobs share them.
    number = lru_cache(2**14)(cells.number)
    for line in text.lines():
        if line.lstrip().startswith((";", "#")):
            if start := re.match(r"[\s;#]*UnixStartTime\s*:([^;]*)", line, re.IGNORECASE):
                draft.epoch = 0.0 if start[1].strip() == "0" else draft.instant(start[1].strip(), "UnixStartTime")
            continue
        if not (row := line.replace(";", " ").split()):
            continue
        if len(row) != FIELDS:
            raise ValueError(f"the row has {len(row)} fields. SWF has {FIELDS}, with -1 for unknown; a comment needs ;")
        submit_s, runtime_s = cells.number(row[1], "submit time"), number(row[3], "run time")
        if (cores := number(row[7], "requested processors")) <= 0:
            cores = number(row[4], "allocated processors")
        if row[10] in PARTIAL_RUNS:
            draft.left_out["part of another row's job"] += 1
        elif runtime_s < 0:
            draft.left_out[NEVER_STARTED] += 1
        elif cores <= 0:
            draft.left_out[NO_CORES] += 1
        elif submit_s < 0:
            draft.left_out["no submit time recorded"] += 1
        elif submit_s > LONGEST_S:
            raise ValueError(f"submit time: {submit_s:.0f} s is over ten years. Count it from UnixStartTime")
        else:
            waited_s, declared_s = number(row[2], "wait time"), number(row[8], "requested time")
            kb_per_core = number(row[9], "requested memory")
            cpu_s = number(row[5], "CPU time")  # the mean of its cores
            job = TraceJob(
                id=row[0],
                submit_s=submit_s,
                runtime_s=runtime_s,
                cores=cells.whole(cores, "processors"),
                memory_mb=math.ceil(kb_per_core * cores / 1024) if kb_per_core > 0 else 0,
                declared_s=math.ceil(declared_s) if declared_s > 0 else None,
                owner=_name(row[11]),
                group=_name(row[12]),
                executable=_name(row[13]),
                waited_s=waited_s if waited_s >= 0 else None,
                killed=row[10] == CANCELLED or (row[10] == FAILED and 0 < declared_s <= runtime_s),
                cpu_s=cpu_s * cores if cpu_s >= 0 else None,
            )
            draft.add(job)
    if draft.epoch is None:
        draft.epoch = 0.0
        draft.note("The header has no UnixStartTime, so the trace starts on 1970-01-01.")


def _name(field: str) -> str:
    return "" if field == "-1" else intern(field)
