import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overlay.predict.forecast import Forecaster
from overlay.predict.forecast_inputs import Past
from overlay.predict.forecast_scores import replay, score

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FIRST = 19_000 * 24


def a_grid(days, seed=0):
    """A daily cycle, lower weekends, and weather that lasts for about a day."""
    hours = np.arange(days * 24)
    weather = np.convolve(np.random.default_rng(seed).normal(0, 6, len(hours) + 99), 0.95 ** np.arange(100), "valid")
    return 300 + 80 * np.sin(hours * np.pi / 12) - 60 * (hours // 24 % 7 >= 5) + weather


def forecast(values):
    return Forecaster().forecast(np.array(values, dtype=float), FIRST)


@pytest.mark.parametrize("hour", [0, 7, 18])
@pytest.mark.parametrize(("shift", "measure"), [(0, "mape"), (-280, "mae")])
def test_it_beats_yesterday_on_both_days_from_any_hour(hour, shift, measure):
    values, start = a_grid(120) + shift, 80 * 24 + hour
    rows = replay(values, FIRST, start)
    for days_ahead in (1, 2):
        scores = score(values, start, rows, days_ahead)
        assert scores.measure == measure
        assert scores.ratio < 0.7
    assert (rows.min() < 0) == (shift < 0)


def test_no_input_looks_past_its_origin():
    values = a_grid(40)
    past, changed = Past(values), Past(values)
    origin = len(past.values) - 200
    for series in (changed.values, changed._quick, changed._profile, changed._slow, changed._departure):
        series[origin + 1 :] += 5
    for ours, theirs in zip(past.inputs(np.array([origin])), changed.inputs(np.array([origin])), strict=True):
        assert (ours == theirs).all()


def test_a_model_fitted_on_later_hours_is_not_used():
    values, forecaster = a_grid(40), Forecaster()
    forecaster.forecast(values, FIRST)
    assert (forecaster.forecast(values[:-5], FIRST) == forecast(values[:-5])).all()


def test_history_that_arrives_late_is_learnt_at_once():
    values, forecaster = a_grid(60), Forecaster()
    forecaster.forecast(values[-24:], FIRST + len(values) - 24)
    assert (forecaster.forecast(values, FIRST) == forecast(values)).all()


@pytest.mark.parametrize("value", [0, 250, -3.5, 1e-7, 1e14])
@pytest.mark.parametrize("hours", [1, 3, 48, 500])
def test_a_constant_stays(value, hours):
    assert forecast([value] * hours).tolist() == [value] * 48


def test_without_recent_values_the_last_one_holds():
    assert forecast([]).tolist() == forecast([np.nan] * 30).tolist() == [0] * 48
    assert forecast([5, 7] + [np.nan] * 10_000).tolist() == [7] * 48


@pytest.mark.parametrize("days", [1, 2, 30, 800])
def test_a_daily_cycle_goes_on_from_one_day_or_from_years(days):
    values = 300 + 80 * np.sin(np.arange(days * 24 + 53) * np.pi / 12)
    assert forecast(values[:-48]) == pytest.approx(values[-48:], rel=0.01)


def test_a_tariffs_peak_hour_is_no_spike():
    values = np.tile([0.1] * 18 + [0.6] + [0.1] * 5, 12)
    assert forecast(values[:-48]) == pytest.approx(values[-48:], rel=0.01)


def test_gaps_keep_the_hours_in_their_places():
    values = a_grid(60)
    holed = np.where(np.random.default_rng(1).random(len(values)) < 0.2, np.nan, values)
    holed[300:600] = holed[-3:] = np.nan
    assert np.abs(forecast(holed) / forecast(values) - 1).mean() < 0.05


@pytest.mark.parametrize("ago", [1, 2, 20, 300])
@pytest.mark.parametrize("spike", [1e9, -1e9])
def test_one_wild_value_does_little_harm(ago, spike):
    values = a_grid(30)
    spiked = values.copy()
    spiked[-ago] = spike
    assert np.abs(forecast(spiked) / forecast(values) - 1).mean() < 0.1


def test_a_new_level_is_followed():
    assert forecast([100] * 500 + [900] * 6)[0] > 600


def test_the_unit_makes_no_difference():
    values = a_grid(30)
    assert forecast(values / 1e6) * 1e6 == pytest.approx(forecast(values), rel=1e-3)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats(-1e15, 1e15) | st.sampled_from([np.nan, 0, 1]), st.integers(1, 60)), max_size=12))
def test_any_history_gives_finite_values_near_its_own(stretches):
    values = np.array([value for value, hours in stretches for _ in range(hours)], dtype=float)
    for history in (values, np.abs(values)):
        ahead = forecast(history)
        assert ahead.shape == (48,)
        assert np.abs(ahead).max() <= 1.51 * np.nanmax(np.abs(history), initial=0)
    assert ahead.min() >= 0
