"""Jobs that allow a delay, one plan at a time."""

import msgspec
import pytest
from msgspec.structs import replace

from overlay.model.drone import State
from overlay.model.resources import Resources
from overlay.model.signal import Curve
from overlay.model.site import Budget
from overlay.model.snapshot import checked
from overlay.model.workflow import Stage, Standing
from overlay.policy.decide import decide
from overlay.policy.rivals.signal import Bounds
from overlay.policy.rivals.spade import threshold
from tests.builders import HOUR, NOW, a_drone, a_site, a_snapshot, about, jobs, launched, retired, running

DAY = 24 * HOUR
WATTS = {"idle_watts": 3, "busy_watts": 10}
DEFERRING = pytest.mark.parametrize("policy", ["overlay", "spade", "quota"])


def hourly(*values):
    return Curve(tuple(NOW + n * HOUR for n in range(len(values))), values)


def grid(*carbon, name="hpc", **rest):
    site = a_site(name, **{"walltime_s": DAY, **WATTS} | rest)
    return replace(site, carbon=carbon[0], carbon_ahead=hourly(*carbon) if carbon[1:] else None)


def priced(waiting, sites, carbon_price=5, **rest):
    snapshot = a_snapshot(waiting, sites, **rest)
    return replace(snapshot, policy=replace(snapshot.policy, carbon_price=carbon_price))


def later(snapshot, plan, seconds):
    sites = [replace(s, carbon=s.carbon_ahead.at(NOW + seconds)) if s.carbon_ahead else s for s in snapshot.sites]
    return replace(snapshot, now=NOW + seconds, sites=tuple(sites), timetable=plan.timetable, memory=plan.memory)


def held_until(plan):
    return {route.job_class: route.not_before - NOW for route in plan.routes if route.not_before}


def patient(count=4, **rest):
    return jobs(count, **{"id": "patient", "start_by": NOW + DAY} | rest)


def test_a_job_waits_for_the_clean_hour_with_no_drone_and_is_told_why():
    plan = decide(snapshot := priced([patient()], [grid(600, 600, 100, 600)]))
    assert (launched(plan), held_until(plan)) == ([], {"patient": 2 * HOUR})
    assert plan.routes[0].reason == plan.waits["patient"] == "waiting for cleaner power at hpc"
    then = decide(later(snapshot, plan, 2 * HOUR))
    assert (launched(then), held_until(then)) == (["hpc/node"], {})


@DEFERRING
@pytest.mark.parametrize("allows", [{}, {"start_by": NOW}, {"start_by": NOW + DAY, "routable": False}])
def test_no_job_is_put_off_unless_it_allows_that_and_can_be_told(policy, allows):
    busy = [a_drone(used=4, walltime_s=DAY) for _ in range(8)]
    plan = decide(priced([jobs(4, **allows)], [grid(600, 600, 100)], policy=policy, drones=busy))
    assert (launched(plan), held_until(plan)) == (["hpc/node"], {})


@pytest.mark.parametrize("carbon", [(600,), (100, 600, 600), (300, 299, 298), (600,) * 30 + (10,)])
def test_nothing_waits_for_a_dead_feed_a_worse_hour_a_trifle_or_beyond_its_allowance(carbon):
    assert launched(decide(priced([patient()], [grid(*carbon)]))) == ["hpc/node"]


def test_a_feed_that_dies_lets_its_jobs_go():
    plan = decide(snapshot := priced([patient()], [grid(600, 600, 100)]))
    dead = replace(later(snapshot, plan, 30), sites=(grid(600),))
    assert launched(decide(dead)) == ["hpc/node"]


def test_an_unpriced_signal_and_unknown_watts_still_choose_the_hour():
    plan = decide(priced([patient()], [grid(600, 100, idle_watts=0, busy_watts=0)], carbon_price=0))
    assert held_until(plan) == {"patient": HOUR}


def test_a_negative_price_is_waited_for_and_then_launches_no_more_than_is_needed():
    site = replace(grid(0), electricity=0.2, electricity_ahead=hourly(0.2, 0.2, -5, 0.2))
    plan = decide(priced([patient()], [site]))
    assert (held_until(plan), plan.routes[0].reason) == ({"patient": 2 * HOUR}, "waiting for cheaper power at hpc")
    paid = replace(site, electricity=-5, electricity_ahead=None)
    assert launched(decide(priced([jobs(4)], [grid(0, name="other"), paid]))) == ["hpc/node"]


def test_site_and_start_are_chosen_together():
    sites = [grid(500, 500, 300), grid(700, 700, 700, 50, name="wind")]
    (route,) = decide(priced([patient()], sites)).routes
    assert (route.sites, route.not_before) == (("wind",), NOW + 3 * HOUR)
    assert launched(decide(priced([patient()], [*sites, grid(40, name="hydro")]))) == ["hydro/node"]


def test_no_job_waits_to_save_money_at_a_far_dirtier_site():
    sites = [grid(900, 900, 500, name="coal", price=0.001), grid(100, name="hydro", price=0.035)]
    assert launched(decide(priced([patient()], sites))) == ["hydro/node"]


def test_a_long_job_goes_by_its_whole_run():
    carbon = (500, 10, 900, 900, 900, 200, 200, 200, 200, 900)
    short, long = (patient(id=name, runtime_s=6 * HOUR, estimate=about(s)) for name, s in (("s", 1800), ("l", 14000)))
    assert held_until(decide(priced([short, long], [grid(*carbon)]))) == {"s": HOUR, "l": 5 * HOUR}


def test_a_slow_site_is_not_waited_for_beyond_its_queue():
    carbon = (600, 600, 600, 600, 100)
    job = patient(start_by=NOW + 5 * HOUR, basis="declared")
    assert held_until(decide(priced([job], [grid(*carbon, start_s=60)]))) == {"patient": 4 * HOUR}
    assert not held_until(decide(priced([job], [grid(*carbon, start_s=2 * HOUR)])))


def test_a_deadline_leaves_time_for_the_run():
    carbon = (600, 500, 400, 300, 200, 100, 50)
    job = patient(start_by=None, deadline=NOW + 6.5 * HOUR, runtime_s=3 * HOUR, basis="declared")
    assert held_until(decide(priced([job], [grid(*carbon)]))) == {"patient": 3 * HOUR}


def test_a_job_that_is_nearly_late_takes_the_quickest_site_at_any_price():
    sites = [grid(100, start_s=1200), grid(900, name="cloud", price=0.2, start_s=60)]
    job = patient(start_by=NOW + 1500, waited_s=DAY, runtime_s=10 * HOUR)
    stuck = a_drone(State.PENDING, age_s=900, walltime_s=DAY)
    assert launched(decide(priced([job], sites, drones=[stuck], thrifty=True))) == ["cloud/node"]


def test_work_is_spread_over_the_clean_hours():
    waiting = [patient(16, id=f"c{n}", runtime_s=2 * HOUR, estimate=about(3000)) for n in range(6)]
    plan = decide(priced(waiting, [grid(900, 900, 100, 110, 120, 900, limits={"cores": 32})]))
    starts = sorted(held_until(plan).values())
    assert starts == [2 * HOUR] * 2 + [3 * HOUR] * 2 + [4 * HOUR] * 2


def test_one_large_class_gets_drones_only_for_its_share_of_the_hour():
    job = patient(4000, runtime_s=2 * HOUR, estimate=about(3000))
    sites = [grid(*[100] * 24, limits={"cores": 512}), grid(900, name="dirty")]
    assert set(launched(decide(priced([job], sites)))) == {"hpc/node"}


def test_paid_room_is_taken_early_unless_the_hour_is_much_dirtier():
    drone = a_drone(jobs=running((2, 5 * HOUR)), walltime_s=DAY)
    job = patient(2, estimate=about(500))
    (route,) = decide(priced([job], [grid(300, 200)], drones=[drone])).routes
    assert (route.drones, route.not_before) == ((drone.name,), None)
    assert held_until(decide(priced([job], [grid(900, 50)], drones=[drone]))) == {"patient": HOUR}


def test_no_drone_stays_pending_for_a_deferred_job():
    pending = a_drone(State.PENDING, walltime_s=DAY)
    assert retired(decide(priced([patient()], [grid(900, 50)], drones=[pending]))) == {pending.name}


def test_the_critical_path_runs_and_slack_waits():
    critical, slack = patient(1, id="critical", standing=Standing(critical=True)), patient(1, standing=Standing())
    plan = decide(priced([critical, slack], [grid(900, 50)]))
    assert ([launch.job_class for launch in plan.launches], held_until(plan)) == (["critical"], {"patient": HOUR})


def test_a_job_that_comes_between_two_bookings_is_held_briefly_or_if_it_is_pressed_booked_at_once():
    plan = decide(snapshot := priced([patient(id=f"c{n}") for n in range(100)], [grid(900, 50)]))

    def with_one_more(job):
        return decide(replace(later(snapshot, plan, 30), jobs=(*snapshot.jobs, *a_snapshot([job]).jobs)))

    assert 30 < held_until(with_one_more(patient()))["patient"] < 900
    assert held_until(with_one_more(patient(start_by=NOW + 1.5 * HOUR)))["patient"] == HOUR


@pytest.mark.parametrize("allowed_s", [1, 600, 1800])
def test_a_small_allowance_buys_neither_a_dear_site_nor_an_earlier_turn(allowed_s):
    job = patient(start_by=NOW + allowed_s)
    sites = [grid(100, start_s=1000), grid(100, name="cloud", price=0.5, start_s=60)]
    assert launched(decide(priced([job], sites))) == ["hpc/node"]
    plan = decide(priced([job, jobs(4, id="old", waited_s=3 * HOUR)], [grid(100, limits={"cores": 4})]))
    assert [launch.job_class for launch in plan.launches] == ["old"]


def test_a_site_stays_the_best_while_its_own_pending_drone_or_a_cap_that_will_rise_bars_it():
    dirty, pending = grid(900, name="dirty", price=0.1), a_drone(State.PENDING, walltime_s=DAY)
    plan = decide(priced([patient(40)], [grid(50, limits={"pending": 1}), dirty], drones=[pending]))
    assert (launched(plan), retired(plan)) == ([], set())
    solar = replace(grid(20), power_w=hourly(0, 0, 0, 5000))
    assert held_until(decide(priced([patient(40)], [solar, dirty]))) == {"patient": 3 * HOUR}


def test_time_is_kept_in_hand_for_an_unseen_queue_a_slow_site_later_stages_and_a_budgets_end():
    falling = range(1000, 0, -100)

    def hours(job, **site):
        return held_until(decide(priced([job], [grid(*falling, **site)])))["patient"] / HOUR

    job = patient(start_by=NOW + 9.5 * HOUR, basis="declared")
    assert (hours(job), hours(job, start_seen=False)) == (9, 5)
    assert hours(job, budget=Budget(unit="money", amount=99, starts_at=0, ends_at=NOW + 4.5 * HOUR)) == 4
    node = replace(job, standing=Standing(tail_s=4 * HOUR, stages=4, later_core_s=200 * HOUR))
    assert (hours(node), hours(node, speed=0.5), hours(node, limits={"cores": 32})) == (9, 5, 4)


def test_without_a_prediction_room_is_set_aside_for_the_declared_time():
    waiting = [patient(16, id=f"c{n}", runtime_s=HOUR, basis="declared", start_by=NOW + 6.5 * HOUR) for n in range(5)]
    plan = decide(priced(waiting, [grid(900, 800, 700, 600, 500, 400, 300, limits={"cores": 18})]))
    assert sorted(held_until(plan).values()) == [n * HOUR for n in range(2, 7)]


def test_drones_are_launched_ahead_of_a_wide_stage_by_their_time_to_come():
    def plan_for(ready_in_s):
        need = Resources(1, 128)
        stage = Stage(
            id="s", ready_at=NOW + ready_in_s, count=12, need=need, runtime_s=900, expected_s=900, shapes=("hpc/node",)
        )
        return decide(a_snapshot([], [a_site(start_s=600)], stages=(stage,)))

    assert launched(plan_for(900)) == []
    plan = plan_for(500)
    assert (launched(plan), plan.routes, plan.waits) == (["hpc/node"] * 3, (), {})
    assert plan.launches[0].reason == "a workflow is about to submit 12 jobs"


def test_a_snapshot_with_a_timetable_replays_and_a_crooked_curve_is_refused():
    first = priced([patient()], [grid(900, 50)])
    snapshot = later(first, decide(first), 1)
    saved = msgspec.json.decode(msgspec.json.encode(snapshot))
    assert decide(checked(saved)) == decide(snapshot)
    saved["sites"][0]["carbon_ahead"]["values"].pop()
    with pytest.raises(ValueError, match="rising times"):
        checked(saved)


def test_spade_runs_important_tasks_in_dirty_hours_and_narrows_their_stage():
    assert threshold(1, 0.5, Bounds(100, 0, 500)) == 500
    assert threshold(0, 0.5, Bounds(100, 0, 500)) == 300
    top, minor = patient(16, id="top", standing=Standing(tail_s=9000)), patient(standing=Standing(tail_s=900))
    busy = [a_drone(used=4, walltime_s=DAY)]
    dirty, clean = (decide(priced([top, minor], [grid(*c)], policy="spade", drones=busy)) for c in ((9, 1), (1, 9)))
    assert (len(dirty.launches), list(held_until(dirty))) == (2, ["patient"])
    assert (len(clean.launches), held_until(clean)) == (5, {})


def test_spade_runs_something_if_nothing_runs():
    waiting = [patient(1, id=f"c{n}", standing=Standing(tail_s=100 + n)) for n in range(3)]
    assert decide(priced(waiting, [grid(9, 1)], policy="spade")).launches


def test_quota_uses_fewer_cores_the_dirtier_the_hour():
    plans = [decide(priced([patient(40)], [grid(now, 100, 500)], policy="quota")) for now in (100, 300, 500)]
    assert [len(plan.launches) for plan in plans] == [10, 6, 2]
