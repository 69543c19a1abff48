"""The policy `exact`, and its program against every choice there is."""

import random
from itertools import product

import pytest
from msgspec.structs import replace

from overlay.model.drone import State
from overlay.model.resources import NOTHING
from overlay.policy.decide import decide
from overlay.policy.exact.policy import carried_out, least_cost, problem_of
from overlay.policy.exact.program import Program
from overlay.policy.overlay import provision
from overlay.policy.placement import Placement
from tests.builders import HOUR, a_drone, a_site, a_snapshot, about, jobs, launched, running


def a_case(seed):
    dice = random.Random(seed)
    sites = [
        a_site(name, cores=cores, price=dice.choice([0.01, 0.02]), walltime_s=9 * HOUR, limits={"cores": limit})
        for name, cores, limit in (("hpc", 4, dice.choice([8, 12])), ("big", 8, 8))
    ]
    drones = [
        a_drone(walltime_s=9 * HOUR, jobs=running((dice.randint(1, 3), dice.choice([300, 5000])))),
        a_drone(State.PENDING, walltime_s=9 * HOUR),
    ]
    waiting = [
        jobs(dice.randint(1, 2), dice.randint(1, 4), dice.choice([128, 5000]), estimate=about(dice.choice([900, 9000])))
        for _ in range(2)
    ]
    return a_snapshot(waiting, sites, drones[: dice.randint(0, 2)], thrifty=dice.random() < 0.5)


def every_choice(problem):
    singles = [demand for demand in problem.demands for _ in range(demand.most)]
    places = [[None, *(n for n, berth in enumerate(problem.berths) if d.job.id in berth.stays)] for d in singles]
    for picked in product(*places):
        choice, used, cores = {}, {}, {}
        for demand, number in zip(singles, picked, strict=True):
            if number is not None:
                choice[number, demand.job.id] = choice.get((number, demand.job.id), 0) + 1
                used[number] = used.get(number, NOTHING).plus(demand.job.need)
        for berth in (problem.berths[number] for number in used if problem.berths[number].room is None):
            cores[berth.shape.site] = cores.get(berth.shape.site, 0) + berth.shape.held_cores
        if (
            all(problem.berths[number].free.holds(need) for number, need in used.items())
            and all((site := problem.allowances[s]).cores + n <= site.site.limits.cores for s, n in cores.items())
            and all(sum(n for (_, key), n in choice.items() if key == d.job.id) >= d.least for d in problem.demands)
        ):
            yield choice


@pytest.mark.parametrize("seed", range(40))
def test_the_program_finds_the_cheapest_of_all_choices_and_it_can_be_carried_out(seed):
    provision(usual := Placement(a_case(seed)))
    problem = problem_of(usual, 400)
    choice, proven = Program(problem).solve(most_nodes=10_000, time_limit_s=None)
    assert proven
    assert problem.cost(choice) == pytest.approx(min(map(problem.cost, every_choice(problem))), rel=2e-4)
    assert least_cost(problem) <= 1.0001 * problem.cost(choice) <= 1.001 * problem.cost(problem.usual)
    given = carried_out(usual, problem, choice)
    assert all(given.waiting[key] <= count for key, count in usual.waiting.items())
    assert len(given.launches) == len({number for number, _ in choice if problem.berths[number].room is None})


def a_puzzle(**options):
    """First fit, the widest first, needs three drones for these. Two will do."""
    waiting = [jobs(count, cores, estimate=about(1500), runtime_s=2000) for count, cores in ((2, 4), (4, 3))]
    snapshot = a_snapshot(waiting, [a_site(cores=10)], policy="exact")
    return replace(snapshot, policy=replace(snapshot.policy, options=options))


def test_it_packs_what_the_default_cannot():
    assert len(decide(replace(a_puzzle(), policy=a_snapshot().policy)).launches) == 3
    assert launched(decide(a_puzzle())) == ["hpc/node"] * 2


def test_it_keeps_the_default_plan_for_a_large_problem_or_when_time_is_up():
    usual = decide(replace(snapshot := a_puzzle(most_choices=3), policy=a_snapshot().policy))
    assert decide(snapshot) == usual
    assert decide(replace(snapshot, policy=replace(snapshot.policy, options={}, time_limit_s=1e-9))) == usual
