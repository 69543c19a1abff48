"""Every solver on every workflow, judged against the best bound that is proven."""

import shlex
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from overlay.config.reader import suggest
from overlay.model.errors import BadInput, Failure
from overlay.model.wording import one_line
from overlay.twin.solvers.bounds import Bounds
from overlay.twin.solvers.problem import Answer, Effort, Lender, Placed, Problem
from overlay.twin.solvers.validator import faults
from overlay.twin.solvers.workflow import Workflow

# Each is imported when it is first used.
SOLVERS = {
    "milp": "milp:solve",
    "cp-sat": "cpsat:solve",
    "heft": "lists:heft",
    "olb": "lists:olb",
    "genetic": "searches:genetic",
    "annealing": "searches:annealing",
    "swarm": "searches:swarm",
    "ant-colony": "searches:ant_colony",
}
TOLERANCE = 1e-4  # of a makespan: within this of the bound it is optimal


class Case(NamedTuple):
    workflow: Workflow
    sites: list[Lender]
    transfers: bool


class Attempt(NamedTuple):
    answer: Answer
    cpu_s: float
    elapsed_s: float


class Result(Struct, frozen=True, kw_only=True):
    solver: str
    makespan_s: float | None  # None without a schedule
    gap: float | None  # the share by which that is above the case's bound
    bound_s: float | None  # that this solver has proved
    cpu_s: float
    elapsed_s: float
    cut_short: bool
    schedule: list[Placed] | None


class Solved(Struct, frozen=True, kw_only=True):
    workflow: str
    tasks: int
    transfers: bool
    cores: dict[str, int]  # by site
    bound_s: float
    is_optimum: bool  # some schedule meets the bound
    results: list[Result]


class Standing(Struct, frozen=True, kw_only=True):
    solver: str
    transfers: bool
    cases: int
    solved: int
    best: int  # the cases in which no solver did better
    mean_gap: float | None  # of those that it solved
    worst_gap: float | None
    mean_cpu_s: float


class Report(Struct, frozen=True, kw_only=True):
    federation: str
    cases: list[Solved]
    standings: list[Standing]
    notes: list[str]


def choose(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The solvers to run, which without `names` are all that are installed, and notes on the rest."""
    for name in names:
        if name not in SOLVERS:
            raise BadInput(f'Unknown solver "{one_line(name)}". {suggest(name, SOLVERS)}')
    if "cp-sat" not in (chosen := list(names or SOLVERS)) or find_spec("ortools"):
        return chosen, []
    command = shlex.join([sys.executable, "-m", "pip", "install", "overlay[cpsat]"])
    lack = f'cp-sat needs the extra "cpsat". Install it with `{command}`'
    if names:
        raise BadInput(lack)
    return [name for name in chosen if name != "cp-sat"], [lack]


def tasks(cases: Sequence[Case], solvers: Sequence[str], effort: Effort) -> list[Callable[[], Attempt]]:
    return [partial(attempt, case, solver, effort) for case in cases for solver in solvers]


def attempt(case: Case, solver: str, effort: Effort) -> Attempt:
    solve: Callable[[Problem, Effort], Answer] = resolve_name(f"{__package__}.{SOLVERS[solver]}")
    problem = Problem(case.workflow, case.sites, transfers=case.transfers)
    cpu_s, began = time.process_time(), time.monotonic()
    answer = solve(problem, effort)
    made = Attempt(answer, time.process_time() - cpu_s, time.monotonic() - began)
    if answer.schedule is not None:
        for fault in faults(case.workflow, case.sites, answer.schedule, transfers=case.transfers):
            raise Failure(
                f"{case.workflow.name}: the schedule of {solver} cannot be run: {one_line(fault)}."
                " That is a fault in overlay. Name the other solvers with --solver"
            )
    return made


def conclude(
    federation: str, cases: Sequence[Case], solvers: Sequence[str], attempts: Sequence[Attempt], notes: list[str]
) -> Report:
    rest = iter(attempts)
    notes += dict.fromkeys(note for case in cases if case.transfers for note in case.workflow.notes)
    solved = [_judged(case, {solver: next(rest) for solver in solvers}, notes) for case in cases]
    standings = [
        _standing(solver, [each for each in solved if each.transfers == transfers])
        for transfers in dict.fromkeys(case.transfers for case in cases)
        for solver in solvers
    ]
    if any(made.answer.cut_short and made.cpu_s < made.elapsed_s / 2 for made in attempts):
        notes.append("Some solvers had under half a core until the time limit, and would do better on an idle machine.")
    return Report(federation=federation, cases=solved, standings=standings, notes=notes)


def _judged(case: Case, attempts: dict[str, Attempt], notes: list[str]) -> Solved:
    answers = {solver: made.answer for solver, made in attempts.items()}
    makespans = {name: max(each.end_ms for each in its.schedule) for name, its in answers.items() if its.schedule}
    best_ms = min(makespans.values(), default=float("inf"))
    bound_ms = Bounds(Problem(case.workflow, case.sites, transfers=case.transfers)).makespan_ms
    for solver, answer in answers.items():
        if answer.bound_ms > best_ms * (1 + TOLERANCE):
            notes.append(f"{case.workflow.name}: a valid schedule beats the bound of {solver}, so that is not used.")
        else:
            bound_ms = max(bound_ms, answer.bound_ms)
    if is_optimum := best_ms <= bound_ms * (1 + TOLERANCE):
        bound_ms = best_ms
    results = [
        Result(
            solver=solver,
            makespan_s=makespans[solver] / 1000 if solver in makespans else None,
            gap=makespans[solver] / bound_ms - 1 if solver in makespans else None,
            bound_s=answer.bound_ms / 1000 or None,
            cpu_s=cpu_s,
            elapsed_s=elapsed_s,
            cut_short=answer.cut_short,
            schedule=answer.schedule,
        )
        for solver, (answer, cpu_s, elapsed_s) in attempts.items()
    ]
    return Solved(
        workflow=case.workflow.name,
        tasks=len(case.workflow.tasks),
        transfers=case.transfers,
        cores={site.name: site.cores for site in case.sites},
        bound_s=bound_ms / 1000,
        is_optimum=is_optimum,
        results=results,
    )


def _standing(solver: str, cases: Sequence[Solved]) -> Standing:
    own = [result for case in cases for result in case.results if result.solver == solver]
    least = [min((result.gap for result in case.results if result.gap is not None), default=0) for case in cases]
    gaps = [result.gap for result in own if result.gap is not None]
    return Standing(
        solver=solver,
        transfers=cases[0].transfers,
        cases=len(cases),
        solved=len(gaps),
        best=sum(its.gap is not None and its.gap <= gap + TOLERANCE for its, gap in zip(own, least, strict=True)),
        mean_gap=fmean(gaps) if gaps else None,
        worst_gap=max(gaps, default=None),
        mean_cpu_s=fmean(result.cpu_s for result in own),
    )
