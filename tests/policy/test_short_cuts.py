"""What a large plan leaves uncomputed would not have changed it."""

import math
import random

import pytest

from overlay.policy import launching
from overlay.policy.decide import decide
from overlay.policy.exact.policy import carried_out
from overlay.policy.exact.problem import Problem
from overlay.policy.overlay import provision
from overlay.policy.placement import Placement
from overlay.policy.reservations import reserve_for_wide_jobs
from overlay.policy.turnover import Turnover
from tests.builders import HOUR, NOW, a_drone, a_site, a_snapshot, about, jobs, running

DAY = 24 * HOUR


def a_busy_drone(dice, site="hpc", cores=8):
    its = [(dice.choice([1, 2]), dice.uniform(100, 4 * HOUR)) for _ in range(dice.randint(1, cores // 2))]
    return a_drone(site=site, cores=cores, walltime_s=dice.choice([2, 6, 24]) * HOUR, jobs=running(*its))


def a_crowded_pool(seed):
    dice, sites, drones = random.Random(seed), [], []
    for name in "abcdef":
        cores, count = dice.choice([4, 8, 16]), dice.randint(1, 5)
        limits = {"cores": cores * (count + dice.choice([0, 1, 6]))}
        sites.append(a_site(name, cores=cores, price=dice.uniform(0.005, 0.05), walltime_s=DAY, limits=limits))
        drones += [a_busy_drone(dice, name, cores) for _ in range(count)]
    waiting = [
        jobs(dice.choice([1, 3, 20]), dice.choice([1, 2, 4]), dice.choice([128, 3000]), estimate=about(600 * (n + 1)))
        for n in range(20)
    ]
    return a_snapshot(waiting, sites, drones, thrifty=True)


def test_plans_are_the_same_if_every_offer_and_every_wait_is_worked_out(monkeypatch):
    snapshots = [a_crowded_pool(seed) for seed in range(15)]
    plans = [decide(snapshot) for snapshot in snapshots]
    assert sum(len(plan.launches) for plan in plans) > 100
    assert any("waiting for room" in why for plan in plans for why in plan.waits.values())
    monkeypatch.setattr(launching, "ROUNDING", math.inf)
    monkeypatch.setattr(Turnover, "soonest_s", lambda *_: 0.0)
    assert [decide(snapshot) for snapshot in snapshots] == plans


@pytest.mark.parametrize("seed", range(10))
def test_a_wait_is_never_below_its_floor_and_does_not_depend_on_earlier_questions(seed):
    dice = random.Random(seed)
    drones = [a_busy_drone(dice) for _ in range(5)]
    replaced_at = [max(job.ends_at for job in drone.jobs) + 60 for drone in drones]
    asked = Turnover(drones, replaced_at, NOW)
    for _ in range(100):
        question = dice.choice([1, 4]), dice.choice([600, 5 * HOUR]), dice.randint(1, 60)
        assert asked.soonest_s(question[2]) <= asked.room_in_s(*question)
        assert asked.room_in_s(*question) == Turnover(drones, replaced_at, NOW).room_in_s(*question)


def test_a_demand_beyond_a_sites_size_waits_for_as_many_rounds():
    drone = a_drone(walltime_s=DAY, jobs=running((1, 100), (3, 500)))
    turnover = Turnover([drone], [NOW + 600], NOW)
    assert [turnover.room_in_s(1, 60, wanted) for wanted in (1, 4, 12)] == [100, 500, 1800]


def test_cores_are_gathered_for_a_wide_job_that_a_solver_leaves_waiting():
    drone = a_drone(walltime_s=DAY, jobs=running((2, 500)))
    site = a_site(walltime_s=DAY, limits={"cores": 4})
    provision(usual := Placement(a_snapshot([jobs(cores=4, waited_s=900)], [site], [drone])))
    reserve_for_wide_jobs(given := carried_out(usual, Problem(usual), {}))
    assert given.gaps[drone.name].for_cores == 4
