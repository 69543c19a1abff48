import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overlay.model.drone import NOT_STARTED, State
from overlay.model.plan import Launch, Plan
from overlay.model.site import Budget
from overlay.policy.decide import decide
from overlay.policy.guard import enforce
from overlay.policy.registry import POLICIES
from tests.builders import HOUR, NOW, a_drone, a_shape, a_site, a_snapshot, jobs, retired

GREED = Plan(launches=(Launch(site="hpc", shape="node", reason="greed"),) * 50)


def allowed(site, *drones):
    return len(enforce(a_snapshot(sites=[site], drones=drones), GREED).launches)


def budget(amount, unit="core_hours", **rest):
    return Budget(unit=unit, amount=amount, **{"starts_at": NOW - HOUR, "ends_at": NOW + 99 * HOUR} | rest)


@pytest.mark.parametrize("state", [state for state in State if state is not State.ENDED])
def test_a_drone_counts_against_limits_in_every_state(state):
    drone = a_drone(state, retiring="told to" if state is State.DRAINING else None)
    assert allowed(a_site(limits={"cores": 14}), drone) == 2
    assert allowed(a_site(limits={"drones": 3}), drone) == 2
    assert allowed(a_site(limits={"pending": 3}), drone) == (2 if state in NOT_STARTED else 3)


def test_a_budget_counts_what_running_drones_may_still_spend():
    assert allowed(a_site(budget=budget(12))) == 3
    assert allowed(a_site(budget=budget(12, spent=2)), a_drone(age_s=HOUR / 2)) == 2
    assert allowed(a_site(budget=budget(12, spent=2.1)), a_drone(age_s=HOUR / 2)) == 1
    assert allowed(a_site(budget=budget(0.12, "money"))) == 3


def test_a_free_shape_needs_no_money():
    assert allowed(a_site(budget=budget(0, "money", spent=5), price=0)) == 50


def test_a_paced_budget_is_released_evenly_and_ends():
    assert allowed(a_site(budget=budget(1000, paced=True))) == 5, "2 of 100 hours will have passed when they end"
    assert allowed(a_site(budget=budget(1000, paced=True, spent=17))) == 0
    over = a_site(budget=budget(1000, paced=True, ends_at=NOW))
    assert allowed(over) == 0
    assert retired(enforce(a_snapshot(sites=[over], drones=[drone := a_drone()]), Plan())) == {drone.name}


def test_closed_paused_and_probing_shapes():
    assert allowed(a_site(closed="down")) == allowed(a_site(paused="broken")) == 0
    assert allowed(a_site(probing=True)) == 1
    assert allowed(a_site(probing=True), a_drone(State.BOOTING)) == 0


@pytest.mark.parametrize("site", [a_site(limits={"cores": 8}), a_site(limits={"drones": 2}), a_site(budget=budget(8))])
def test_a_lowered_limit_is_reached_by_cancelling_and_then_draining_the_emptiest(site):
    busy, half, idle, pending = a_drone(used=4), a_drone(used=2), a_drone(), a_drone(State.PENDING)
    plan = enforce(a_snapshot(sites=[site], drones=[busy, half, idle, pending], stale="even so"), GREED)
    assert ([step.drone for step in plan.cancels], [step.drone for step in plan.drains]) == (
        [pending.name],
        [idle.name],
    )


def test_drones_of_a_removed_site_or_shape_are_drained():
    drones = [a_drone(site="gone"), a_drone(shape="gone"), a_drone()]
    assert retired(enforce(a_snapshot(drones=drones), Plan())) == {drones[0].name, drones[1].name}


@settings(max_examples=300)
@given(
    policy=st.sampled_from(sorted(POLICIES)),
    waiting=st.lists(
        st.builds(jobs, st.integers(1, 60), st.integers(1, 20), waited_s=st.integers(0, 3 * HOUR)), max_size=4
    ),
    drones=st.lists(st.builds(a_drone, st.sampled_from(list(State)[:-1]), age_s=st.integers(0, HOUR)), max_size=6),
    limits=st.fixed_dictionaries({}, optional=dict.fromkeys(("cores", "drones", "pending"), st.integers(0, 40))),
    amount=st.integers(0, 200),
    min_drones=st.integers(0, 3),
)
def test_no_policy_passes_a_limit_or_a_budget(policy, waiting, drones, limits, amount, min_drones):
    shapes = {"node": a_shape(), "wide": a_shape(name="wide", cores=16, walltime_s=2 * HOUR)}
    site = a_site(shapes=shapes.values(), limits=limits, budget=budget(amount), min_drones=min_drones)
    plan = decide(a_snapshot(waiting, [site, a_site("other", price=0.1, limits={"drones": 2})], drones, policy))
    if new := [shapes[launch.shape] for launch in plan.launches if launch.site == "hpc"]:
        unstarted = [drone for drone in drones if drone.state in NOT_STARTED]
        hours_left = sum(1 - (NOW - (drone.started_at or NOW)) / HOUR for drone in drones)
        assert 4 * len(drones) + sum(shape.size.cores for shape in new) <= limits.get("cores", 999)
        assert len(drones) + len(new) <= limits.get("drones", 999)
        assert len(unstarted) + len(new) <= limits.get("pending", 999)
        assert 4 * hours_left + sum(shape.size.cores * shape.walltime_s / HOUR for shape in new) <= amount + 1e-6
