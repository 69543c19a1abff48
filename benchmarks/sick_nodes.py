"""How many healthy drones are flagged in a simulated run, and how many sick nodes are found, and how soon.

RUN is the folder that `overlay simulate -c CONFIG --trace TRACE` wrote. A job fails if its SWF status is 0.
"""

import csv
import gzip
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import get_args

import click

from overlay.model.sickness import Symptom
from overlay.model.wording import span
from overlay.predict.sick.evidence import QUICK_S
from overlay.setup import load_setup
from overlay.twin.records import Attempt, DroneRecord
from overlay.twin.sick import Screening
from overlay.twin.traces.read import read_trace
from overlay.twin.traces.trace import TraceJob

FILE = click.Path(exists=True, path_type=Path)
# In a trace that is made of pieces of a log, a user's number is the piece's times this, plus the log's own.
USERS_A_PIECE = 1000
MEAN_BURST = 20
DYING = 0.01


def rows(path: Path) -> list[list[str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [row for line in file if (row := line.split()) and not row[0].startswith(";")]


def failed_in(trace: Path, source: Path) -> tuple[set[str], float]:
    """The ids of the trace's jobs that failed in the log that it was cut from, and the share that was found there."""

    def mark(row: list[str]) -> tuple[int, str]:
        return int(row[11]) % USERS_A_PIECE, row[3]

    logged = defaultdict(list)
    for row in rows(source):
        logged[mark(row)].append((int(row[1]), row[10]))
    jobs, shifts = rows(trace), defaultdict(Counter)
    for row in jobs:
        if len(alike := logged[mark(row)]) == 1:
            shifts[int(row[11]) // USERS_A_PIECE][alike[0][0] - int(row[1])] += 1
    shift = {piece: votes.most_common(1)[0][0] for piece, votes in shifts.items()}
    statuses = {(*key, at): status for key, alike in logged.items() for at, status in alike}
    found = {row[0]: statuses.get((*mark(row), int(row[1]) + shift[int(row[11]) // USERS_A_PIECE])) for row in jobs}
    return {job for job, status in found.items() if status == "0"}, sum(map(bool, found.values())) / len(found)


def in_bursts(jobs: Sequence[TraceJob], share: float, chance: random.Random) -> set[int]:
    """Each user's jobs, in order of submission, turn bad and good again at random."""
    bad, broken = set(), dict[str, bool]()
    for index, job in enumerate(jobs):
        was = broken.setdefault(job.owner, chance.random() < share)
        broken[job.owner] = was != (chance.random() < (1 if was else share / (1 - share)) / MEAN_BURST)
        bad |= {index} if broken[job.owner] else set()
    return bad


@click.command(help=__doc__)
@click.option("-c", "--config", type=FILE, required=True)
@click.option("--trace", type=FILE, required=True)
@click.option("--statuses", type=FILE, help="The SWF log that the trace was cut from, if it has lost its statuses.")
@click.option("--bursts", type=click.FloatRange(0, 0.5), default=0, help="A further share of jobs that fail in 1 s.")
@click.option("--plant/--no-plant", default=True, help="Also replay it with sick nodes of each kind.")
@click.option("--seed", default=0)
@click.argument("run", type=FILE)
def main(config: Path, trace: Path, statuses: Path | None, bursts: float, plant: bool, seed: int, run: Path) -> None:
    setup, jobs = load_setup(config, credentials=False), read_trace(trace).jobs
    index = {job.id: number for number, job in enumerate(jobs)}
    failed, found = failed_in(trace, statuses) if statuses else ({r[0] for r in rows(trace) if r[10] == "0"}, 1)
    broken = in_bursts(jobs, bursts, random.Random(seed))
    failing = {index[job] for job in failed if job in index} | broken
    with (run / "drones.csv").open() as file:
        table = list(csv.reader(file))[1:]
    drones = [DroneRecord(*row[:3], *(float(cell) if cell else None for cell in row[3:])) for row in table]
    with (run / "jobs.csv").open() as file:
        attempts = [Attempt(index[r[0]], r[1], float(r[2]), float(r[3]), r[4]) for r in list(csv.reader(file))[1:]]
    attempts = [a._replace(end=a.start + 1, outcome="done") if a.job in broken else a for a in attempts]
    quick = len({a.job for a in attempts if a.job in failing and a.end - a.start < QUICK_S})
    print(f"{len(jobs)} jobs, {found:.1%} with a status; ", end="")
    print(f"{len(failing) / len(jobs):.1%} fail, {quick / len(jobs):.1%} at once")
    shapes = {key: design.shape for key, design in setup.designs.items()}
    for symptom in (None, *get_args(Symptom)) if plant else (None,):
        screening = Screening(
            jobs, failing, shapes, cycle_s=setup.config.cycle_s, plant=symptom, dying=DYING, seed=seed
        )
        seen = screening.run(drones, attempts)
        if symptom is None:
            print(f"all healthy: of {seen.drones} drones, {seen.braked} braked, ", end="")
            print(f"{seen.suspected} were suspected and {seen.flagged} were flagged")
        else:
            harmful = [each for each in seen.plants if each.harmed]
            caught = [each for each in harmful if each.found_at is not None]
            print(f"{symptom}: {len(caught)} of {len(harmful)} found, and {seen.flagged} healthy flagged", end="")
            if caught:
                print(f"; in the median after {span(median(each.found_at - each.since for each in caught))}", end="")
                print(f" and {median(each.harmed for each in caught):g} harmed", end="")
            print(f"; {sum(each.harmed for each in harmful)} harmed in all")
        for node in seen.wronged:
            click.echo(f"  {node.key} {node.symptom}: {node.cause}", err=True)


if __name__ == "__main__":
    main()
