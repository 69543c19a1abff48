"""Constants and files, as the daemon sees them."""

import threading
import time

import pytest

from overlay.daemon.signals import Signals
from overlay.predict.forecast import Forecaster
from overlay.signals.known import MOST_STEPS, Known
from tests.signals.services import DAY, HOUR, truth

FILE = {"file": "grid.csv", "column": "x"}


def write(rig, rows):
    (rig.folder / "grid.csv").write_text("utc,x\n" + "".join(f"{at},{value}\n" for at, value in rows))


async def test_a_constant_has_no_curve_but_for_power(rig):
    rig.configure(a={"carbon": 30, "electricity": -0.02, "power": "1.5kW"}, b={})
    site, bare = await rig.cycle(), rig.sites["b"]
    assert (site.carbon, site.electricity, site.power_w.values) == (30, -0.02, (1500,))
    assert not (site.carbon_ahead or site.electricity_ahead or bare.power_w or bare.carbon or rig.warnings)


async def test_future_rows_keep_their_times_and_our_forecast_follows_but_not_for_power(rig):
    now = int(time.time())
    write(rig, [(now - 20, 900), (now - 10, 500), (now + 100, 400), (now + 103, 50)])
    rig.configure(hpc={"carbon": FILE, "electricity": FILE | {"unit": "per MWh"}, "power": FILE | {"unit": "kW"}})
    site = await rig.until(lambda site: len(site.carbon_ahead.times) > 40)
    assert site.carbon_ahead.times[:3] == site.power_w.times == (now - 10, now + 100, now + 103)
    assert site.carbon_ahead.values[:3] == (500, 400, 50) and site.carbon_ahead.at(now + HOUR) == 50
    assert (site.electricity, site.power_w.values) == (0.5, (500_000, 400_000, 50_000))
    assert site.carbon_ahead.is_sound() and site.carbon_ahead.times[-1] > now + 47 * HOUR
    assert [reading.forecast for reading in rig.readings["hpc"].values()] == ["both", "both", "source"]


async def test_a_file_of_the_past_is_forecast_once_and_off_the_loop(rig, monkeypatch):
    threads, real = [], Forecaster.forecast

    def noting(forecaster, hourly, first_hour):
        if first_hour * HOUR == hour - 20 * DAY:  # not one that an earlier test has left running
            threads.append(threading.get_ident())
        return real(forecaster, hourly, first_hour)

    monkeypatch.setattr(Forecaster, "forecast", noting)
    hour = int(time.time()) // HOUR * HOUR
    write(rig, [(t, truth(t)) for t in range(hour - 20 * DAY, hour - 5 * HOUR, HOUR)])
    rig.configure(hpc={"carbon": FILE})
    curve = (await rig.until(lambda site: len(site.carbon_ahead.times) > 40)).carbon_ahead
    assert curve.values[12:] == pytest.approx([truth(t) for t in curve.times[12:]], rel=0.25)
    for _ in range(5):
        await rig.cycle()
    assert 1 <= len(threads) <= 1 + (rig.now >= hour + HOUR) and threading.get_ident() not in threads


async def test_the_first_cycle_with_a_signal_has_its_forecast_however_hasty_later_ones_are(rig, monkeypatch):
    """On a flat curve, every job that was put off would start."""
    monkeypatch.setattr("overlay.daemon.signals.PATIENCE_S", 0)
    monkeypatch.setattr("overlay.daemon.signals.FORECAST_PATIENCE_S", 0)
    hour = int(time.time()) // HOUR * HOUR
    write(rig, [(t, truth(t)) for t in range(hour - 20 * DAY, hour + 1, HOUR)])
    for site in {"carbon": FILE}, {"carbon": FILE | {"stale_after": "2d"}}:  # a start, and a reload
        rig.configure(hpc=site)
        curve = (await rig.cycle()).carbon_ahead
        assert curve and len(curve.times) > 40


async def test_a_file_that_is_rewritten_in_every_cycle_keeps_our_forecast(rig, monkeypatch):
    monkeypatch.setattr("overlay.daemon.signals.FORECAST_PATIENCE_S", 0)
    write(rig, [(int(time.time()), 80)])
    rig.configure(hpc={"carbon": FILE})
    await rig.until(lambda site: len(site.carbon_ahead.times) > 40)
    write(rig, [(int(time.time()), 90)])
    assert len((await rig.until(lambda site: site.carbon == 90)).carbon_ahead.times) > 40


async def test_a_forecast_that_fails_leaves_what_is_known(rig, monkeypatch):
    monkeypatch.setattr(Forecaster, "forecast", lambda *_: 1 / 0)
    write(rig, [(int(time.time()), 80)])
    rig.configure(hpc={"carbon": FILE})
    assert (await rig.cycle(Signals())).carbon_ahead.values == (80,) and "forecasting it failed" in rig.warnings


async def test_a_rewritten_file_counts_at_once_and_an_unreadable_or_ended_one_is_a_warning(rig):
    now = int(time.time())
    write(rig, [])
    power = FILE | {"unit": "W"}
    rig.configure(a={"carbon": FILE, "power": power}, b={"carbon": 600, "power": power | {"fallback": "7W"}})
    for rows, carbon, caps, has_curve, words in [
        ([], 660, [0, 7], False, "worse than any other"),
        ([(now, 80)], 80, [80, 80], True, None),
        ([(now, 81)], 81, [81, 81], True, None),
        ([(now, "junk")], 81, [81, 81], True, "grid.csv:2"),
        ([(now, -1)], 81, [81, 81], True, "negative"),
        ([(now - 2 * DAY, 90)], 90, [90, 7], False, "ends at"),
    ]:
        write(rig, rows)
        site = await rig.cycle()
        assert (site.carbon, bool(site.carbon_ahead)) == (pytest.approx(carbon), has_curve)
        assert [site.power_w.at(rig.now) for site in rig.sites.values()] == caps
        assert words in rig.warnings if words else not rig.warnings


async def test_a_file_that_hangs_holds_up_one_cycle_and_no_other_file(rig, monkeypatch):
    write(rig, [(int(time.time()), 80)])
    rig.configure(hpc={"carbon": FILE, "electricity": FILE | {"unit": "per kWh"}})
    released, calls, real = threading.Event(), [], Known.of_file

    def slow(kind, signal):
        calls.append(kind)
        return real(kind, signal) if kind != "carbon" or released.wait(60) else None

    monkeypatch.setattr(Known, "of_file", slow)
    for patience in "PATIENCE_S", "FIRST_PATIENCE_S":
        monkeypatch.setattr(f"overlay.daemon.signals.{patience}", 0.05)
    await rig.until(lambda site: site.electricity == 80)
    await rig.cycle()
    assert rig.readings["hpc"]["carbon"].state == "unknown" and calls.count("carbon") == 1
    released.set()
    await rig.until(lambda site: site.carbon == 80)


async def test_a_curve_of_very_many_steps_goes_on_by_the_hour_and_a_cap_keeps_its_dips(rig):
    now = int(time.time())
    write(rig, [(now + 10 * n, 1 if n == 9000 else 100) for n in range(20_000)])
    rig.configure(hpc={"carbon": FILE, "power": FILE | {"unit": "W"}})
    site = await rig.cycle(Signals())
    for curve, at_the_dip in ((site.carbon_ahead, 100 - 99 / 360), (site.power_w, 1)):
        assert curve.is_sound() and MOST_STEPS < len(curve.times) < MOST_STEPS + 50
        assert curve.at(now + 90_000) == pytest.approx(at_the_dip)
