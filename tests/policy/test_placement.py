"""Where the default policy sends jobs, and with what time."""

import msgspec
import pytest
from msgspec.structs import replace

from overlay.model.drone import State
from overlay.model.site import Budget
from overlay.model.snapshot import checked
from overlay.policy.decide import decide
from overlay.policy.guessing import step_up
from overlay.policy.overlay import bills
from tests.builders import HOUR, NOW, a_drone, a_site, a_snapshot, about, jobs, launched, retired, running

WATTS = {"idle_watts": 4, "busy_watts": 12}


def declaring(runtime_s, taking_s=None, *, tail=None, **rest):
    return jobs(runtime_s=runtime_s, basis="declared", estimate=taking_s and about(taking_s, tail=tail), **rest)


def with_settings(snapshot, **settings):
    return replace(snapshot, policy=replace(snapshot.policy, **settings))


def route_of(snapshot):
    (route,) = decide(snapshot).routes
    return route


@pytest.mark.parametrize(
    ("better", "settings"),
    [
        (a_site("b", price=0.008), {}),
        (a_site("b", price=0.012, speed=1.5), {}),
        (replace(a_site("b", price=0.011, **WATTS), carbon=20), {"carbon_price": 5}),
        (a_site("b", price=0.011, idle_watts=1, busy_watts=3), {"energy_price": 0.5}),
    ],
    ids=["money", "time", "carbon", "energy"],
)
def test_each_price_can_decide_between_two_sites(better, settings):
    sites = [replace(a_site("a", **WATTS), carbon=600), better]
    snapshot = with_settings(a_snapshot([job := declaring(3000, 1500, count=4)], sites), **settings)
    assert launched(decide(snapshot)) == ["b/node"]
    assert [bill.shape for bill in bills(snapshot, job.id)] == ["b/node", "a/node"]
    drones = (a_drone(site="a"), a_drone(site="b", price=better.shapes[0].price))
    route = route_of(replace(snapshot, drones=drones))
    assert (route.sites, route.drones) == (("b",), (drones[1].name,))
    unrouted = decide(with_settings(replace(snapshot, drones=drones), routing=False))
    assert (unrouted.routes[0].sites, unrouted.routes[0].drones, unrouted.orders) == ((), (), ())


def test_a_bill_adds_up_and_grows_with_size_and_age():
    site = replace(a_site(start_s=900, **WATTS), carbon=500, pue=1.5)

    def bill(**job):
        snapshot = a_snapshot([declaring(3000, 1800, id="x", **job)], [site])
        return bills(with_settings(snapshot, carbon_price=2, energy_price=0.1), "x")[0]

    one = bill(cores=2)
    parts = one.kwh, one.money, one.energy, one.carbon, one.waiting, one.risk
    assert parts == pytest.approx((0.012, 0.01, 0.0018, 0.018, 0.01, 0))
    assert (one.total, one.energy_source) == (pytest.approx(0.0398), "modelled")
    assert bill(cores=4, waited_s=HOUR).waiting == pytest.approx(4 * one.waiting)


def test_learnt_energy_replaces_the_watts():
    job = declaring(3000, 1800)
    job = replace(job, estimate=replace(job.estimate, joules=(("hpc/node", 7.2e6),)))
    (bill,) = bills(a_snapshot([job], [a_site(**WATTS)]), job.id)
    assert (bill.kwh, bill.energy_source) == (2, "learnt")


def test_a_slow_queue_is_worth_it_for_long_jobs_only():
    sites = [a_site("slow", walltime_s=30 * HOUR, start_s=HOUR), a_site("quick", walltime_s=30 * HOUR, price=0.02)]
    for taking_s, shape in [(600, "quick/node"), (20 * HOUR, "slow/node")]:
        assert launched(decide(a_snapshot([declaring(24 * HOUR, taking_s, count=4)], sites))) == [shape]


def test_jobs_that_end_together_share_a_drone():
    early, late = (a_drone(walltime_s=9 * HOUR, jobs=running(jobs)) for jobs in ((3, 900), (1, 5 * HOUR)))
    snapshot = a_snapshot([declaring(6 * HOUR, 4 * HOUR)], [a_site(walltime_s=9 * HOUR)], [early, late])
    assert route_of(snapshot).drones == (late.name,), "although the negotiator would take the fuller"


def test_a_dear_drone_takes_what_ends_with_its_jobs_and_no_more():
    sites = [a_site(walltime_s=9 * HOUR, start_s=600), a_site("dear", price=0.05, walltime_s=9 * HOUR)]
    dear = a_drone(site="dear", price=0.05, walltime_s=9 * HOUR, jobs=running((1, HOUR)))
    assert route_of(a_snapshot([declaring(HOUR, 1200)], sites, [dear])).drones == (dear.name,)
    plan = decide(a_snapshot([declaring(8 * HOUR, 5 * HOUR)], sites, [dear]))
    assert (launched(plan), plan.routes[0].sites) == (["hpc/node"], ("hpc",))


def test_jobs_that_must_compete_or_have_not_taken_their_drone_are_not_pinned():
    sites = [a_site(limits={"drones": 1})]
    assert route_of(a_snapshot([declaring(900, 600, count=4)], sites, [a_drone()])).drones
    assert not route_of(a_snapshot([declaring(900, 600, count=5)], sites, [a_drone()])).drones
    assert not route_of(a_snapshot([declaring(900, 600, waited_s=600)], sites, [a_drone(age_s=900)])).drones


def test_drones_wait_for_routes_only_while_every_job_can_have_one():
    sites, drones = [a_site(), a_site("b")], [a_drone(used=1)]
    assert [order.routed_only for order in decide(a_snapshot([jobs()], sites, drones)).orders] == [True]
    for odd in (jobs(routable=False), jobs(stale=True)):
        plan = decide(a_snapshot([odd], sites, drones))
        assert (plan.orders, plan.routes) == ((), ())
        assert decide(a_snapshot([], sites, drones, memory=plan.memory)).orders == ()


def test_a_likely_kill_is_not_worth_a_cheap_drone():
    sites = [a_site("short", walltime_s=4 * HOUR), a_site("long", walltime_s=12 * HOUR, price=0.015)]
    for chance, shape in [(0.0001, "short/node"), (0.04, "long/node")]:
        job = declaring(11 * HOUR, HOUR, tail=(10 * HOUR, chance), count=4)
        assert launched(decide(a_snapshot([job], sites))) == [shape]


def test_no_guess_can_cost_a_job_a_day():
    sites = [a_site("day", walltime_s=24 * HOUR), a_site("dear", walltime_s=72 * HOUR, price=0.05)]
    plan = decide(a_snapshot([job := declaring(40 * HOUR, 5 * HOUR, count=4)], sites))
    assert launched(plan) == ["day/node"]
    assert plan.launches[0].walltime_s < 22 * HOUR == plan.routes[0].guess_within_s["day/node"]
    for age_s, taken in [(60, False), (2 * HOUR, True)]:
        drone = a_drone(site="day", walltime_s=24 * HOUR, age_s=age_s)
        assert bool(route_of(a_snapshot([job], sites, [drone])).drones) == taken


def test_a_job_that_no_drone_could_run_again_is_not_guessed_at():
    assert decide(a_snapshot([declaring(2 * HOUR, 60)])).launches == ()


def test_a_prediction_lengthens_the_time_of_a_job_that_declares_none():
    sites = [a_site("short"), a_site("long", walltime_s=12 * HOUR, price=0.02)]
    job = jobs(4, runtime_s=1800, estimate=about(3 * HOUR))
    assert launched(decide(a_snapshot([job], sites))) == ["long/node"]
    assert launched(decide(with_settings(a_snapshot([job], sites), prediction=False))) == ["short/node"]


def test_a_job_that_was_cut_short_gets_its_doubled_time_whatever_the_prediction():
    assert route_of(a_snapshot([declaring(600, 60, least_s=1500)], drones=[a_drone()])).runtime_s == 1500


def test_route_times_are_few_and_never_too_short():
    steps = {step_up(time_s) for time_s in range(1, 7 * 86400, 7)}
    assert len(steps) < 80
    assert all(time_s <= step_up(time_s) <= 1.5 * time_s + 10 for time_s in range(1, 7 * 86400, 997))


def test_a_walltime_range_is_fitted_to_the_work_the_pool_and_the_budget():
    def walltimes(job, drones=(), budget=None):
        site = a_site(walltime_s=24 * HOUR, least_walltime_s=HOUR, budget=budget)
        return [(x.least_walltime_s, x.walltime_s) for x in decide(a_snapshot([job], [site], drones)).launches]

    assert walltimes(declaring(600)) == [(HOUR, 2 * HOUR)]
    ((least_s, walltime_s),) = walltimes(declaring(5 * HOUR))
    assert 5 * HOUR + 150 < least_s < 6 * HOUR < walltime_s < 12 * HOUR
    busy = [a_drone(used=4)]
    assert walltimes(declaring(600), busy) == [(HOUR, None)], "others will follow, so it asks for the most"
    budget = Budget(unit="core_hours", amount=20, starts_at=NOW - HOUR, ends_at=NOW + 99 * HOUR)
    assert walltimes(declaring(600), busy, budget) == [(HOUR, 3 * HOUR)]
    assert walltimes(declaring(5 * HOUR), busy, budget) == []


def test_a_drone_is_launched_ahead_at_a_slow_site_only_while_a_job_waits_and_the_quick_one_fills():
    def plan(waiting, limit, **rest):
        sites = [a_site(limits={"cores": limit}, start_s=120), a_site("slow", start_s=HOUR)]
        drones = [a_drone(used=3), *(a_drone(used=4) for _ in range(9))]
        return launched(decide(a_snapshot(waiting, sites, drones, **{"thrifty": True} | rest)))

    assert plan([jobs()], 40) == ["slow/node"]
    assert plan([jobs()], 80) == plan([], 40) == plan([jobs()], 40, thrifty=False) == []
    assert plan([jobs()], 40, memory={"futile share": 0.4}) == []


def test_a_pending_drone_keeps_its_place_in_a_busy_pool_and_an_empty_one_goes_if_others_have_room():
    sites, pending = [a_site(start_s=HOUR)], a_drone(State.PENDING)
    assert retired(decide(a_snapshot([], sites, [pending, a_drone(used=4)]))) == set()
    assert retired(decide(a_snapshot([], sites, [pending]))) == {pending.name}
    empty = a_drone()
    assert retired(decide(a_snapshot([], sites, [empty, a_drone(used=4)]))) == set()
    assert retired(decide(a_snapshot([], sites, [empty, a_drone(used=2), a_drone(used=2)]))) == {empty.name}


def test_a_drone_that_later_ones_have_overtaken_is_not_waited_for():
    stuck = a_drone(State.PENDING, age_s=3 * HOUR, job_class="x")
    plan = decide(a_snapshot([jobs(4, id="x", waited_s=3 * HOUR)], [a_site(start_s=60)], [stuck]))
    assert (launched(plan), retired(plan)) == (["hpc/node"], set())


def test_a_snapshot_with_estimates_is_saved_whole_and_a_crooked_one_is_refused():
    snapshot = a_snapshot([declaring(900, 600)], drones=[a_drone(jobs=running((1, 60)))])
    saved = msgspec.json.decode(msgspec.json.encode(snapshot))
    assert checked(saved) == snapshot
    saved["jobs"][0]["estimate"]["chances"].pop()
    with pytest.raises(ValueError, match="is no curve"):
        checked(saved)


def test_an_old_drone_at_a_full_cheap_site_makes_way_for_a_long_wide_job():
    sites = [a_site(walltime_s=48 * HOUR, limits={"cores": 8}), a_site("dear", walltime_s=48 * HOUR, price=0.05)]

    def plan(age_s):
        drones = [a_drone(walltime_s=48 * HOUR, age_s=age_s, jobs=running((4, left_s))) for left_s in (9000, 3000)]
        wide = declaring(40 * HOUR, 30 * HOUR, cores=4, waited_s=HOUR / 2)
        made = decide(a_snapshot([wide], sites, drones, thrifty=True))
        return launched(made), [drone.name in retired(made) for drone in drones]

    assert plan(30 * HOUR) == ([], [False, True])
    assert plan(HOUR) == ([], [False, False]), "it can have the cores of a drone that is there"


@pytest.mark.parametrize(("dear_cores", "spills"), [(8, True), (64, False), (None, False)])
def test_a_lasting_queue_spills_to_a_dear_site_only_where_room_is_scarce(dear_cores, spills):
    sites = [a_site(limits={"cores": 8}), a_site("dear", price=0.05, limits={"cores": dear_cores})]
    drones = [a_drone(jobs=running((4, 300))) for _ in range(2)]
    snapshot = a_snapshot([declaring(2000, 1500, cores=4)], sites, drones, thrifty=True)
    first = decide(snapshot)
    later = decide(replace(snapshot, memory={key: at - 5 * HOUR for key, at in first.memory.items()}))
    assert (launched(first), launched(later)) == ([], ["dear/node"] * spills)
    assert launched(decide(replace(snapshot, memory=later.memory))) == [], "it ends when no job is left waiting"


@pytest.mark.parametrize("busy", [False, True])
def test_a_job_takes_its_drone_whichever_walltime_of_the_range_is_granted(busy):
    sites = [a_site(walltime_s=48 * HOUR, least_walltime_s=6 * HOUR)]
    job, others = declaring(46 * HOUR, 10 * HOUR), [a_drone(used=4)] * busy
    (launch,) = decide(a_snapshot([job], sites, others)).launches
    for granted_s in (launch.least_walltime_s, 30 * HOUR, launch.walltime_s or 48 * HOUR):
        if (launch.least_walltime_s or 0) <= (granted_s or 0) <= (launch.walltime_s or 48 * HOUR):
            plan = decide(a_snapshot([job], sites, [*others, a_drone(State.PENDING, walltime_s=granted_s)]))
            assert (launched(plan), retired(plan)) == ([], set())


@pytest.mark.parametrize("job", [declaring(600, 5 * HOUR), jobs(estimate=about(5 * HOUR))])
def test_a_prediction_does_not_keep_a_job_waiting_for_a_closed_site(job):
    sites = [a_site("short", walltime_s=4 * HOUR), a_site("long", walltime_s=48 * HOUR, closed="it is down")]
    assert launched(decide(a_snapshot([job], sites))) == []
    assert launched(decide(a_snapshot([replace(job, waiting_since=NOW - 2 * HOUR)], sites))) == ["short/node"]


def test_a_route_says_what_a_declared_time_comes_to_on_a_fast_shape():
    fast, long = a_site("fast", walltime_s=24 * HOUR, speed=1.5), a_site("long", walltime_s=48 * HOUR, price=0.05)
    route = route_of(a_snapshot([declaring(30 * HOUR, 5 * HOUR, count=100, waited_s=3 * HOUR)], [fast, long]))
    assert route.guess_within_s["fast/node"] == 19 * HOUR
    assert route.safe_s == {"fast/node": pytest.approx(22 * HOUR, abs=1)}


def test_a_stuck_drone_is_backed_up_in_the_end_even_if_waiting_is_free():
    sites = [a_site(start_s=17 * HOUR), a_site("dear", price=0.05)]
    stuck = a_drone(State.PENDING, age_s=13 * HOUR)
    snapshot = a_snapshot([jobs(4, waited_s=13 * HOUR)], sites, [stuck], thrifty=True)
    assert launched(decide(with_settings(snapshot, wait_price=0))) == ["dear/node"]
