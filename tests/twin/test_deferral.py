"""Deferral over days, under a daily rhythm of carbon."""

import math
import random
from datetime import UTC, datetime

import pytest

from overlay.twin.figures import figures, waits
from tests.twin.test_properties import peak
from tests.twin.worlds import EPOCH, a_job, a_site, a_world, run

HOUR, DAY = 3600, 86400
ALLOWED_S = 18 * HOUR


def rhythm(hour):
    return 400 + 250 * math.cos(hour * math.tau / 24)


def a_grid(folder, carbon=rhythm, power=lambda hour: 9999, twin=None, **rest):
    folder.mkdir(exist_ok=True)
    times = {hour: datetime.fromtimestamp(EPOCH + hour * HOUR, UTC).isoformat() for hour in range(-400, 200)}
    (folder / "s.csv").write_text("utc,g,w\n" + "".join(f"{at},{carbon(h)},{power(h)}\n" for h, at in times.items()))
    site = a_site(
        cores=8,
        walltime="12h",
        shape={"watts": {"idle": 3, "busy": 10}},
        limits={"cores": 48},
        carbon={"file": "s.csv", "column": "g"},
        power={"file": "s.csv", "column": "w", "unit": "W"},
        twin={"queue_wait": "10m"} | (twin or {}),
    )
    return a_world(folder, {"hpc": site}, cycle="2m", policy={"prices": {"carbon": 5, "wait": 0.02}}, **rest)


def some_jobs():
    dice = random.Random(1)
    return [
        a_job(dice.randrange(2 * DAY), dice.randrange(1800, 7000), dice.choice([1, 4, 8]), declared_s=7200, group=group)
        for group in ("physics.sim", "biology") * 30
    ]


def scored(world, jobs, delay_s, policy="overlay"):
    return figures(run(world, jobs, policy, max_delay_s=delay_s), max_delay_s=delay_s)


@pytest.mark.parametrize(
    ("grid", "share"),
    [
        ({}, 0.7),
        ({"twin": {"forecast_error": 0.25}}, 0.9),
        ({"twin": {"forecast_error": 0.5}}, 1),
        ({"carbon": lambda hour: 1500 if 33 <= hour < 39 else rhythm(hour)}, 1),
        ({"twin": {"feed_outages": {"every": "12h", "lasting": "12h"}}}, 1),
    ],
    ids=["sound", "errors of 25%", "errors of 50%", "spike", "outages"],
)
def test_deferral_saves_carbon_and_no_job_is_late(tmp_path, grid, share):
    world = a_grid(tmp_path, **grid)
    plain, deferred = (scored(world, some_jobs(), delay_s) for delay_s in (0, ALLOWED_S))
    assert (deferred.late_share, deferred.jobs_unfinished) == (0, 0)
    assert deferred.wait_mean_s > HOUR
    assert deferred.carbon_kg < share * plain.carbon_kg


def test_a_queue_that_has_never_been_seen_makes_no_job_late(tmp_path):
    world = a_grid(tmp_path, twin={"queue_wait": "2h"})
    assert scored(world, [a_job(HOUR, 3000, declared_s=3600)] * 16, 6 * HOUR).late_share == 0


def test_only_the_group_with_a_default_waits(tmp_path):
    done = run(a_grid(tmp_path, jobs={"max_delay": {"physics": "18h"}}), some_jobs())
    longest = {}
    for index, waited_s in zip(*waits(done), strict=True):
        longest[group] = max(longest.get(group := done.trace.jobs[index].group, 0), waited_s)
    assert longest["biology"] < 2 * HOUR < 6 * HOUR < longest["physics.sim"] <= ALLOWED_S
    assert (figures(done).late_share, figures(done).delay_fairness) == (0, 1), "they all have one owner"


@pytest.mark.parametrize("policy", ["overlay", "spade", "quota"])
def test_the_signals_future_changes_no_earlier_decision(tmp_path, policy):
    seen = [], []
    for name, carbon, plans in (("a", rhythm, seen[0]), ("b", lambda hour: rhythm(hour) if hour < 20 else 5, seen[1])):
        world, jobs = a_grid(tmp_path / name, carbon), [job for job in some_jobs() if job["submit_s"] < DAY]
        jobs += [a_job(0, 30_000, declared_s=40_000), *[a_job(HOUR, 600, declared_s=600)] * 40]
        run(world, jobs, policy, max_delay_s=ALLOWED_S, watch=lambda s, plan, _, to=plans: to.append((s, plan)))
    early = [[pair for pair in plans if pair[0].now < EPOCH + 20 * HOUR] for plans in seen]
    assert any(route.not_before for _, plan in early[0] for route in plan.routes)
    assert early[0] == early[1]
    assert seen[0] != seen[1]


def a_workflow(name, submit_s):
    def task(task_id, runtime_s, *parents):
        parents = tuple(f"{name}{parent}" for parent in parents)
        return a_job(submit_s, runtime_s, id=f"{name}{task_id}", parents=parents, workflow=name, declared_s=runtime_s)

    wide = [task(f"wide{n}", 3000, "split") for n in range(16)]
    again = [task(f"again{n}", 2000, f"wide{n}") for n in range(16)]
    return [task("split", 1500), *wide, *again, task("merge", 600, *(f"again{n}" for n in range(16)))]


def test_a_workflow_spends_its_allowance_once_and_its_critical_path_never_waits(tmp_path):
    world, jobs = a_grid(tmp_path), a_workflow("a", 0) + a_workflow("b", 20 * HOUR)
    done = run(world, jobs, max_delay_s=12 * HOUR)
    waited = {done.trace.jobs[index].id: waited_s for index, waited_s in zip(*waits(done), strict=True)}
    assert max(waited[name] for name in ("asplit", "awide0", "aagain0", "amerge")) < 900
    assert waited["awide5"] > 6 * HOUR
    result = figures(done, max_delay_s=12 * HOUR)
    assert result.late_share == 0
    assert result.carbon_kg < scored(world, jobs, 0).carbon_kg


def test_a_late_job_counts_beside_a_workflow(tmp_path):
    jobs = [a_job(0, 3000, 8, declared_s=3600)] * 7 + [a_job(DAY, 100, workflow="w")]
    assert scored(a_grid(tmp_path), jobs, 1800).late_share == 1 / 8


def test_drones_are_on_their_way_before_a_wide_stage_is_submitted(tmp_path):
    done = run(a_grid(tmp_path), a_workflow("a", 0))
    waited = {done.trace.jobs[index].id: waited_s for index, waited_s in zip(*waits(done), strict=True)}
    assert max(waited[f"awide{n}"] for n in range(16)) < 400 < 600 < waited["asplit"]


@pytest.mark.parametrize("policy", ["overlay", "greedy", "spade"])
def test_nothing_starts_that_would_pass_a_power_cap(tmp_path, policy):
    def cap_w(hour):
        return (480, 170, 330, 0)[hour // 3 % 4]

    done = run(a_grid(tmp_path, power=cap_w), some_jobs(), policy, max_delay_s=6 * HOUR)
    assert not done.unfinished
    draws = [(d.started, d.ended, 8 * 3) for d in done.drones if d.started is not None]
    draws += [(a.start, a.end, done.trace.jobs[a.job].cores * 7) for a in done.attempts]
    assert peak(draws) > 170
    for attempt in done.attempts:
        # A cap is seen at the first plan after its change.
        cap = max(cap_w(int((attempt.start - lag_s) // HOUR)) for lag_s in (0, 240))
        assert sum(watts for start, end, watts in draws if start <= attempt.start < end) <= cap
