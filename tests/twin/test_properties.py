"""What holds in the twin for every policy."""

import random
from itertools import accumulate

import pytest

from overlay.policy.registry import POLICIES
from tests.twin.worlds import a_job, a_site, a_world, run

every_policy = pytest.mark.parametrize("policy", POLICIES)


def a_case(dice):
    """Tight limits, slow sites, wrong declarations and jobs that only one shape can hold."""

    def some(**choices):
        return {key: value for key, value in choices.items() if dice.random() < 0.4}

    sites = {
        f"s{n}": a_site(
            price=dice.choice([0, 0.01, 0.05]),
            walltime=dice.choice(["1h", "4h"]),
            limits={"cores": dice.randint(16, 40)} | some(drones=dice.randint(1, 3), pending=dice.randint(1, 2)),
            twin={"speed": dice.choice([0.8, 1, 1.5])} | some(queue_wait=dice.choice(["5m", "2h"]), boot_failures=0.1),
            **some(min_drones=1, budget={"core_hours": dice.randint(150, 400), "per": "day"}),
        )
        for n in range(dice.choice([1, 1, 2, 3]))
    }
    sites["s0"]["shapes"]["wide"] = {"cores": 16, "memory": "8GiB", "walltime": "6h", "price": 0.02}
    jobs = [
        a_job(dice.randrange(20_000), dice.randrange(5000), dice.choice([1, 1, 2, 4, 7, 16]), owner=dice.choice("abc"))
        | some(declared_s=dice.randint(1, 6000))
        for _ in range(dice.randint(1, 40))
    ]
    return sites, jobs


def peak(spans):
    steps = sorted(step for start, end, size in spans if end > start for step in ((start, size), (end, -size)))
    return max(accumulate(size for _, size in steps), default=0)


@every_policy
@pytest.mark.parametrize("seed", range(12))
def test_limits_and_budgets_are_never_passed_and_every_job_finishes(tmp_path, policy, seed):
    sites, jobs = a_case(random.Random(seed))
    done = run(a_world(tmp_path, sites, cycle="2m"), jobs, policy)
    assert sorted(attempt.job for attempt in done.attempts if attempt.outcome == "done") == list(range(len(jobs)))
    for name, site in sites.items():
        drones = [(drone, site["shapes"][drone.shape]["cores"]) for drone in done.drones if drone.site == name]
        limits = site["limits"]
        assert peak((d.requested, d.ended, cores) for d, cores in drones) <= limits["cores"]
        assert peak((d.requested, d.ended, 1) for d, _ in drones) <= limits.get("drones", 99)
        assert peak((d.requested, d.ended if d.started is None else d.started, 1) for d, _ in drones) <= limits.get(
            "pending", 99
        )
        for day in range(0, int(max(drone.ended for drone in done.drones)) + 1, 86400) if "budget" in site else ():
            held = (
                cores * max(0, min(d.ended, day + 86400) - max(d.started, day))
                for d, cores in drones
                if d.started is not None
            )
            assert sum(held) / 3600 <= site["budget"]["core_hours"] + 1e-6
        for drone, cores in drones:
            inside = [attempt for attempt in done.attempts if attempt.drone == drone.drone]
            assert peak((a.start, a.end, done.trace.jobs[a.job].cores) for a in inside) <= cores
            assert all(drone.started + 60 <= a.start <= a.end <= drone.ended for a in inside)


NOON = 6 * 3600


def history(folder, policy, jobs, later=(900, 100), **twin):
    rows = ["utc,wait,g", "2022-01-01T00:00Z,120,300", f"2022-01-01T06:00Z,{later[0]},{later[1]}"]
    folder.mkdir()
    (folder / "s.csv").write_text("\n".join(rows))
    series = {"carbon": {"file": "s.csv", "column": "g"}, "shape": {"watts": {"idle": 2, "busy": 9}}}
    waits = {"queue_wait": {"file": "s.csv", "column": "wait"}}
    sites = {
        "a": a_site(walltime="4h", limits={"cores": 16}, twin=waits | twin, **series),
        "b": a_site(cores=8, walltime="9h", price=0.03, limits={"cores": 32}, twin=twin, **series),
    }
    seen = []
    done = run(a_world(folder, sites), jobs, policy, watch=lambda snapshot, plan, _: seen.append((snapshot, plan)))
    return done, seen


def some_jobs():
    dice = random.Random(3)
    jobs = [
        a_job(
            dice.randrange(2 * NOON), dice.randrange(7000), dice.choice([1, 2, 4]), declared_s=dice.choice([None, 7200])
        )
        for _ in range(120)
    ]
    return sorted(jobs, key=lambda job: job["submit_s"])


@every_policy
@pytest.mark.parametrize("change", ["arrivals", "run times", "signals"])
def test_changing_the_future_changes_no_earlier_decision(tmp_path, policy, change):
    jobs, later = some_jobs(), (900, 100)
    done, before = history(tmp_path / "one", policy, jobs)
    if change == "arrivals":
        jobs = [job for job in jobs if job["submit_s"] < NOON] + [a_job(NOON, 50, 8)] * 30
    elif change == "run times":
        ended = {attempt.job for attempt in done.attempts if attempt.outcome == "done" and attempt.end < NOON}
        assert any(a.start < NOON and a.job not in ended for a in done.attempts), "some are running then"
        jobs = [job if n in ended else job | {"runtime_s": job["runtime_s"] + 1000} for n, job in enumerate(jobs)]
    else:
        later = (5000, 900)
    _, after = history(tmp_path / "two", policy, jobs, later)
    count = sum(snapshot.now - done.trace.epoch < NOON for snapshot, _ in before)
    assert any(plan.launches for _, plan in before[:count])
    assert before[:count] == after[:count]
    assert before != after


def test_a_policy_is_told_nothing_that_stands_under_twin(tmp_path):
    _, plain = history(tmp_path / "one", "overlay", some_jobs())
    _, other = history(tmp_path / "two", "overlay", some_jobs(), speed=3, boot="100s", boot_failures=0.5)
    count = 1 + next(n for n, (_, plan) in enumerate(plain) if plan.launches)
    assert plain[:count] == other[:count], "until a drone has shown it"
    assert plain != other
