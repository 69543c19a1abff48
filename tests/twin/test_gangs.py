"""Parallel jobs in the twin, under every policy."""

import random
from collections import Counter, defaultdict

import pytest

from overlay.model.errors import BadInput
from overlay.policy.decide import POLICIES
from overlay.twin.figures import figures
from overlay.twin.gangs import TOO_LARGE
from overlay.twin.traces.read import read_trace
from tests.twin.test_properties import peak
from tests.twin.worlds import a_job, a_site, a_world, run

every_policy = pytest.mark.parametrize("policy", POLICIES)
HOUR = 3600


def a_gang(submit_s=0, machines=2, cores=4, runtime_s=600, **rest):
    return a_job(submit_s, runtime_s, cores, machines=machines, **{"declared_s": runtime_s + 60} | rest)


def runs_of(done, index):
    """By start: the attempts of its members."""
    runs = defaultdict(list)
    for attempt in done.attempts:
        if attempt.job == index:
            runs[attempt.start].append(attempt)
    return runs


def start_of(done, index):
    return max(runs_of(done, index))


def a_case(dice):
    """Gangs that each want most of a site, among small jobs, at sites that lose drones and start them in waves."""

    def some(**choices):
        return {key: value for key, value in choices.items() if dice.random() < 0.4}

    sites = {
        f"s{n}": a_site(
            price=dice.choice([0.01, 0.05]),
            walltime="4h",
            shape=some(nodes=2),
            limits={"cores": dice.choice([24, 32])} | some(drones=6, pending=dice.randint(1, 3)),
            twin=some(queue_wait=dice.choice(["5m", "25m"]), boot_failures=0.1, preempt_every="12h"),
            **some(min_drones=1, budget={"core_hours": 500, "per": "day"}),
        )
        for n in range(dice.choice([1, 1, 2]))
    }
    gangs = [
        a_gang(dice.randrange(4000), dice.randint(1, 6), dice.choice([1, 2, 3, 4]), dice.randrange(2000))
        for _ in range(dice.randint(2, 5))
    ]
    small = [
        a_job(dice.randrange(8000), dice.randrange(1500), dice.choice([1, 2, 4]), declared_s=dice.choice([300, 1500]))
        for _ in range(30)
    ]
    return sites, gangs + small


@every_policy
@pytest.mark.parametrize("seed", range(3))
def test_a_gang_starts_whole_at_one_site_within_its_limits_and_every_job_finishes(tmp_path, policy, seed):
    sites, jobs = a_case(random.Random(f"{seed} {policy}"))

    def watch(snapshot, plan, _):
        """No gang has drones at two sites, nor others' room at one."""
        going = {step.drone for step in (*plan.cancels, *plan.drains)}
        staying = [drone for drone in snapshot.drones if not drone.retiring and drone.name not in going]
        places = {(each.job_class, each.site) for each in (*staying, *plan.launches) if "gang:" in each.job_class}
        assert max(Counter(gang for gang, _ in places).values(), default=1) == 1

    done = run(a_world(tmp_path, sites, cycle="2m"), jobs, policy, seed=seed, watch=watch)
    assert done.unfinished == {}
    site_of = {drone.drone: drone.site for drone in done.drones}
    for index, job in enumerate(done.trace.jobs):
        runs = list(runs_of(done, index).values())
        assert [each[0].outcome for each in runs] == ["killed"] * (len(runs) - 1) + ["done"]
        for each in runs:
            assert len(each) == (job.machines or 1)
            assert len({(site_of[member.drone], member.end, member.outcome) for member in each}) == 1
    for name, site in sites.items():
        drones, limits = [drone for drone in done.drones if drone.site == name], site["limits"]
        cores = 4 * site["shapes"]["node"].get("nodes", 1)
        assert peak((d.requested, d.ended, cores) for d in drones) <= limits["cores"]
        assert peak((d.requested, d.ended, 1) for d in drones) <= limits.get("drones", 99)
        queued = ((d.requested, d.ended if d.started is None else d.started, 1) for d in drones)
        assert peak(queued) <= limits.get("pending", 99)
        held_s = sum(max(0, min(d.ended, 86400) - d.started) for d in drones if d.started is not None)
        assert cores * held_s / HOUR <= site.get("budget", {"core_hours": 1e9})["core_hours"] + 1e-6
        for drone in drones:
            inside = [attempt for attempt in done.attempts if attempt.drone == drone.drone]
            assert peak((a.start, a.end, done.trace.jobs[a.job].cores) for a in inside) <= cores
            assert all(drone.started + 60 <= a.start <= a.end <= drone.ended for a in inside)


@every_policy
def test_two_gangs_that_each_need_most_of_a_site_get_through_a_stream_of_small_jobs(tmp_path, policy):
    site = a_site(walltime="24h", limits={"cores": 16, "pending": 1}, twin={"queue_wait": "2m"})
    stream = [a_job(at, 600, declared_s=700) for at in range(0, 3 * HOUR, 40)]
    done = run(a_world(tmp_path, {"hpc": site}, cycle="1m"), [*stream, a_gang(1801, 3), a_gang(1802, 4)], policy)
    first, second = (index for index, job in enumerate(done.trace.jobs) if job.machines)
    assert start_of(done, first) < start_of(done, second) < 2 * HOUR
    assert done.unfinished == {}


def test_a_stream_of_gangs_starves_neither_a_small_job_nor_a_large_gang(tmp_path):
    world = a_world(tmp_path, {"hpc": a_site(limits={"cores": 16})})
    stream = [a_gang(at, 2, runtime_s=900 + at % 700) for at in range(0, 8 * HOUR, 500)]
    done = run(world, [*stream, a_job(1001, owner="small"), a_gang(1002, 4, owner="large")])
    starts = {job.owner: start_of(done, index) for index, job in enumerate(done.trace.jobs) if job.owner}
    assert max(starts["small"], starts["large"]) < 3 * HOUR


def one_by_one(queue_wait, **rest):
    return a_site(walltime="24h", limits={"cores": 8, "pending": 1}, twin={"queue_wait": queue_wait}, **rest)


@every_policy
def test_short_jobs_fill_a_part_built_gang_and_delay_it_by_no_more_than_backfill(tmp_path, policy):
    world = a_world(tmp_path, {"hpc": one_by_one("30m")})
    honest, liar, long = a_job(2000, 100, declared_s=120), a_job(3500, 9000, declared_s=120), a_job(2000, 2000)
    alone = start_of(run(world, [a_gang()], policy), 0)
    done = run(world, [a_gang(), honest, long | {"declared_s": 2000}, liar], policy)
    team = {member.drone for member in runs_of(done, 0)[start_of(done, 0)]}
    inside = [(a.job, a.outcome) for a in done.attempts if a.drone in team and a.start < start_of(done, 0)]
    assert inside == [(1, "done"), (3, "killed")]
    assert alone < start_of(done, 0) <= alone + 900
    assert done.unfinished == {}


def test_without_backfill_nothing_runs_before_the_gang(tmp_path):
    world = a_world(tmp_path, {"hpc": one_by_one("30m")}, policy={"gangs": {"backfill": 0}})
    done = run(world, [a_gang(), a_job(2000, 100, declared_s=120)])
    assert start_of(done, 0) < start_of(done, 1)


def test_a_gang_is_given_up_at_its_deadline_for_another_site(tmp_path):
    sites = {"slow": one_by_one("90m", price=0), "dear": a_site(price=1)}
    done = run(a_world(tmp_path, sites), [a_gang()])
    # No drone has started after an hour.
    assert [(d.site, d.started is None) for d in done.drones] == [("slow", True), ("dear", False), ("dear", False)]
    assert HOUR < start_of(done, 0) < HOUR + 600


def test_between_two_long_queues_a_gang_does_not_move_for_ever(tmp_path):
    sites = {name: a_site(twin={"queue_wait": "10h"}) for name in "ab"}
    done = run(a_world(tmp_path, sites, cycle="5m"), [a_gang()])
    assert ({drone.site for drone in done.drones}, done.unfinished) == ({"a", "b"}, {})


def test_at_its_only_site_a_gang_keeps_its_place_and_is_tried_again_later_and_for_longer(tmp_path):
    done = run(a_world(tmp_path, {"slow": one_by_one("90m")}), [a_gang()])
    first, second, third, _ = done.drones
    assert first.started == 1.5 * HOUR
    assert (second.started, first.ended) == (None, pytest.approx(2.5 * HOUR, abs=150))
    assert third.requested == pytest.approx(3.5 * HOUR, abs=900)
    assert done.unfinished == {}


def test_a_gang_that_loses_a_member_keeps_the_others(tmp_path):
    site = a_site(walltime="24h", twin={"preempt_every": "6h"})
    done = run(a_world(tmp_path, {"hpc": site}), [a_gang(machines=4, runtime_s=2 * HOUR)], seed=1)
    teams = [{member.drone for member in each} for each in runs_of(done, 0).values()]
    assert len(teams) > 1
    assert len(teams[0] & teams[1]) == 3


def test_a_gang_beyond_every_limit_starts_nothing_and_one_that_outlasts_its_drones_is_not_run_for_ever(tmp_path):
    world = a_world(tmp_path, {"a": a_site(limits={"cores": 8}), "b": a_site(limits={"drones": 2})})
    done = run(world, [a_gang(machines=3)])
    assert (done.drones, done.unfinished) == ([], {TOO_LARGE: 1})
    done = run(world, [a_gang(runtime_s=9 * HOUR, declared_s=600)])
    assert (len(runs_of(done, 0)), done.unfinished) == (2, {TOO_LARGE: 1})


def test_figures_count_a_gang_once_and_all_its_cores(tmp_path):
    done = run(world := a_world(tmp_path), [a_gang(machines=3, cores=2, runtime_s=1800)])
    made = figures(done)
    assert (made.jobs_done, made.jobs_unfinished, made.drones, made.sites["hpc"].useful_core_hours) == (1, 0, 2, 3)
    assert made.wait_cost == pytest.approx(world.setup.billed_wait_price * 6 * start_of(done, 0) / HOUR)
    assert made.core_hours["hpc"] < 8 * (1800 + 300) / HOUR


def test_traces_hold_gangs(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "job,submit,runtime,cores,machine_count\na,1700000000,5,2,3\nb,1700000000,5,2,\n"
    )
    assert [job.machines for job in read_trace(path).jobs] == [3, 0]
    for odd in ("-1", "2.5", "many"):
        path.write_text(f"job,submit,runtime,cores,machine_count\na,1700000000,5,2,{odd}\n")
        with pytest.raises(BadInput, match="machine_count"):
            read_trace(path)
    ad = "ClusterId = {}\nProcId = 0\nQDate = 1700000000\nCommittedTime = 9\nJobUniverse = {}\nMaxHosts = {}\n\n"
    (path := tmp_path / "history").write_text(ad.format(1, 11, 4) + ad.format(2, 5, 1))
    assert [job.machines for job in read_trace(path).jobs] == [4, 0]
