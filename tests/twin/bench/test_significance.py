import numpy as np
import pytest

from overlay.twin.bench.significance import estimate, holm, rank


def test_the_interval_is_students():
    found = estimate([1, 2, 3, 4, 5])
    assert (found.mean, found.margin) == pytest.approx((3, 2.776 * 0.5**0.5), rel=1e-3)
    assert estimate([7]).margin is None
    assert estimate([]) is None


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.9])


def test_a_small_steady_gap_shows_through_large_differences_between_samples():
    base = [100.0 * n for n in range(10)]
    ranking = rank({"b": [x + 1 + x / 1000 for x in base], "a": base, "c": [x + 5 + x / 500 for x in base]})
    assert ranking.order == ["a", "b", "c"]
    assert ranking.significant
    assert [(pair.wins, pair.p) for pair in ranking.pairs] == [(10, pytest.approx(3 * 2 / 2**10))] * 3
    assert "a comes first, and beats every other" in ranking.verdict


def test_noise_is_seldom_called_significant():
    dice = np.random.default_rng(0)
    assert sum(rank({name: dice.normal(size=12).tolist() for name in "ab"}).significant for _ in range(200)) <= 16


@pytest.mark.parametrize(
    ("costs", "words"),
    [
        ({"a": [1, 2]}, "one contender"),
        ({"a": [], "b": []}, "no samples"),
        ({"a": [1], "b": [2]}, "one sample"),
        ({"a": [0.3, 2], "b": [0.1 + 0.2, 2]}, "tie in every sample"),
        ({"a": [1, 2, 3], "b": [1, 2, 3], "c": [5, 6, 7]}, "With only 3 samples"),
    ],
)
def test_too_little_to_go_on_is_said_plainly(costs, words):
    ranking = rank(costs)
    assert words in ranking.verdict
    assert not ranking.significant
