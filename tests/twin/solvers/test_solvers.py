"""Each solver against optima that are known. `attempt` passes every schedule through the validator."""

import numpy as np
import pytest

from overlay.model.errors import Failure
from overlay.twin.solvers import lists
from overlay.twin.solvers.bounds import Bounds
from overlay.twin.solvers.contest import Attempt, attempt, conclude
from overlay.twin.solvers.encoding import Judge
from overlay.twin.solvers.problem import Answer, Placed, Problem
from overlay.twin.solvers.validator import faults
from tests.twin.solvers.cases import AMPLE, a_case, a_site, a_task, drawn, makespan_s, optimum_s

SEARCHES = ("genetic", "annealing", "swarm", "ant-colony")


def problem_of(case):
    return Problem(case.workflow, case.sites, transfers=case.transfers)


@pytest.mark.parametrize("seed", range(16))
def test_the_milp_proves_the_optimum_and_nothing_beats_it(seed):
    best_s, answer = optimum_s(case := drawn(seed)), attempt(case, "milp", AMPLE).answer
    assert makespan_s(answer) == best_s == pytest.approx(answer.bound_ms / 1000, rel=1e-4)
    assert Bounds(problem_of(case)).makespan_ms <= 1000 * best_s + 1e-6
    assert all(makespan_s(attempt(case, solver, AMPLE).answer) >= best_s for solver in ("heft", "olb"))


@pytest.mark.parametrize("solver", SEARCHES)
def test_a_search_finds_a_small_optimum_and_repeats_itself(solver):
    assert makespan_s(attempt(drawn(2), solver, AMPLE).answer) == optimum_s(drawn(2))
    one, same, other = (attempt(drawn(2, 20), solver, AMPLE._replace(evaluations=120, seed=n)) for n in (1, 1, 2))
    assert one.answer == same.answer != other.answer


def test_each_search_does_better_than_as_many_random_keys():
    """In a chain without transfers, every task that moves to the fast site is a gain."""
    effort = AMPLE._replace(evaluations=800)
    tasks = [a_task(f"t{n}", 3 + n % 5, **({f"t{n - 1}": 0} if n else {})) for n in range(30)]
    case = a_case(tasks, [a_site("slow", 2), a_site("fast", 1, 2)], transfers=False)
    judge, dice = Judge(problem_of(case), effort), np.random.default_rng(0)
    by_chance_ms = min(judge.makespan(dice.random(judge.size)) for _ in range(effort.evaluations - 1))
    found = {solver: 1000 * makespan_s(attempt(case, solver, effort).answer) for solver in SEARCHES}
    assert max(found.values()) < by_chance_ms, found


def test_a_search_that_is_out_of_time_gives_what_it_has():
    answer = attempt(drawn(0), "genetic", AMPLE._replace(time_limit_s=0)).answer
    assert answer.cut_short
    assert len(answer.schedule) == 5


def test_heft_weighs_speed_against_transfers_and_olb_sees_neither():
    tasks, sites = (
        [a_task("a", 8, memory_mb=2000), a_task("b", 8, a=9000)],
        [a_site("f", 1, 2), a_site("s", 1, 1, 4000)],
    )

    def second(solver, transfers):
        return attempt(a_case(tasks, sites, transfers), solver, AMPLE).answer.schedule[1]

    assert second("heft", False) == Placed("b", "f", 8000, 12000)
    assert second("heft", True) == Placed("b", "s", 8000, 16000)
    assert second("olb", True) == Placed("b", "f", 18000, 22000)


def test_heft_puts_a_short_task_into_a_gap():
    tasks = [a_task("first", 10), a_task("wide", 10, 2, first=0), a_task("short", 5)]
    assert Placed("short", "s", 0, 5000) in attempt(a_case(tasks, [a_site("s", 2)]), "heft", AMPLE).answer.schedule


def test_the_bound_counts_work_that_must_fit_between_two_tasks():
    middle = [a_task(f"m{n}", 10, first=0) for n in range(4)]
    tasks = [a_task("first", 7), *middle, a_task("last", 3, **{task.id: 0 for task in middle})]
    assert Bounds(problem_of(a_case(tasks, [a_site("s", 2)]))).makespan_ms == 30_000


CASE = a_case(
    [a_task("a", 4), a_task("b", 4, a=2000), a_task("c", 2, 2, 2000)], [a_site("x", 1, 2), a_site("y", 2, 1, 4000)]
)
VALID = {"a": ("x", 0, 2000), "b": ("y", 5000, 9000), "c": ("y", 3000, 5000)}


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({}, ""),
        ({"d": ("x", 2000, 3000)}, "it does not hold each task exactly once"),
        ({"a": ("x", -1, 2000)}, "a starts before time 0"),
        ({"a": ("x", 0, 1999)}, "a has too little time to run"),
        ({"a": ("z", 0, 2000)}, "a is at z, which has no shape for it"),
        ({"c": ("x", 3000, 5000)}, "c is at x, which has no shape for it"),
        ({"a": ("x", 4000, 6000)}, "b starts before a has ended"),
        ({"a": ("x", 1, 2001)}, "b starts before the files of a have arrived"),
        ({"c": ("y", 3001, 5001)}, "y has 3 busy cores at 5000 ms, and lends 2"),
    ],
)
def test_the_validator_names_each_fault(change, fault):
    schedule = [Placed(task, *place) for task, place in (VALID | change).items()]
    assert "; ".join(faults(CASE.workflow, CASE.sites, schedule, transfers=True)) == fault


def test_a_schedule_that_cannot_be_run_is_never_reported(monkeypatch):
    monkeypatch.setattr(lists, "olb", lambda *_: Answer([Placed(task, "y", 0, 4000) for task in "abc"]))
    with pytest.raises(Failure, match="the schedule of olb cannot be run: b starts before a has ended"):
        attempt(CASE, "olb", AMPLE)


def test_gaps_are_to_the_best_bound_that_no_schedule_refutes():
    valid = Attempt(Answer([Placed(task, *place) for task, place in VALID.items()], 6000), 1, 1)
    report = conclude("f", [CASE], ["milp", "cp-sat"], [valid, Attempt(Answer(None, 9500, True), 1, 1)], [])
    (case,) = report.cases
    assert (case.bound_s, case.is_optimum, [result.gap for result in case.results]) == (6, False, [0.5, None])
    assert [(each.solved, each.best, each.mean_gap) for each in report.standings] == [(1, 1, 0.5), (0, 0, None)]
    assert report.notes == ["test: a valid schedule beats the bound of cp-sat, so that is not used."]
