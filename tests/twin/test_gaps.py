"""Predictions, routes and gaps, from end to end in the twin."""

import pytest
from msgspec.structs import replace

from overlay.twin.engine import simulate
from overlay.twin.figures import figures
from overlay.twin.traces.trace import Trace, TraceJob
from tests.twin.worlds import EPOCH, a_job, a_site, a_world, run


def habit(count, runtime_s, every_s, **job):
    return [a_job(n * every_s, runtime_s, **job) for n in range(count)]


def test_a_wide_job_starts_on_time_and_the_filler_that_overran_is_not_one_again(tmp_path):
    world = a_world(tmp_path, {"hpc": a_site(walltime="24h", limits={"drones": 1})})
    quick = {"owner": "quick", "declared_s": 7200}
    jobs = [
        *habit(60, 20, 60, **quick),
        *habit(8, 600, 400, owner="steady", declared_s=600),
        a_job(4200, 600, id="blocker", owner="steady", declared_s=600),
        a_job(4290, 300, 4, id="wide", owner="wide", declared_s=400),
        a_job(4380, 3000, id="filler", **quick),
    ]
    gaps = set()
    done = run(world, jobs, watch=lambda _, plan, __: gaps.update(order.gap for order in plan.orders if order.gap))
    attempts = {name: [a for a in done.attempts if done.trace.jobs[a.job].id == name] for name in ("wide", "filler")}
    ((gap,), (wide,), (killed, rerun)) = gaps, attempts["wide"], attempts["filler"]
    assert (killed.outcome, killed.end) == ("killed", gap.ends_at - EPOCH)
    assert killed.end <= wide.start <= max(killed.end, 4830) + 30
    assert (rerun.outcome, rerun.start >= wide.end) == ("done", True)


def test_jobs_that_declare_too_much_reach_the_cheap_site_only_with_prediction(tmp_path):
    sites = {"cheap": a_site(walltime="4h"), "dear": a_site(walltime="24h", price=0.05)}
    world = a_world(tmp_path, sites, policy={"prices": {"wait": 0.02}})
    jobs = [TraceJob(id=str(n), **job) for n, job in enumerate(habit(100, 1000, 300, cores=4, declared_s=72000))]

    def hours(**switches):
        made = figures(simulate(world, Trace(EPOCH, jobs), replace(world.setup.policy, **switches)))
        assert (made.jobs_done, made.killed_share) == (100, 0)
        return made.core_hours

    assert hours(prediction=False)["cheap"] == 0
    assert (used := hours())["cheap"] > used["dear"]


def test_a_speed_and_a_queue_wait_are_learnt(tmp_path):
    sites = {"a": a_site(limits={"cores": 4}), "b": a_site(twin={"speed": 2, "queue_wait": "4m"}, limits={"cores": 4})}
    seen = []
    run(a_world(tmp_path, sites), habit(200, 400, 45, declared_s=900), watch=lambda s, *_: seen.append(s.sites))
    a, b = (site.shapes[0] for site in seen[-1])
    assert (a.speed, b.speed) == pytest.approx((1, 2), rel=0.05)
    assert (a.start_s, b.start_s) == (60, 300)


def test_a_killed_job_is_seen_by_the_policy_before_it_is_matched_again(tmp_path):
    sites = {"short": a_site(min_drones=3), "long": a_site(walltime="12h", price=0.05)}
    done = run(a_world(tmp_path, sites), [a_job(200, 5000)], "threshold")
    assert [(a.outcome, a.drone.split(".")[1]) for a in done.attempts] == [("killed", "short"), ("done", "long")]
