"""Every policy on every federation, pattern and load, with the same jobs."""

import csv
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from overlay.model.wording import counted, span
from overlay.twin.bench.cells import Cell, by_cell
from overlay.twin.bench.federations import load_federation
from overlay.twin.bench.load import generate
from overlay.twin.bench.modes import Service, means, with_deadlines
from overlay.twin.bench.samples import Result, Slo, measure
from overlay.twin.bench.significance import Estimate
from overlay.twin.bench.standings import Standings, standings
from overlay.twin.engine import simulate
from overlay.twin.tuned import settings_for

LOADS = (0.3, 0.8)


class Case(NamedTuple):
    federation: str
    pattern: str
    load: float
    seed: int
    policy: str


class Matrix(Struct, frozen=True, kw_only=True):
    federations: Sequence[str]
    patterns: Sequence[str]
    loads: Sequence[float]
    policies: Sequence[str]
    seeds: int
    hours: float
    slo_s: float
    window_cycles: int
    closed_loop: bool
    modes: bool | None = None  # unless None, jobs have deadlines

    def cases(self) -> list[Case]:
        axes = product(self.federations, self.patterns, self.loads, range(self.seeds), self.policies)
        return [Case(*values) for values in axes]

    def tasks(self) -> list[Callable[[], Result]]:
        """One for each case. An unknown name is refused here, before anything runs."""
        for federation, pattern, policy in product(self.federations, self.patterns, self.policies):
            world = load_federation(federation)
            generate(world, pattern, 0, 0)
            settings_for(policy, world.setup.policy)
        return [partial(_run, self, case) for case in self.cases()]


class Bench(Struct, frozen=True, kw_only=True):
    matrix: Matrix
    overall: Standings
    groups: dict[str, Standings]  # each federation, pattern and load on its own, where there are several
    cells: list[Cell]
    service: dict[str, dict[str, Estimate | None]]  # by policy, if jobs have deadlines
    notes: list[str]


def conclude(matrix: Matrix, results: Sequence[Result]) -> Bench:
    groups: dict[str, dict[str, list[Result]]] = {}
    overall: dict[str, list[Result]] = {}
    runs = list(zip(matrix.cases(), results, strict=True))
    bills: dict[str, dict[str, list[float]]] = {}
    for case, result in runs:
        overall.setdefault(case.policy, []).append(result)
        cell = bills.setdefault(f"{case.federation}, {case.pattern}, {case.load:g}", {})
        cell.setdefault(case.policy, []).append(result.samples[0].bill)
    for axis, values in ("federation", matrix.federations), ("pattern", matrix.patterns), ("load", matrix.loads):
        for case, result in runs if len(values) > 1 else ():
            groups.setdefault(f"{axis} {getattr(case, axis)}", {}).setdefault(case.policy, []).append(result)
    cells = len(matrix.federations) * len(matrix.patterns) * len(matrix.loads)
    notes = [
        f"A sample is one cell with one seed: {counted(cells, 'cell')} x {counted(matrix.seeds, 'seed')},"
        f" each with {span(3600 * matrix.hours)} of submissions. Bills are divided by the policies' mean in the same"
        " sample, and then pooled. Intervals are 95%.",
        f"A job meets the SLO if it finishes, having waited at most {span(matrix.slo_s)}. The steady state leaves out"
        f" jobs submitted within {counted(matrix.window_cycles, 'cycle')} of the start or of a change of load.",
    ]
    if cells > 1:
        notes.append(
            "Every sample has its own jobs, but cells that share a federation, pattern or load behave alike. So the"
            " intervals and tests say what other seeds would show on these cells, and nothing about other federations."
        )
    if matrix.closed_loop:
        notes.append("The loop is closed: the time for which an owner holds jobs back is in neither SLO nor bill.")
    return Bench(
        matrix=matrix,
        overall=standings(overall),
        groups={name: standings(group) for name, group in groups.items()},
        cells=by_cell(bills),
        service={
            name: means(found) for name, own in overall.items() if (found := [r.service for r in own if r.service])
        },
        notes=notes,
    )


def write_runs(path: Path, matrix: Matrix, results: Sequence[Result]) -> None:
    """Every label is the name of something bundled, so none can be a spreadsheet's formula."""
    measures = ("bill", "jobs", "unfinished", "raw_slo", "steady_slo", "switch_cost")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        scores = () if matrix.modes is None else Service.__struct_fields__
        writer.writerow((*Case._fields, *measures, "decision_mean_ms", "decision_p99_ms", *scores))
        for case, result in zip(matrix.cases(), results, strict=True):
            (sample,) = result.samples
            raw = sample.met / sample.jobs
            steady = sample.steady_met / sample.steady_jobs if sample.steady_jobs else None
            values = (
                *(sample.bill, sample.jobs, sum(result.unfinished.values())),
                *(raw, steady, None if steady is None else steady - raw),
                *(result.decision_mean_ms, result.decision_p99_ms),
                *(astuple(result.service) if result.service else ()),
            )
            writer.writerow((*case, *("" if value is None else round(value, 6) for value in values)))


def _run(matrix: Matrix, case: Case) -> Result:
    world = load_federation(case.federation)
    load = generate(world, case.pattern, case.load, case.seed, matrix.hours)
    policy = settings_for(case.policy, world.setup.policy, scenario=f"{case.federation} at {case.load:g}")
    closed_loop_slo_s = matrix.slo_s if matrix.closed_loop else None
    trace = load.trace if matrix.modes is None else with_deadlines(load.trace, str(case[:-1]), modes=matrix.modes)
    run = simulate(world, trace, policy, seed=case.seed, closed_loop_slo_s=closed_loop_slo_s)
    return measure(run, Slo(matrix.slo_s, matrix.window_cycles * world.setup.config.cycle_s, load.changes_s))
