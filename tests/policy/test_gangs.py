"""What is planned for parallel jobs. tests/twin/test_gangs.py follows them through time."""

from unittest.mock import Mock

import msgspec
import pytest
from msgspec.structs import replace

from overlay.daemon.gangs import Unheard, gang_reasons
from overlay.model.drone import State
from overlay.model.gang import SHUT, Gang, address_in
from overlay.model.resources import Resources
from overlay.model.signal import Curve
from overlay.model.site import Budget
from overlay.model.snapshot import checked
from overlay.policy.decide import POLICIES, decide
from overlay.policy.gangs.fit import NEVER
from overlay.pool.messages import PoolView
from tests.builders import HOUR, NOW, a_drone, a_site, a_snapshot, jobs, launched, retired

A, B = "gang:s#1", "gang:s#2"


def a_gang(id=A, count=3, cores=4, waited_s=600, runtime_s=600, **rest):
    rest = {"shapes": ("hpc/node", "other/node")} | rest
    return Gang(
        id=id, count=count, need=Resources(cores, 128), runtime_s=runtime_s, waiting_since=NOW - waited_s, **rest
    )


def plan_for(*gangs, **rest):
    return decide(a_snapshot(gangs=gangs, **rest))


def budget(core_hours, spent=0):
    return Budget(unit="core_hours", amount=core_hours, starts_at=NOW - HOUR, ends_at=NOW + 9 * HOUR, spent=spent)


@pytest.mark.parametrize("policy", POLICIES)
def test_all_its_drones_go_to_the_one_site_that_can_hold_them(policy):
    sites = [a_site(limits={"cores": 8}, price=0), a_site("other", limits={"cores": 12})]
    plan = plan_for(a_gang(count=5, cores=2), sites=sites, waiting=[jobs(50)], policy=policy)
    assert [launch.site for launch in plan.launches if launch.job_class == A] == ["other"] * 3
    assert launched(plan).count("other/node") == 3


@pytest.mark.parametrize(
    ("site", "cause"),
    [
        (a_site(limits={"cores": 11}), "12 cores at once, and the site's limit is 11"),
        (a_site(limits={"drones": 2}), "3 drones at once, and the site's limit is 2"),
        (a_site(budget=budget(11)), "can cost 12, and the site's whole budget is 11"),
        (replace(a_site(busy_watts=10), power_w=Curve((NOW,), (100,))), "can draw 120 W"),
        (a_site(walltime_s=800), "needs 11m to start and run"),
    ],
)
def test_one_that_can_never_fit_says_why_and_is_in_nobodys_way(site, cause):
    snapshot = a_snapshot([jobs(4, runtime_s=60)], [site], gangs=(a_gang(waited_s=9 * HOUR),))
    plan = decide(snapshot)
    assert plan.waits[A].startswith(NEVER)
    assert cause in plan.waits[A]
    assert plan.launches == decide(replace(snapshot, gangs=())).launches != ()
    assert gang_reasons(snapshot, plan) == {A: NEVER}


def test_an_absurd_count_is_refused_at_a_site_without_limits():
    plan = plan_for(a_gang(count=2**31))
    assert (plan.launches, "at most 2,000" in plan.waits[A]) == ((), True)


def test_none_is_launched_while_the_budget_covers_only_some():
    snapshot = a_snapshot(sites=[a_site(budget=budget(100, spent=91))], gangs=(a_gang(),))
    plan = decide(snapshot)
    assert (plan.launches, "over budget" in plan.waits[A]) == ((), True)
    assert "budget" not in gang_reasons(snapshot, plan)[A]


def test_the_emptiest_drones_make_way_and_nothing_takes_their_place():
    drones = [a_drone(used=used) for used in (4, 1, 2)]
    plan = plan_for(a_gang(), sites=[a_site(limits={"cores": 16})], drones=drones, waiting=[jobs(50)])
    assert (plan.launches, retired(plan)) == ((), {drones[1].name, drones[2].name})


def test_of_two_part_built_gangs_that_cannot_both_be_whole_the_younger_lets_go():
    older, younger = ([a_drone(job_class=gang) for _ in range(2)] for gang in (A, B))
    plan = plan_for(a_gang(B, waited_s=100), a_gang(), sites=[a_site(limits={"cores": 16})], drones=older + younger)
    assert retired(plan) == {drone.name for drone in younger}


def test_its_drones_refuse_it_until_all_have_joined():
    def gaps(state):
        drones = [a_drone(job_class=A), a_drone(state, job_class=A)]
        plan = plan_for(a_gang(count=2), drones=drones)
        assert (plan.launches, retired(plan)) == ((), set())
        return [order.gap.for_cores for order in plan.orders if order.gap]

    assert [gaps(state) for state in (State.PENDING, State.BOOTING, State.SERVING)] == [[0, 1], [1, 1], []]


def test_the_deadline_and_the_failure_outlast_json_and_a_blind_cycle():
    drones = (a_drone(job_class=A, age_s=HOUR + 1, walltime_s=9 * HOUR), a_drone(State.PENDING, job_class=A))
    snapshot = a_snapshot(drones=drones, gangs=(a_gang(count=2, waited_s=2 * HOUR),))
    given_up = decide(snapshot)
    assert retired(given_up) == {drone.name for drone in drones}
    blind = decide(replace(snapshot, drones=(), gangs=(), stale="it is away", memory=given_up.memory))
    later = checked(msgspec.json.decode(msgspec.json.encode(replace(snapshot, drones=(), memory=blind.memory))))
    assert "not tried again before" in decide(later).waits[A]
    assert len(decide(replace(later, now=NOW + HOUR)).launches) == 2
    assert decide(replace(later, gangs=())).memory == {}


def test_drones_go_when_their_job_has_left_or_runs_without_them_but_not_when_its_schedd_is_silent():
    used, spare = drones = [a_drone(job_class=A, used=4), a_drone(job_class=A)]
    assert retired(plan_for(drones=drones)) == {used.name, spare.name}
    assert retired(plan_for(a_gang(runs_on=(used.name,)), drones=drones)) == {spare.name}
    silent = plan_for(a_gang(stale=True), a_gang(B, stale=True), drones=drones)
    assert (silent.launches, retired(silent)) == ((), set())


def test_one_that_is_unheard_of_keeps_its_drones_shut_and_its_memory():
    drones, memory = [a_drone(job_class=A), a_drone(State.PENDING, job_class=A)], {f"{A} tries hpc": 3.0}
    plan = plan_for(drones=drones, unheard_of=(A,), memory=memory | {f"{B} tries hpc": 1.0})
    assert (retired(plan), plan.memory) == (set(), memory)
    assert [order.gap.for_cores for order in plan.orders] == [SHUT, SHUT]
    assert plan_for(unheard_of=(A,), memory=memory).memory == memory


@pytest.mark.parametrize(("state", "gaps"), [(State.PENDING, [SHUT, SHUT]), (State.SERVING, [])])
def test_a_blind_cycle_lets_in_only_one_that_is_whole(state, gaps):
    drones = [a_drone(job_class=A), a_drone(state, job_class=A)]
    plan = plan_for(a_gang(count=2), drones=drones, stale="it is away")
    assert [order.gap.for_cores for order in plan.orders] == gaps


def test_a_gang_is_unheard_of_while_its_schedd_is_listed_or_lately_was(monkeypatch):
    unheard, drones, memory = Unheard(), [a_drone(job_class=A), a_drone()], [f"{B} tries hpc", "gang:t#3 gap", "other"]

    def found(at, **view):
        monkeypatch.setattr("overlay.daemon.gangs.time", Mock(monotonic=lambda: at))
        return unheard.gangs(PoolView(**view), drones, memory)

    assert found(0, schedds=("t",)) == found(2000, schedds=("t",), silent_schedds={"s": "no answer"}) == (A, B)
    assert found(2899, schedds=("t",), gangs=(a_gang(stale=True),)) == (B,)
    assert found(2901, schedds=("t",), gangs=(a_gang(stale=True),)) == found(2902, schedds=("s", "t")) == ()


@pytest.mark.parametrize("name", ['a"b', "a\nSTART = true", "$(X)", "", "a b"])
def test_no_odd_name_of_a_schedd_reaches_a_drone(name):
    assert address_in("gang:s-1@host.org#7") == ("s-1@host.org", 7)
    assert address_in(f"gang:{name}#7") is None
