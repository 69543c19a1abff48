import math
import random
import subprocess
import sys
from itertools import pairwise

import pytest
from msgspec.structs import replace

from overlay.model.estimate import OUTRUNS, Estimate
from overlay.model.history import Submission
from overlay.predict import kin, predictor
from overlay.predict.bounds import Calibration
from overlay.predict.predictor import Predictor
from overlay.predict.submission import describe
from tests.predict.logs import FIT, HOUR, knowing, runs_of, sweep, taught

LATER = 1000 * HOUR


def estimate(known: Predictor, submission=FIT, now=LATER) -> Estimate:
    return known.estimates([submission], now)[0]


def test_nothing_is_estimated_without_history():
    assert Predictor().estimates([FIT, FIT], 0) == [None, None]
    assert Predictor().lesson(0, force=True) is None
    assert Predictor().report().error_s is None


def test_the_rules_follow_a_family_and_stay_wide_for_a_stranger():
    known = knowing(
        runs_of(FIT, [5000] * 60, cpu_s=2500) + runs_of(replace(FIT, executable="quick"), [20] * 60, start=1)
    )
    fit, stranger = known.estimates([FIT, describe(owner="bo", executable="new")], LATER)
    assert (fit.source, fit.cpu_share, fit.joules) == ("rules", pytest.approx(0.5), ())
    assert 4500 < fit.expected_s < 5500
    assert 5000 < fit.bound_s < 7200
    assert estimate(known, replace(FIT, executable="quick")).expected_s < 30
    assert stranger.time_with_chance(0.8) < 100 < 3000 < stranger.time_with_chance(0.2)


def test_a_handful_of_jobs_gives_no_certainty():
    few, many = (estimate(knowing(runs_of(FIT, [60] * count))) for count in (4, 400))
    assert few.beyond(HOUR)[0] > 0.01
    assert 0 < many.beyond(600)[0] < 0.001


def test_a_declared_time_bounds_the_curve_only_where_such_times_hold():
    job = replace(FIT, declared_s=HOUR)
    kept = estimate(knowing(runs_of(job, [HOUR, 1000, 2000] * 100)), job)
    broken = estimate(knowing(runs_of(job, [3 * HOUR, 1000, 2000] * 100)), job)
    assert HOUR <= kept.bound_s < 1.1 * HOUR
    assert kept.beyond(0.9 * HOUR)[0] > 0.2
    assert kept.beyond(1.2 * HOUR)[0] < 0.001
    assert broken.beyond(2 * HOUR)[0] > 0.2


def test_killed_jobs_are_lower_bounds():
    killed = runs_of(FIT, [100] * 60, start=20 * HOUR, finished=False)
    assert estimate(knowing(runs_of(FIT, [5000] * 30) + killed)).expected_s > 4000
    assert (
        estimate(knowing(runs_of(FIT, [100] * 5) + runs_of(FIT, [5000] * 30, start=HOUR, finished=False))).expected_s
        > 5000
    )


def test_running_siblings_lengthen_the_curve_until_they_are_forgotten():
    running = runs_of(FIT, [None] * 50, start=LATER - 10 * HOUR, every_s=1)
    known = knowing(runs_of(FIT, [20] * 10) + running)
    assert estimate(known).beyond(5 * HOUR)[0] > 0.3
    for run in running:
        known.forget(run.job)
    known.ended("never seen", LATER, finished=True)
    assert estimate(known, now=LATER + 1).beyond(5 * HOUR)[0] < 0.02
    assert (known.report().runs, known.report().running) == (10, 0)


def test_a_surprise_is_noticed_at_once():
    known = knowing(runs_of(FIT, [20] * 50))
    before = estimate(known)
    known.replay(runs_of(FIT, [500] * 8, start=LATER, every_s=1))
    assert before.expected_s < 30 < 400 < estimate(known, now=LATER + 510).expected_s


def test_a_job_may_start_again_as_its_last_attempt_ends():
    first, second = (replace(run, job="1.0") for run in runs_of(FIT, [600, None]))
    report = knowing([second, replace(first, finished=False)]).report()
    assert (report.runs, report.running) == (1, 1)


def test_every_curve_is_sound_however_absurd_the_job():
    odd = [
        Submission(),
        Submission(cores=10**40, memory_mb=-5, declared_s=10**30, numbers=(1e300,) * 9, owner="\udc80"),
        *(replace(FIT, declared_s=s) for s in (-1, 0, 1, 600, kin.LONGEST_S)),
    ]
    runs = [run for n, job in enumerate(odd) for run in runs_of(job, [0, -5, 1e9, 600], start=n, shape="a/b")]
    for known in knowing(runs), taught(sweep() + runs, 2e9):
        for job, found in zip(odd, known.estimates(odd, 2e9), strict=True):
            assert (found.times_s[0], found.chances[0], found.chances[-1]) == (0, 1, 0)
            assert all(a < b for a, b in pairwise(found.times_s))
            assert all(a >= b for a, b in pairwise(found.chances))
            assert 0 < found.expected_s <= found.bound_s < math.inf
            next_knot_s = min(time_s for time_s in found.times_s if time_s >= found.expected_s)
            if job.declared_s and found.expected_s <= OUTRUNS * job.declared_s and next_knot_s > job.declared_s:
                assert found.beyond(found.expected_s)[0] < 0.5, "the curve ends just after a time that is nearly kept"
            else:
                assert found.beyond(found.expected_s)[0] == pytest.approx(0.5)
            again = Estimate.of_curve(found.times_s, found.chances, expected_s=0, bound_s=0)
            assert found.areas_s == pytest.approx(again.areas_s)


def test_memory_is_bounded_and_a_busy_family_survives(monkeypatch):
    monkeypatch.setattr(kin, "MOST_KIN", 200)
    monkeypatch.setattr(predictor, "WINDOW", 100)
    monkeypatch.setattr(predictor, "MOST_SUBMISSIONS", 50)
    known = Predictor()
    for n in range(1000):
        job, time_s = (describe(owner=str(n)), 5) if n % 10 else (FIT, 900)
        known.estimates([job], 1000 * n)
        known.replay(runs_of(job, [time_s], start=1000 * n, shape="a/b"))
    assert max(len(held) for held in vars(known).values() if hasattr(held, "__len__")) < 220
    assert 800 < estimate(known, now=1e6).expected_s < 1000


@pytest.mark.parametrize(("hints", "scale"), [({}, 1), ({"farm/small": 2}, 2)])
def test_speeds_are_learnt_although_long_jobs_go_to_slow_shapes(hints, scale):
    truth = {"farm/small": 1, "hpc/node": 1.3, "burst/small": 1.4}
    chance, runs = random.Random(0), []
    for n in range(900):
        time_s, spread, odds = chance.choice([(300, 0.05, (1, 4, 4)), (20_000, 0.05, (8, 1, 1)), (2000, 1, (1, 1, 1))])
        (shape,) = chance.choices(list(truth), odds)
        wall_s = time_s * chance.lognormvariate(0, spread) / truth[shape]
        runs += runs_of(describe(owner=str(time_s)), [wall_s], start=100 * n, shape=shape)
    runs += runs_of(describe(owner="2000"), [9000, 50], start=90_001, shape="hpc/rare")
    known = knowing(runs, speed_hints=hints)
    truth["hpc/rare"] = truth["hpc/node"]
    assert known.speeds == pytest.approx({shape: scale * speed for shape, speed in truth.items()}, rel=0.04)
    assert estimate(known, describe(owner="300")).expected_s == pytest.approx(300 * scale, rel=0.1)
    assert {speed.shape for speed in known.report().speeds if speed.comparisons > 100} == truth.keys() - {"hpc/rare"}


def test_a_wrong_hint_gives_way():
    runs = runs_of(FIT, [1000] * 100, shape="a/x") + runs_of(FIT, [500] * 100, start=300, shape="b/x")
    hints = {"a/x": 1.5, "b/x": 1}
    assert Predictor(hints).speeds == hints
    speeds = knowing(runs, speed_hints=hints).speeds
    assert speeds["b/x"] / speeds["a/x"] == pytest.approx(2, rel=0.02)


def test_a_miss_counts_once_and_before_the_job_ends():
    calibration = Calibration(0.05)
    calibration.watch("long", 100)
    calibration.watch("killed", 500)
    calibration.advance(101)
    assert (after_miss := calibration.chance) < 0.05
    calibration.ended("long", 200, finished=True)
    calibration.ended("killed", 200, finished=False)
    calibration.advance(1000)
    assert calibration.chance == after_miss


def test_only_training_imports_xgboost(tmp_path):
    (saved := tmp_path / "models").write_bytes(taught(sweep(), LATER).models.to_bytes())
    script = """
import sys
from overlay.model.history import Submission
from overlay.predict.predictor import Models, Predictor
(found,) = Predictor(models=Models.from_bytes(sys.stdin.buffer.read())).estimates([Submission()], 0)
print(found.source, "xgboost" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], input=saved.read_bytes()) == b"model False\n"
