"""Each service's replies, sound and faulty."""

import asyncio
import gzip
import time
from types import SimpleNamespace

import pytest
from aiohttp import web as server
from msgspec.structs import replace

from overlay.cli.signal_printing import print_signals
from overlay.config.signals import sources
from overlay.model.wording import span
from overlay.policy.decide import decide
from overlay.signals import web
from overlay.signals.cache import endpoint
from overlay.signals.feeds.registry import FEEDS as CLASSES
from overlay.signals.past import signal_series
from overlay.signals.web import FeedError, Web
from tests.builders import a_snapshot, jobs, launched
from tests.signals.services import DAY, FEEDS, HOUR, KEY, Services, a44, a44_series, acknowledgement, iso, truth

FACTORS = {"watttime": 0.45359237, "entsoe": 0.002, "charts-price": 0.001, "prometheus": 1000}
T0 = time.time() // HOUR * HOUR
NOW = iso(T0, "%Y-%m-%dT%H:%M:%SZ")


def opened(rig, site):
    rig.configure(hpc=site)
    ((kind, signal),) = sources(rig.setup.config)
    return CLASSES[signal.feed](kind, signal, Web(endpoint(signal), is_public=True))


async def latest(rig, site):
    return await opened(rig, site).latest(time.time())


async def error(rig, site):
    with pytest.raises(FeedError) as raised:
        await latest(rig, site)
    assert "s3cr3t" not in str(raised.value).lower() and raised.value.__context__ is None
    return str(raised.value)


def vector(*values):
    result = [{"metric": {"n": str(n)}, "value": [T0, value]} for n, value in enumerate(values)]
    return {"status": "success", "data": {"resultType": "vector", "result": result}}


@pytest.mark.parametrize("name", FEEDS)
async def test_a_feed_gives_history_and_two_days_ahead_in_our_units(rig, services, name):
    kind, factor = FEEDS[name][0], FACTORS.get(name, 1)
    rig.configure(hpc=services.site(name))
    site = await rig.caught_up()
    now = rig.record().fresh_at
    if kind == "power":
        assert site.power_w.values == (pytest.approx(truth(now) * factor),)
        assert services.requests[0].query["query"] == FEEDS[name][1]["query"]
    else:
        site = await rig.until(lambda site: getattr(site, f"{kind}_ahead").times[-1] > rig.now + 47 * HOUR)
        curve = getattr(site, f"{kind}_ahead")
        assert curve.is_sound() and curve.times[0] <= rig.now < curve.times[1] and curve.times[-1] <= rig.now + 2 * DAY
        assert getattr(site, kind) == curve.values[0] == pytest.approx(truth(rig.now) * factor)
        assert curve.values == pytest.approx([truth(t) * factor for t in curve.times], rel=0.02)
    past = signal_series(kind, getattr(rig.setup.config.sites["hpc"], kind), rig.setup.state_file)
    times = [now - hours * HOUR for hours in range(2, 55 * 24, 7)]
    assert [past.at(t) for t in times] == pytest.approx([truth(t) * factor for t in times])
    assert past.last_at <= now and not rig.warnings
    assert rig.readings["hpc"][kind].marginal == (name == "watttime")


async def test_a_free_plan_gets_our_forecast_and_is_not_asked_again_for_what_it_lacks(rig, services):
    services.is_paid = False
    rig.configure(hpc=services.site("electricity-maps", every="1s"))
    await rig.caught_up()
    site = await rig.until(lambda site: services.asked("latest") > 1 and len(site.carbon_ahead.times) >= 48)
    assert [services.asked(what) for what in ("forecast", "past-range", "history")] == [1, 1, 1]
    assert rig.readings["hpc"]["carbon"].forecast == "overlay" and not rig.warnings
    assert max(site.carbon_ahead.values) > 1.5 * min(site.carbon_ahead.values)


async def test_prices_are_placed_by_position_and_stated_step(rig, services):
    services.answer(
        a44(
            a44_series(T0, T0 + 3 * HOUR, 60, {1: 10, 3: -30}),
            a44_series(T0 + 3 * HOUR, T0 + 4 * HOUR, 15, {1: 999}, sequence=2),
            a44_series(T0 + 3 * HOUR, T0 + 4 * HOUR, 15, {3: 41, 1: 40, 9: 999}, sequence=1),
            a44_series(T0 + 3 * HOUR, T0 + 4 * HOUR, 60, {1: 999}),
            a44_series(T0 + 4 * HOUR, T0 + 5 * HOUR, 30, {2: 0}, curve="A01"),
        )
    )
    points = await latest(rig, services.site("entsoe"))
    assert [((p.start - T0) / HOUR, (p.end - T0) / HOUR, p.value) for p in points] == [
        (0, 2, 10),
        (2, 3, -30),
        (3, 3.5, 40),
        (3.5, 4, 41),
        (4.5, 5, 0),
    ]


async def test_without_tomorrows_prices_our_forecast_goes_on_and_the_age_is_shown(rig, services, capsys):
    services.answer(a44(a44_series(T0 - DAY, T0 - HOUR, 60, {1: -50})))
    rig.configure(hpc=services.site("entsoe"))
    site = await rig.until(lambda site: site.electricity_ahead and len(site.electricity_ahead.times) > 47)
    reading = rig.readings["hpc"]["electricity"]
    assert (reading.state, reading.forecast, reading.age_s) == ("ok", "overlay", pytest.approx(rig.now - T0 + HOUR))
    assert site.electricity_ahead.values == pytest.approx([-0.1] * len(site.electricity_ahead.values), rel=0.01)
    snapshot = replace(a_snapshot([replace(jobs(4), waiting_since=rig.now)], [site]), now=rig.now)
    assert launched(decide(snapshot)) == ["hpc/node"]
    print_signals(SimpleNamespace(sites={"hpc": SimpleNamespace(signals={"electricity": reading})}))
    assert span(reading.age_s) in capsys.readouterr().out


META = {"region": "CAISO_NORTH", "signal_type": "co2_moer", "units": "lbs_co2_per_mwh"}
PRICES = {"unix_seconds": [int(T0)], "price": [1], "unit": "EUR / MWh"}
FAULTS = [
    ("electricity-maps", "", 200, {"zone": "FR", "datetime": NOW, "carbonIntensity": 20}, 'zone "FR" and not "DE"'),
    ("electricity-maps", "forecast", 200, {"zone": "FR", "forecast": []}, "zone"),
    ("electricity-maps", "", 200, {"zone": "DE", "datetime": NOW}, "no value"),
    ("electricity-maps", "", 401, {"error": f"bad token {KEY}"}, "401. Check key_file"),
    ("electricity-maps", "", 200, "<html>Sign in</html>", "not as documented"),
    ("uk-postcode", "", 400, {"error": {"code": "400", "message": "No postcode match"}}, "No postcode match"),
    ("uk-postcode", "", 200, {"error": {"code": "400", "message": "No postcode match"}}, "No postcode match"),
    ("uk-postcode", "", 200, "", "no value"),
    ("uk-region", "", 200, {"data": {"regionid": 1, "data": []}}, 'regionid "1"'),
    ("uk", "", 500, "<html>", "500"),
    ("uk", "", 200, "[" * 100_000, "not as documented"),
    ("watttime", "login", 403, KEY, "403. Check key_file"),
    ("watttime", "forecast", 200, {"data": [], "meta": META | {"units": "percentile"}}, 'unit "percentile"'),
    ("watttime", "forecast", 200, {"data": [], "meta": META | {"region": "ERCOT"}}, 'region "ERCOT"'),
    ("watttime", "forecast", 200, {"data": [], "meta": META | {"signal_type": "co2_aoer"}}, "co2_aoer"),
    ("entsoe", "", 200, acknowledgement("No matching data found"), "no value"),
    ("entsoe", "", 400, acknowledgement(f"Bad query: securityToken={KEY}"), "securityToken=[key]"),
    ("entsoe", "", 200, acknowledgement("Bad query: securityToken=s3cr3t%2bKey%2f1"), "securityToken=[key]"),
    ("entsoe", "", 200, a44(a44_series(T0, T0 + DAY, 60, {1: 1}, currency="PLN")), 'currency "PLN"'),
    ("entsoe", "", 200, a44(a44_series(T0, T0 + DAY, 60, {1: 1}, unit="KWH")), 'unit "KWH"'),
    ("entsoe", "", 200, a44(a44_series(T0, T0 + DAY, 60, {1: 1}, zone="10YFR-RTE------C")), "10YFR"),
    ("entsoe", "", 200, a44(a44_series(T0, T0 + DAY, 60, {1: 1}))[:-30], "not as documented"),
    ("entsoe", "", 200, '<!DOCTYPE a [<!ENTITY b "c">]>' + a44("&b;"), "not as documented"),
    ("charts-price", "", 200, PRICES | {"unit": "GBP / MWh"}, 'unit "GBP/MWh"'),
    ("charts-price", "", 200, PRICES | {"price": [1, 2]}, "1 times and 2 values"),
    ("charts-price", "", 200, PRICES | {"unix_seconds": [int(T0) * 1000]}, "no value"),
    ("charts-price", "", 404, "no content available", "404"),
    ("charts-carbon", "", 200, {"unix_seconds": [int(T0)], "co2eq": [-1]}, "no value"),
    ("prometheus", "", 200, vector(), "no value"),
    ("prometheus", "", 200, vector("NaN"), "no value"),
    ("prometheus", "", 200, vector("+Inf"), "no value"),
    ("prometheus", "", 200, vector("1", "2"), "2 series"),
    ("prometheus", "", 200, {"status": "success", "data": {"resultType": "matrix", "result": []}}, "matrix"),
    ("prometheus", "", 400, {"status": "error", "error": "1:4: parse error\x1b[2J"}, "parse error [2J"),
]


@pytest.mark.parametrize(("name", "only", "status", "body", "words"), FAULTS, ids=range(len(FAULTS)))
async def test_a_faulty_reply_is_refused_with_its_cause(rig, services, name, only, status, body, words):
    services.answer(body, status, only)
    assert words in await error(rig, services.site(name))


async def test_prometheus_takes_a_scalar_and_either_sort_of_login_and_a_deficit_is_no_power(rig, services):
    services.answer({"status": "success", "data": {"resultType": "scalar", "result": [T0, "-2.5e3"]}})
    for login in ({}, {"key_file": "key"}, {"key_file": "key", "user": "me"}):
        assert [point.value for point in await latest(rig, services.site("prometheus", **login))] == [0]
    sent = [request.headers.get("Authorization") for request in services.requests]
    assert sent == [None, f"Bearer {KEY}", "Basic bWU6czNjcjN0K0tleS8x"]


async def test_an_accounts_regions_share_one_login_and_renew_it(rig, services):
    rig.configure(a=services.site("watttime", every="1s"), b=services.site("watttime", zone="ERCOT", every="1s"))
    await rig.until(lambda _: all(site.carbon_ahead for site in rig.sites.values()))
    assert services.asked("login") == 1
    services.tokens.clear()
    seen = services.asked("forecast")
    await rig.until(lambda _: services.tokens and services.asked("forecast") >= seen + 4)
    assert services.asked("login") == 2 and not rig.warnings


@pytest.mark.parametrize("name", ["electricity-maps", "watttime", "entsoe"])
async def test_a_redirect_takes_no_key_to_another_host(rig, services, name):
    with Services() as other:
        services.answer("", 307, Location=f"{other.url}/api?securityToken={KEY}")
        assert "another host" in await error(rig, services.site(name))
        assert not other.requests


async def test_a_redirect_within_the_host_is_followed_but_not_for_ever(rig, services):
    services.answer("", 302, only="/old/api/v1/query", Location="/api/v1/query?query=1")
    assert await latest(rig, services.site("prometheus", url=f"{services.url}/old/"))
    services.answer("", 302, Location="/again")
    assert "more than 3 times" in await error(rig, services.site("prometheus"))


async def test_a_reply_is_bounded_in_size_and_time(rig, services, monkeypatch):
    async def huge(request):
        return server.Response(body=gzip.compress(b" " * (web.MOST_BYTES + 1)), headers={"Content-Encoding": "gzip"})

    async def cut_short(request):
        await (reply := server.StreamResponse(headers={"Content-Length": "99"})).prepare(request)
        request.transport.close()
        return reply

    async def trickling(request):
        await (reply := server.StreamResponse()).prepare(request)
        while True:
            await reply.write(b" ")
            await asyncio.sleep(0.05)

    for services.fault, words in ((huge, "larger than 16 MiB"), (cut_short, "broke off")):
        assert words in await error(rig, services.site("entsoe"))
    monkeypatch.setattr(web, "TIMEOUT_S", 0.3)
    services.fault = trickling
    assert "no whole answer" in await error(rig, services.site("entsoe"))


async def test_a_failed_connection_does_not_show_the_url(rig, services):
    assert "TLS" in await error(rig, services.site("entsoe", url=services.url.replace("http", "https")))


async def test_a_proxy_from_the_environment_is_used(rig, services, monkeypatch):
    monkeypatch.setenv("http_proxy", services.url)
    monkeypatch.setenv("no_proxy", "")
    assert await latest(rig, services.site("prometheus", url="http://metrics.invalid"))
    assert services.requests[0].host == "metrics.invalid"
