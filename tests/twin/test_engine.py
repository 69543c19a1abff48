"""Runs small enough to work out by hand. The cycle is 30 s, the boot 60 s and the idle exit 300 s."""

import pytest

from overlay.twin.figures import figures
from tests.twin.worlds import a_job, a_site, a_world, run


def times(done):
    return [(attempt.job, attempt.start, attempt.end, attempt.outcome) for attempt in done.attempts]


def test_one_job_from_queue_wait_to_idle_exit_with_its_bill(tmp_path):
    site = a_site(
        twin={"queue_wait": "100s", "speed": 2}, shape={"watts": {"idle": 10, "busy": 40}}, pue=1.5, carbon=200
    )
    world = a_world(tmp_path, {"hpc": site}, policy={"prices": {"wait": 3.6, "carbon": 10}})
    done = run(world, [a_job(submit_s=10, runtime_s=400, cores=2)])
    assert [drone[3:] for drone in done.drones] == [(30, 130, 710)]
    assert times(done) == [(0, 210, 410, "done")]
    result = figures(done)
    kwh = 1.5 * (4 * 10 * 580 + 2 * 30 * 200) / 3.6e6
    assert (result.energy_kwh, result.carbon_kg) == pytest.approx((kwh, kwh * 0.2))
    assert result.bill == pytest.approx(4 * 580 / 3600 * 0.01 + 10 * kwh * 0.2 + 3.6 * 2 * 200 / 3600)
    assert (result.efficiency, result.makespan_s) == (pytest.approx(400 / 2320), 400)
    allowing = figures(done, max_delay_s=150, carbon_price=0)
    assert (allowing.wait_cost, allowing.carbon_cost, allowing.late_share) == (pytest.approx(0.1), 0, 1)


def test_signals_are_read_at_the_time_of_use(tmp_path):
    (tmp_path / "s.csv").write_text("utc,wait,g\n2022-01-01T00:00Z,0,100\n2022-01-01T01:00Z,600,300\n")
    series = {"carbon": {"file": "s.csv", "column": "g"}, "twin": {"queue_wait": {"file": "s.csv", "column": "wait"}}}
    world = a_world(tmp_path, {"hpc": a_site(shape={"watts": {"idle": 0, "busy": 3600}}, **series)})
    done = run(world, [a_job(3240, runtime_s=600), a_job(9000, runtime_s=0)])
    assert [drone.started - drone.requested for drone in done.drones] == [0, 600]
    assert figures(done).carbon_kg == pytest.approx(0.3 * 0.1 + 0.3 * 0.3)


def test_a_job_that_its_drone_kills_starts_again_on_a_longer_one(tmp_path):
    world = a_world(tmp_path, {"short": a_site(), "long": a_site(walltime="9h", price=0.02)})
    done = run(world, [a_job(runtime_s=5000)])
    assert times(done) == [(0, 60, 3570, "killed"), (0, 3630, 8630, "done")]
    assert [drone.site for drone in done.drones] == ["short", "long"]
    assert figures(done).killed_share == pytest.approx(3510 / 5000)


def test_the_negotiator_takes_the_fullest_drone_that_has_time_and_shares_between_owners(tmp_path):
    world = a_world(tmp_path, {"hpc": a_site(limits={"drones": 2})})
    done = run(world, [a_job(0, 900, 3), a_job(0, 900, 2), a_job(300, 50), a_job(600, 50, declared_s=3000)])
    drone_of = {attempt.job: attempt.drone for attempt in done.attempts}
    assert drone_of[2] == drone_of[0] != drone_of[1]
    assert drone_of[3] not in (drone_of[0], drone_of[1])
    done = run(world, [a_job(owner="ann")] * 20 + [a_job(owner="bob")] * 20)
    assert sorted(a.job for a in done.attempts if a.start == 60) == [0, 1, 2, 3, 20, 21, 22, 23]


def test_a_slot_goes_to_its_owners_next_job_before_the_negotiator_sees_it(tmp_path):
    world = a_world(tmp_path, {"hpc": a_site(limits={"drones": 2})})
    last = {attempt.drone for attempt in run(world, [a_job()] * 10).attempts if attempt.start > 60}
    assert len(last) == 2, "the negotiator would have put both into one drone"
    last = {attempt.drone for attempt in run(world, [a_job(runtime_s=1300)] * 10).attempts if attempt.start > 60}
    assert len(last) == 1, "a claim is not reused after 20 minutes"


def test_groups_memory_and_gpus_decide_where_a_job_runs(tmp_path):
    sites = {"kept": a_site(price=0, groups=["cms"]), "open": a_site(), "gpu": a_site(price=1, shape={"gpus": 1})}
    jobs = [
        a_job(0, group="CMS.prod"),
        a_job(1000, group="cmsx"),
        a_job(2000, gpus=1),
        *[a_job(3000, memory_mb=5000)] * 2,
    ]
    assert [drone.site for drone in run(a_world(tmp_path, sites), jobs).drones] == [
        "kept",
        "open",
        "gpu",
        "open",
        "open",
    ]


def test_a_child_waits_for_its_parents_and_its_wait_counts_from_then(tmp_path):
    flow = {"workflow": "w"}
    jobs = [a_job(0, 50, parents=("1", "2"), **flow), a_job(0, 100, **flow), a_job(0, 200, **flow)]
    done = run(a_world(tmp_path), jobs)
    assert (times(done)[-1], done.ready_s) == ((0, 270, 320, "done"), [260, 0, 0])
    assert figures(done, max_delay_s=70).late_share == 0 < figures(done, max_delay_s=69).late_share


def test_jobs_that_cannot_finish_are_counted_by_reason(tmp_path):
    jobs = [a_job(cores=5), a_job(declared_s=7200), a_job(runtime_s=10**5), a_job(parents=("0", "4")), a_job()]
    done = run(a_world(tmp_path), jobs)
    assert sorted(done.unfinished.values()) == [1, 1, 1, 1]
    assert (figures(done).jobs_done, figures(done).jobs_unfinished) == (1, 4)


def test_a_long_job_is_progress_and_a_slow_boot_is_named(tmp_path):
    world = a_world(tmp_path, {"hpc": a_site(walltime="50d", limits={"drones": 1})}, cycle="2h")
    assert figures(run(world, [a_job(0, 40 * 86400, 4), a_job(60)])).jobs_done == 2
    slow = a_world(tmp_path, {"hpc": a_site(twin={"boot": "20m"})})
    done = run(slow, [a_job(declared_s=3400)])
    assert (done.drones, "Raise drone.boot" in next(iter(done.unfinished))) == ([], True)
    assert any("boot_timeout" in note for note in slow.notes(0, 1))


def test_a_spent_budget_holds_jobs_until_it_renews_or_for_good(tmp_path):
    jobs = [a_job(runtime_s=3000, cores=4, declared_s=3000)] * 2
    daily = a_world(tmp_path, {"hpc": a_site(budget={"core_hours": 5, "per": "day"})}, cycle="10m")
    assert [
        drone.requested for drone in run(daily, [job | {"runtime_s": 2000, "declared_s": 2000} for job in jobs]).drones
    ] == [0, 86400]
    yearly = a_world(tmp_path, {"hpc": a_site(budget={"core_hours": 1, "per": "year"})}, cycle="1h")
    assert list(run(yearly, jobs).unfinished.values()) == [2]


def test_faults_follow_the_seed_and_every_job_survives_them(tmp_path):
    faults = {"boot_failures": 0.3, "preempt_every": "1h", "outages": {"every": "2h", "lasting": "1h"}}
    world = a_world(tmp_path, {"hpc": a_site(twin=faults, limits={"drones": 4})})
    jobs = [a_job(600 * n, 800, 4) for n in range(40)]
    closed = []
    first = run(world, jobs, seed=1, watch=lambda s, plan, _: closed.extend([plan] * bool(s.sites[0].closed)))
    assert closed
    assert not any(plan.launches for plan in closed)
    assert first.attempts == run(world, jobs, seed=1).attempts != run(world, jobs, seed=2).attempts
    result = figures(first)
    assert (result.jobs_done, result.killed_share > 0, result.drones_unused > 0) == (40, True, True)


def test_in_a_closed_loop_an_owner_stops_submitting_while_served_badly(tmp_path):
    world = a_world(tmp_path, {"hpc": a_site(twin={"queue_wait": "1h"})})
    jobs = [a_job(0, owner="ann"), a_job(1200, owner="ann"), a_job(1200, owner="bob"), a_job(1500, owner="ann")]
    assert run(world, jobs).ready_s == [0, 1200, 1200, 1500]
    assert run(world, jobs, closed_loop_slo_s=600).ready_s == [0, 3660, 1200, 3960]
