import pytest

from overlay.model.drone import State
from overlay.predict.running import running_job
from overlay.predict.waits import StartTimes
from tests.builders import HOUR, NOW, a_drone, a_shape, about


def waited(wait_s, ago_s=0, boot_s=40):
    return a_drone(age_s=ago_s + wait_s + boot_s, started_at=NOW - ago_s - boot_s, joined_at=NOW - ago_s)


def start_s(times, later_s=0):
    return times.marked(a_shape(start_s=120, boot_s=120), NOW + later_s).start_s


def test_the_last_drone_counts_most_and_then_the_usual_wait_returns():
    times = StartTimes()
    assert start_s(times) == 120
    for hours in range(48, 0, -1):
        times.observe([waited(600, hours * HOUR)], NOW - hours * HOUR)
    assert start_s(times) == 640
    times.observe([waited(3000)], NOW)
    assert start_s(times) == pytest.approx(3040, rel=0.01)
    assert 640 < start_s(times, 24 * HOUR) < start_s(times, 4 * HOUR) < 2000


def test_a_drone_that_is_still_pending_raises_the_estimate_unless_it_was_overtaken():
    (times := StartTimes()).observe([waited(60, 3 * HOUR)], NOW - 3 * HOUR)
    times.observe([pending := a_drone(State.PENDING, age_s=HOUR)], NOW)
    assert start_s(times) > HOUR
    times.observe([pending, waited(60)], NOW)
    assert start_s(times) == pytest.approx(100, abs=1)


def test_a_running_job_is_expected_to_end_later_the_longer_it_has_run():
    def ends_after_s(ran_s, estimate, speed=1):
        job = running_job(estimate, cores=1, started_at=NOW, plain_s=900, speed=speed, now=NOW + ran_s)
        assert NOW + ran_s <= job.ends_at <= job.ends_by
        return job.ends_at - NOW

    mostly_short = about(100, tail=(5000, 0.02))
    assert ends_after_s(0, mostly_short) <= 120
    assert ends_after_s(200, mostly_short) == pytest.approx(5025, abs=1)
    assert ends_after_s(200, mostly_short, speed=2) == pytest.approx(2512, abs=1)
    assert ends_after_s(6000, mostly_short) == 9000
    assert (ends_after_s(0, None), ends_after_s(1000, None)) == (900, 1500)
