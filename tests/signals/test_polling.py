"""Feeds over time: the cache, rate limits and death."""

import asyncio
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from overlay.config.signals import sources
from overlay.daemon.signals import Signals
from overlay.model.errors import BadInput
from overlay.signals.cache import feed_name, service_name
from overlay.signals.past import signal_series
from overlay.signals.points import Point, in_order, overlaid, thinned
from overlay.signals.polling import Pollers, try_feeds
from tests.signals.services import DAY, HOUR, KEY, truth


def rewrite(rig, **changes):
    rig.cache.write(feed_name(*sources(rig.setup.config)[0]), replace(rig.record(), **changes))


async def due_in_s(rig):
    """As a daemon that has just started sees it."""
    await rig.stop()
    rig.signals = Signals(pollers := Pollers(rig.cache))
    await rig.cycle()
    return [poller.due_at() - time.time() for poller in pollers.by_name.values()]


async def test_the_first_cycle_after_a_restart_has_the_cached_curve(rig, services, monkeypatch):
    rig.configure(hpc=services.site("uk"))
    await rig.caught_up()
    await rig.stop()
    monkeypatch.setattr("overlay.daemon.signals.PATIENCE_S", 0)
    assert (await rig.cycle()).carbon_ahead


async def test_sites_share_a_feed_and_neither_a_reload_nor_a_restart_nor_a_command_asks_again(rig, services):
    rig.configure(a=services.site("entsoe"), b=services.site("entsoe", exchange_rate=4))
    site = await rig.caught_up()
    assert services.asked() == 3 and rig.sites["b"].electricity == 2 * site.electricity
    rig.configure(c=services.site("entsoe", every="20m"))
    assert (await rig.cycle()).electricity_ahead
    assert await due_in_s(rig) == [pytest.approx(1200, abs=60)]
    assert rig.sites["c"].electricity == pytest.approx(truth(rig.now) * 0.002)
    assert len((await rig.cycle(Signals())).electricity_ahead.times) >= 48
    assert services.asked() == 3
    assert not any(KEY[:6] in file.read_text() for file in rig.cache.folder.glob("*.json"))


@pytest.mark.parametrize(
    ("status", "header", "pause_s"),
    [(429, "7200", 7200), (503, "date", 7200), (429, "soon", 600), (429, "9" * 400, DAY)],
)
async def test_retry_after_holds_for_all_of_a_services_feeds_and_across_restarts(
    rig, services, status, header, pause_s
):
    services.answer("", status, Retry_After=formatdate(time.time() + 7200, usegmt=True) if header == "date" else header)
    rig.configure(a=services.site("uk"), b=services.site("uk-region"))
    pause_file = service_name(sources(rig.setup.config)[0][1])
    await rig.until(lambda _: rig.cache.read(pause_file, float))
    rig.configure(c=services.site("uk-postcode"))
    assert await due_in_s(rig) == [pytest.approx(pause_s, abs=60)]
    assert "pause until" in str(await try_feeds(sources(rig.setup.config), rig.cache))
    assert services.asked() == 1


async def test_failures_double_the_wait_across_restarts_until_the_key_is_changed(rig, services):
    (rig.folder / "key").write_text("wrong")
    rig.configure(hpc=services.site("entsoe"))
    await rig.until(lambda _: rig.record().error)
    for failures, wait_s in ((1, 60), (3, 240), (5000, HOUR)):
        await rig.stop()
        rewrite(rig, failures=failures, asked_at=time.time())
        assert await due_in_s(rig) == [pytest.approx(wait_s, abs=20)]
    assert "401. Check key_file" in rig.warnings and services.asked() == 1
    await rig.stop()
    rewrite(rig, asked_at=time.time() - 61)
    (rig.folder / "key").write_text(KEY)
    await rig.until(lambda site: site.electricity_ahead and not rig.warnings)


async def test_a_dead_feed_has_no_curve_and_its_last_value_or_fallback_holds(rig, services):
    quick = {"every": "1s", "stale_after": "3s"}
    rig.configure(hpc=services.site("uk", **quick) | services.site("prometheus", **quick))
    await rig.until(lambda site: site.carbon_ahead and site.power_w.values[0] > 5000)
    services.answer("", 502)
    site = await rig.until(
        lambda site: not site.carbon_ahead and site.power_w.values == (5000,) and "502" in rig.warnings
    )
    assert site.carbon == truth(rig.record().fresh_at) and rig.readings["hpc"]["carbon"].age_s > 3
    assert all(words in rig.warnings for words in ("its last value holds", "its fallback holds"))
    services.fault = None
    await rig.until(lambda site: site.carbon_ahead and not rig.warnings)


async def test_a_feed_that_hangs_holds_up_no_cycle_and_its_site_looks_worst(rig, services):
    async def hang(request):
        await asyncio.Event().wait()

    services.fault = hang
    rig.configure(a=services.site("uk") | services.site("entsoe"), b={"carbon": 900, "electricity": -0.5})
    site = await rig.until(lambda _: services.asked() == 2)
    assert site.carbon > 900 and site.electricity > 0 and not (site.carbon_ahead or site.electricity_ahead)
    assert "no value yet" in rig.warnings and not rig.record().error


async def test_the_first_plan_has_the_cap_that_the_feed_gives(rig, services):
    rig.configure(hpc=services.site("prometheus"))
    assert (await rig.cycle()).power_w.values[0] >= 100_000


async def test_the_gap_of_an_outage_is_filled_with_measurements_and_not_with_the_old_forecast(rig, services):
    rig.configure(hpc=services.site("uk"))
    await rig.caught_up()
    await rig.stop()
    then = time.time() // HOUR * HOUR - DAY
    points = overlaid(rig.record().points, [Point(then + HOUR, then + 3 * DAY, 9999)])
    rewrite(rig, points=tuple(points), fresh_at=then, asked_at=then, history_until=then)
    seen = services.asked()
    await rig.caught_up()
    assert services.asked() == seen + 2
    assert all(point.value == truth(point.start) for point in rig.record().points if point.start > then)
    assert sum(p.end - p.start for p in rig.record().points if then <= p.start < then + DAY) == DAY


async def test_a_failure_to_get_history_leaves_the_present(rig, services, caplog):
    services.answer("", 500, only="historical")
    rig.configure(hpc=services.site("watttime", every="1s"))
    assert (await rig.until(lambda _: "gave no history" in caplog.text)).carbon_ahead
    services.fault = None
    await rig.caught_up()


@pytest.mark.parametrize("damage", [b"", b'{"points": [[1', b"\xff\x00", b'{"points": [[5, 9, 1], [2, 3, 1]]}'])
async def test_a_damaged_cache_is_only_a_warning(rig, services, caplog, damage):
    rig.configure(hpc=services.site("charts-price"))
    ((kind, signal),) = sources(rig.setup.config)
    with pytest.raises(BadInput, match=r"no history of electricity .* Run the daemon"):
        signal_series(kind, signal, rig.setup.state_file)
    rig.cache.folder.mkdir()
    for name in (feed_name(kind, signal), service_name(signal)):
        (rig.cache.folder / f"{name}.json").write_bytes(damage)
    await rig.cycle(Signals())
    assert "is damaged" in rig.warnings
    await rig.until(lambda site: site.electricity_ahead and not rig.warnings)
    assert "is damaged" in caplog.text


async def test_a_cache_that_cannot_be_written_is_only_a_warning(rig, services):
    rig.configure(hpc=services.site("uk"))
    rig.cache.folder.touch()
    await rig.until(lambda site: site.carbon_ahead and "not cached" in rig.warnings)


POINTS = st.lists(st.builds(Point, st.integers(0, 30), st.integers(0, 30), st.integers(1, 99)), max_size=8)


@given(POINTS.map(in_order), POINTS.map(in_order))
def test_new_points_replace_just_what_they_cover(old, new):
    def at(points, time):
        return [point.value for point in points if point.start <= time < point.end]

    merged = overlaid(old, new)
    assert [at(merged, t) for t in range(31)] == [at(new, t) or at(old, t) for t in range(31)]


def test_old_points_become_hourly_means_and_gaps_stay():
    now = 1000 * DAY
    old = now - 3 * DAY
    recent = Point(now, now + 60, 7)
    points = [Point(DAY, DAY + 1, 5), Point(old, old + 900, 10), Point(old + 900, old + HOUR, 50), recent]
    assert thinned(points, now) == thinned(thinned(points, now), now) == [Point(old, old + HOUR, 40), recent]
