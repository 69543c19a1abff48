"""A power cap holds under every policy."""

import pytest
from msgspec.structs import replace

from overlay.model.drone import State
from overlay.model.signal import Curve
from overlay.policy.decide import decide
from overlay.policy.registry import POLICIES
from tests.builders import NOW, a_drone, a_site, a_snapshot, jobs, launched, retired


def capped(*steps, **shape):
    """A drone can draw 60 W. Each step is a time from now and a cap."""
    curve = Curve(tuple(NOW + at for at, _ in steps), tuple(watts for _, watts in steps))
    return replace(a_site(idle_watts=2, busy_watts=10, **shape), pue=1.5, power_w=curve)


def closed(plan):
    return {order.drone for order in plan.orders if order.gap and order.gap.ends_at <= NOW and order.gap.for_cores > 4}


@pytest.mark.parametrize("policy", POLICIES)
def test_no_launch_passes_the_cap_with_idle_and_pending_drones_counted_in_full(policy):
    drones = [a_drone(used=4), a_drone(State.PENDING)]
    waiting = [jobs(99, waited_s=4000)]
    assert launched(decide(a_snapshot(waiting, [capped((0, 179))], drones, policy))) == []
    assert launched(decide(a_snapshot(waiting, [capped((0, 180))], drones, policy))) == ["hpc/node"]


def test_a_cap_that_will_have_fallen_when_a_drone_comes_counts_already():
    plan = decide(a_snapshot([waiting := jobs(99)], [capped((0, 600), (200, 120), start_s=300)]))
    assert len(plan.launches) == 2
    assert "would pass its cap of 120 W" in plan.waits[waiting.id]


@pytest.mark.parametrize("policy", ["overlay", "threshold", "greedy"])
def test_a_fallen_cap_drains_the_emptiest_and_no_job_starts_until_it_is_met(policy):
    drones = [a_drone(used=4), a_drone(used=3), a_drone(used=2)]
    plan = decide(a_snapshot([], [capped((0, 120))], drones, policy))
    assert [(step.drone, step.reason) for step in plan.drains] == [
        (drones[2].name, "the site is over its power cap of 120 W")
    ]
    assert drones[1].name in closed(plan)
    after = decide(a_snapshot([], [capped((0, 120))], drones[:2], policy))
    assert (retired(after), closed(after)) == (set(), set())


def test_no_drone_is_launched_for_a_job_that_would_run_into_a_known_fall():
    site, long = capped((0, 600), (1000, 0)), jobs(4, runtime_s=3000)
    assert launched(decide(a_snapshot([jobs(4, runtime_s=600)], [site]))) == ["hpc/node"]
    plan = decide(a_snapshot([long], [site]))
    assert (launched(plan), "would pass its cap of 0 W" in plan.waits[long.id]) == ([], True)


def test_jobs_go_elsewhere_than_to_a_closed_drone():
    drones = [a_drone(used=2), a_drone(State.DRAINING, used=4, retiring="its cap fell")]
    plan = decide(a_snapshot([jobs(2)], [capped((0, 60)), a_site("other")], drones))
    assert launched(plan) == ["other/node"]
