"""Where the default policy sends jobs that read `root://` files."""

import pytest
from msgspec.structs import replace

from overlay.model.data import GB, LOCATING, Inputs, Link
from overlay.model.drone import State
from overlay.policy.decide import decide
from overlay.policy.overlay import bills
from tests.builders import HOUR, a_drone, a_site, a_snapshot, about, jobs, launched


def reading(home, size=1e6, count=4, **rest):
    inputs = Inputs(size=size, held=tuple((site, 1.0) for site in home))
    return jobs(id=home, count=count, inputs=inputs, basis="declared", estimate=about(300), **rest)


def two_sites(limits=None, link=None, **b):
    return [
        replace(site, link=link or Link()) for site in (a_site("a", limits=limits), a_site("b", limits=limits, **b))
    ]


def routed(snapshot):
    return {route.job_class: "".join(route.sites) or "anywhere" for route in decide(snapshot).routes}


def test_fetching_is_in_the_bill_and_in_the_time_that_a_drone_must_have():
    sites = two_sites(link=Link(near=100e6, far=10e6, price=0.05))
    plain = bills(a_snapshot([replace(reading("b", cores=2), inputs=None)], sites), "b")[0]
    near, far = bills(a_snapshot([reading("b", 2 * GB, cores=2)], sites), "b")
    assert (near.shape, near.data, far.data) == ("b/node", 0, pytest.approx(0.1))
    assert (near.moving_s, far.moving_s) == pytest.approx((20.2, 201))
    assert far.expected_s == pytest.approx(plain.expected_s + 201)
    assert far.total - plain.total == pytest.approx(0.1 + 2 * 201 * 0.01 / HOUR)
    assert far.needs_s >= plain.needs_s + 2 * 201 > near.needs_s > plain.needs_s


def test_slow_inputs_need_the_longest_drone_but_never_more():
    snapshot = a_snapshot([reading("a", 100 * GB)], two_sites(link=Link(near=1e6, far=1e6), walltime_s=4 * HOUR))
    assert launched(decide(snapshot)) == ["b/node"]


@pytest.mark.parametrize("count", [3, 500])
@pytest.mark.parametrize("state", [None, State.PENDING, State.SERVING, "busy"])
def test_each_site_gets_the_jobs_of_its_own_data_however_small(state, count):
    made = {"used": 4} if state == "busy" else {"state": state}
    drones = [a_drone(site=site, **made) for site in "ab" if state]
    snapshot = a_snapshot([reading(site, count=count) for site in "ab"], two_sites({"drones": 2}), drones)
    assert routed(snapshot) == {"a": "a", "b": "b"}
    if count == 500:
        assert set(routed(replace(snapshot, policy=replace(snapshot.policy, locality=False))).values()) == {"anywhere"}


def test_room_at_home_comes_before_a_fuller_drone_elsewhere():
    drones = [a_drone(site="a"), a_drone(site="b", used=3)]
    assert routed(a_snapshot([reading("a", count=1)], two_sites(), drones)) == {"a": "a"}


def test_jobs_go_elsewhere_when_that_takes_room_from_nobody_or_is_much_cheaper():
    full = two_sites({"drones": 1})
    alone = a_snapshot([reading("a", count=50)], full, [a_drone(site="a", used=4)])
    assert (launched(decide(alone)), routed(alone)) == (["b/node"], {"a": "anywhere"})
    closed = a_snapshot([reading("a"), reading("b")], [replace(full[0], closed="down"), two_sites()[1]])
    assert (launched(decide(closed)), routed(closed)["a"]) == (["b/node"] * 2, "anywhere")
    assert launched(decide(a_snapshot([reading("a")], two_sites(price=0.005)))) == ["b/node"]
    dear_bytes = two_sites(link=Link(price=0.1), price=0.005)
    assert launched(decide(a_snapshot([reading("a", GB)], dear_bytes))) == ["a/node"]


def test_a_job_yields_to_another_owners_only_for_a_while():
    drones = [a_drone(site=site, used=4) for site in "ab"]
    for owner, waited_s, sites in ("bob", 60, "a"), ("bob", 2 * HOUR, "anywhere"), ("ada", 2 * HOUR, "a"):
        waiting = [reading("a", count=50, owner="ada", waited_s=waited_s), reading("b", count=50, owner=owner)]
        assert routed(a_snapshot(waiting, two_sites({"drones": 1}), drones))["a"] == sites


def test_a_job_is_not_planned_for_while_its_inputs_are_looked_for():
    job = jobs(id="x", inputs=Inputs(awaited=True))
    plan = decide(a_snapshot([job], two_sites(), [a_drone(site="a")]))
    assert (plan.launches, plan.routes, plan.waits) == ((), (), {"x": LOCATING})
    assert plan.orders[0].routed_only
