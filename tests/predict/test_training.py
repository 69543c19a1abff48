import hashlib
import random

import numpy as np
import pytest
import xgboost
from msgspec.structs import replace

from overlay.predict.models import HEADING
from overlay.predict.predictor import Models, Predictor, train
from overlay.predict.trees import Forest, fit
from tests.predict.logs import FIT, HOUR, knowing, runs_of, sized, sweep, taught

NOW = 140 * HOUR
NEW = [sized(size, "newcomer") for size in (1, 64)]


def test_the_model_learns_from_arguments_and_survives_storage():
    known = knowing(sweep())
    verdict = train(lesson := known.lesson(NOW))
    assert verdict.promoted
    assert "for the rules" in verdict.reason
    assert verdict == train(lesson)
    assert known.lesson(NOW + 100 * HOUR) is None
    known.adopt(verdict)
    small, large = found = known.estimates(NEW, NOW)
    assert (small.source, small.joules) == ("model", ())
    assert small.expected_s < 100 < 1500 < large.expected_s < 4000
    assert knowing(sweep(), models=Models.from_bytes(verdict.models.to_bytes())).estimates(NEW, NOW) == found
    report = known.report()
    assert (report.source, report.trained_at, report.runs, report.energy_shapes) == ("model", NOW, 800, [])
    assert 0 < report.recent_runs < 100
    assert report.error_s < report.baseline_error_s / 2


def test_a_model_that_fails_on_recent_jobs_is_not_promoted():
    runs = sweep()
    runs[720:] = [
        replace(run, submission=sized(64 if run.ended_at - run.started_at < 100 else 1, run.submission.owner))
        for run in runs[720:]
    ]
    verdict = train(knowing(runs).lesson(NOW))
    assert (verdict.promoted, verdict.models) == (False, None)
    assert "rejected" in verdict.reason


def test_the_current_model_stays_unless_it_is_beaten():
    known = taught(sweep(), NOW)
    verdict = train(known.lesson(NOW, force=True))
    assert (verdict.promoted, verdict.models) == (False, known.models)
    assert "too few" in train(knowing(runs_of(FIT, [5] * 9)).lesson(NOW, force=True)).reason


@pytest.mark.parametrize("fate", ["running", "killed"])
def test_long_jobs_count_although_none_has_ended(fate):
    chance, runs = random.Random(0), sweep()
    for n in range(400):
        time_s = 20 if chance.random() < 0.7 else None if fate == "running" else 12 * HOUR
        runs += runs_of(sized(1000, f"other{n}"), [time_s], start=1000 * n + 1, finished=time_s == 20)
    (found,) = taught(runs, NOW).estimates([sized(1000, "newcomer")], NOW)
    assert found.source == "model"
    assert 0.15 < found.beyond(8 * HOUR)[0] < 0.45


def metered(source: str) -> list:
    """The larger the job, the more power it draws. Shape c/x has too few measurements."""
    runs = []
    for n, run in enumerate(sweep()):
        shape, watts = ("c/x", 1) if n % 100 == 0 else ("a/x", 10) if n % 2 else ("b/x", 30)
        joules = watts * run.submission.numbers[0] ** 0.5 * (run.ended_at - run.started_at)
        runs.append(replace(run, shape=shape, joules=joules, energy_source=source))
    return runs


def test_energy_is_learnt_by_shape_from_measurements_only():
    known = taught(metered("rapl"), NOW)
    small, large = (dict(found.joules) for found in known.estimates(NEW, NOW))
    assert small == pytest.approx({"a/x": 500, "b/x": 1500}, rel=0.25)
    assert large == pytest.approx({"a/x": 256_000, "b/x": 768_000}, rel=0.25)
    assert known.report().energy_shapes == ["a/x", "b/x"]
    assert Models.from_bytes(known.models.to_bytes()) == known.models
    assert taught(metered("modelled"), NOW).models.energy is None


def test_energy_may_arrive_late_and_counts_once():
    known = Predictor()
    known.replay([*runs_of(FIT, [5, 5], shape="a/x"), *runs_of(FIT, [5], start=9, shape="a/x", finished=False)])
    for job, joules in (("ada0.0", 7), ("ada0.0", 8), ("ada0.1", float("nan")), ("ada9.0", 9), ("unknown", 1)):
        known.measured(job, joules)
    assert [measurement.joules for measurement in known.lesson(NOW, force=True).measurements] == [7]


def test_damaged_models_are_refused():
    models = taught(sweep(), NOW).models
    data, trees = models.to_bytes(), models.runtime.trees
    looping = trees.replace(b'"left_children":[1', b'"left_children":[0').replace(
        b'ht_children":[2', b'ht_children":[1'
    )
    for damaged in (
        b"",
        data[:-1],
        data[:900] + bytes([data[900] ^ 1]) + data[901:],
        data.replace(HEADING, b"overlay models 0\n"),
        HEADING + hashlib.sha256(b"junk").digest() + b"junk",
        *(Models(runtime=replace(models.runtime, trees=bad)).to_bytes() for bad in (b"", b"{}", trees[:-9], looping)),
    ):
        with pytest.raises(ValueError, match="the models"):
            Models.from_bytes(damaged)


def test_our_walk_of_the_trees_agrees_with_xgboost():
    features = np.random.default_rng(0).integers(0, 20, (1000, 5)).astype(np.float32)
    labels = features[:, 0] * (features[:, 3] > 6) + np.sin(features[:, 4])
    saved = fit(features, labels, 0 * labels, 20, max_bin=32, base_score=0.0, gamma=30)
    theirs = xgboost.Booster({"nthread": 1}, model_file=bytearray(saved)).inplace_predict(features)
    assert Forest(saved, 5).predict(features) == pytest.approx(theirs, abs=1e-4)
    with pytest.raises(ValueError, match="do not fit the features"):
        Forest(saved, 4)
