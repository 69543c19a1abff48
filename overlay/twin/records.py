"""What a simulated run leaves behind. Times are seconds from the trace's start."""

import csv
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from overlay.model.snapshot import PolicySettings
from overlay.model.wording import counted
from overlay.twin.traces.trace import Trace
from overlay.twin.world import World


class DroneRecord(NamedTuple):
    drone: str
    site: str
    shape: str
    requested: float
    started: float | None  # None if it was cancelled first
    ended: float


class Attempt(NamedTuple):
    job: int  # its index in the trace
    drone: str
    start: float
    end: float
    outcome: Literal["done", "killed"]


class Run(Struct, kw_only=True):
    world: World
    trace: Trace
    policy: PolicySettings
    drones: list[DroneRecord]
    attempts: list[Attempt]
    ready_s: list[float | None]  # for each job of the trace: when it entered the queue, if it ever did
    unfinished: dict[str, int]  # jobs, by reason
    decision_s: list[float]  # the real time that each plan took: the only part that differs between two runs
    reduced: frozenset[int] = frozenset()  # the jobs whose last attempt was in their reduced mode
    failures: dict[str, int] = {}  # plans that the default policy made instead, by cause

    @property
    def failure_notes(self) -> list[str]:
        commonest = Counter(self.failures).most_common(3)
        return [f"In {count:,} of {counted(len(self.decision_s), 'plan')}, {cause}." for cause, count in commonest]


def write_records(run: Run, folder: Path) -> None:
    drones = ((*d[:3], *map(_seconds, d[3:])) for d in run.drones)
    attempts = (
        (run.trace.jobs[a.job].id, a.drone, _seconds(a.start), _seconds(a.end), a.outcome) for a in run.attempts
    )
    for name, header, rows in (("drones.csv", DroneRecord._fields, drones), ("jobs.csv", Attempt._fields, attempts)):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(header)
            writer.writerows((_as_text(row[0]), *row[1:]) for row in rows)


def _seconds(time: float | None) -> str:
    return "" if time is None else f"{time:.3f}"


def _as_text(cell: str) -> str:
    """A job's id comes from the trace, and must not become a formula in a spreadsheet."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
