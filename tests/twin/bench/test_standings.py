import pytest

from overlay.twin.bench.samples import Result, Sample
from overlay.twin.bench.standings import standings


def results(*rows, unfinished=None):
    samples = [Sample(bill=bill, jobs=jobs, met=met, steady_jobs=jobs, steady_met=met) for bill, jobs, met in rows]
    return [Result(samples=samples, unfinished=unfinished or {}, decision_mean_ms=1, decision_p99_ms=1)]


RESULTS = {"a": results((1, 10, 0), (110, 90, 90)), "b": results((3, 10, 10), (90, 90, 90))}


def test_runs_weigh_the_same_whatever_their_size():
    first = standings(RESULTS).contenders[0]
    assert (first.name, first.relative_bill.mean, first.raw_slo.mean) == ("a", pytest.approx(0.8), 0.5)


def test_the_parts_of_one_run_give_the_figures_of_the_whole():
    last = standings(RESULTS, parts_of_one_run=True).contenders[-1]
    assert last.name == "a"
    assert (last.relative_bill.mean, last.raw_slo.mean) == pytest.approx((111 / 102, 0.9))


def test_bills_for_different_jobs_are_not_comparable():
    found = standings({"a": results((0, 10, 5), unfinished={"too wide": 5}), "b": results((0, 10, 10))})
    assert "NOT COMPARABLE" in found.warnings[0]
    assert "With a, 5 jobs never finished: too wide" in found.warnings
