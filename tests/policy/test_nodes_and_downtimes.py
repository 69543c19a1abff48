import pytest
from msgspec.structs import replace

from overlay.model.drone import State
from overlay.model.resources import ANY_DISK_MB, Resources
from overlay.model.signal import Curve
from overlay.model.site import Budget, Downtime
from overlay.policy.decide import decide
from overlay.policy.downtimes import before_downtime
from overlay.policy.registry import POLICIES
from tests.builders import HOUR, NOW, a_drone, a_shape, a_site, a_snapshot, jobs, launched, retired, running

BY_DEMAND = ["overlay", "threshold", "greedy", "easy"]


def pair(*free, **rest):
    """Two nodes of four cores."""
    nodes = tuple(Resources(cores, 4096, ANY_DISK_MB) for cores in free)
    return a_drone(cores=8, used=8 - sum(free), free_by_node=nodes, **rest)


def soon(in_s=HOUR / 2, site="hpc", **shape):
    downtime = Downtime(NOW + in_s, NOW + 9 * HOUR, "repairs")
    return a_site(site, shapes=[before_downtime(a_shape(site, **shape), [downtime], NOW, 30)])


@pytest.mark.parametrize("policy", BY_DEMAND)
def test_room_that_is_split_over_nodes_is_neither_launched_for_nor_waited_on(policy):
    def count(waiting, *drones):
        return len(decide(a_snapshot([waiting], [a_site(nodes=2)], drones, policy)).launches)

    assert count(jobs(8)) == 1
    assert count(jobs(1, cores=5)) == 0
    assert count(jobs(5, cores=3)) == 3
    assert count(jobs(1, cores=3), pair(2, 2)) == 1
    assert count(jobs(1, cores=3), pair(3, 1)) == 0
    assert count(jobs(2, cores=3, memory_mb=4096), pair(4, 4, state=State.PENDING)) == 0
    assert count(jobs(1, memory_mb=5000), pair(4, 4)) == 1


def test_limits_budgets_and_power_caps_count_every_node():
    site = a_site(nodes=3, busy_watts=10)
    budget = Budget(unit="core_hours", amount=25, starts_at=NOW - 1, ends_at=NOW + 9 * HOUR)
    for limited in (
        a_site(nodes=3, limits={"cores": 35}),
        a_site(nodes=3, limits={"drones": 2}),
        replace(site, budget=budget),
        replace(site, power_w=Curve((NOW,), (300,))),
    ):
        assert len(decide(a_snapshot([jobs(100)], [limited])).launches) == 2


def test_cores_are_gathered_until_one_node_is_sure_to_have_them():
    drone = pair(2, 2, jobs=running((1, 100), (1, 200), (1, 300), (1, 400)))
    site = a_site(nodes=2, limits={"drones": 1})
    (order,) = decide(a_snapshot([jobs(1, cores=4, waited_s=600)], [site], [drone])).orders
    assert (order.gap.for_cores, order.gap.ends_at) == (4, NOW + 301)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("shape", [{}, {"least_walltime_s": 600}, {"least_walltime_s": 3000}])
def test_no_policy_launches_a_drone_that_runs_into_a_downtime(policy, shape):
    waiting = [jobs(4, waited_s=2 * HOUR)]
    plan = decide(a_snapshot(waiting, [soon(**shape)], policy=policy))
    assert plan.launches
    assert all(750 <= launch.walltime_s <= 1620 for launch in plan.launches)
    for in_s in (200, -200):
        assert not decide(a_snapshot(waiting, [soon(in_s, **shape)], policy=policy)).launches


@pytest.mark.parametrize("policy", BY_DEMAND)
def test_a_job_that_does_not_fit_before_a_downtime_goes_elsewhere_or_is_told_why(policy):
    job = jobs(runtime_s=2000, basis="declared")
    assert launched(decide(a_snapshot([job], [soon(), a_site("dear", price=1)], policy=policy, theta=0))) == [
        "dear/node"
    ]
    plan = decide(a_snapshot([job], [soon()], policy=policy))
    assert not plan.launches
    assert "could not end before its downtime" in plan.waits[job.id]


def test_a_job_that_was_cut_short_is_not_asked_to_make_do_with_less():
    assert not decide(a_snapshot([jobs(least_s=3000)], [soon()])).launches


def test_only_the_drones_that_would_run_into_a_downtime_go():
    late, long = a_drone(State.PENDING), a_drone(used=4)
    fine = [a_drone(State.PENDING, walltime_s=1500), a_drone(used=4, walltime_s=1500)]
    assert retired(decide(a_snapshot([jobs(8)], [soon()], [late, long, *fine]))) == {late.name, long.name}
