"""The configuration of signals, and what `check` and `status` say of them."""

import json
import time

import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.config.delays import default_delay_s
from overlay.config.signals import scale
from tests.signals.services import FEEDS, KEY

FILE = {"file": "key", "column": "x"}
BARE = {"shapes": {"node": {"cores": 4, "memory": "8GiB", "walltime": "1h"}}}


def feed(name, *without, **changes):
    kind, signal = FEEDS[name]
    given = signal | {"url": "http://feed.invalid"} | changes
    return {kind: {key: value for key, value in given.items() if key not in without}}


def run(path, *words):
    return CliRunner().invoke(main, [*words, "-c", str(path)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ({"power": 20}, "20 has no unit"),
        ({"power": "20mW"}, "not a power"),
        ({"power": "20kWh"}, "not a power"),
        ({"power": "20kW"} | BARE, "needs this shape's draw"),
        ({"power": FILE}, '"unit" is missing'),
        ({"power": FILE | {"unit": "mW"}}, "not a unit of power"),
        ({"carbon": -1}, "out of range"),
        ({"carbon": {"zone": "DE"}}, 'Give one of "file" and "feed"'),
        ({"carbon": {"file": "key"}}, '"column" is missing'),
        ({"carbon": FILE | {"fallback": "1W"}}, "does not go with carbon from a file"),
        ({"carbon": {"feed": "entsoe"}}, "entsoe gives no carbon"),
        ({"carbon": {"feed": "wattime"}}, 'Did you mean "watttime"'),
        ({"electricity": FILE}, "per kWh, per MWh"),
        ({"electricity": FILE | {"unit": "ct/kWh"}}, "not a unit of electricity"),
        (feed("entsoe", "exchange_rate"), "in euros"),
        (feed("entsoe", exchange_rate=0), "more than 0"),
        (feed("entsoe", zone="DE-LU"), "EIC code"),
        (feed("entsoe", key_file=KEY), "cannot read it"),
        (feed("entsoe", key_file="overlay.yaml"), "holds no key"),
        (feed("entsoe", url=f"https://feed.invalid/api?securityToken={KEY}"), "not a plain URL"),
        (feed("prometheus", url=f"https://me:{KEY}@feed.invalid"), "not a plain URL"),
        (feed("prometheus", "fallback"), "while the feed is dead"),
        (feed("prometheus", "url"), '"url" is missing'),
        (feed("prometheus", user="me"), "needs a password"),
        (feed("uk", zone="../x"), "not a zone"),
        (feed("uk", "url", every="5s"), "rate limit"),
        (feed("uk", stale_after="5m"), "between two polls"),
        (feed("watttime", marginal=False), "does not go with"),
        ({"twin": {"forecast_error": 20}}, "not a share"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_cure(rig, site, words):
    result = run(rig.save(hpc=site), "check")
    assert result.exit_code == 2 and words in result.output and "sites.hpc." in result.output
    assert "s3cr3t" not in result.output


@pytest.mark.parametrize(
    ("kind", "unit", "factor"),
    [
        ("carbon", "gCO2eq/kWh", 1),
        ("carbon", "lbs / MWh", 0.45359237),
        ("electricity", "/mwh", 0.001),
        ("power", "kw", 1e3),
    ],
)
def test_a_unit_may_be_written_as_people_do(rig, kind, unit, factor):
    rig.configure(hpc={kind: FILE | {"unit": unit}})
    assert scale(kind, getattr(rig.setup.config.sites["hpc"], kind)) == factor


@pytest.mark.parametrize("marginal", [feed("watttime"), {"carbon": FILE | {"marginal": True}}])
def test_marginal_and_average_intensity_are_compared_only_when_the_admin_says_so(rig, marginal):
    result = run(rig.save(a=marginal, b={"carbon": 300}), "check")
    assert result.exit_code == 2 and "policy.mix_marginal" in result.output
    assert run(rig.save({"policy": {"mix_marginal": True}}, a=marginal, b={"carbon": 300}), "check").exit_code == 0
    assert run(rig.save(a=marginal, b=feed("watttime")), "check").exit_code == 0


def test_check_notes_what_cannot_count_and_calls_no_feed(rig, services):
    result = run(rig.save(a=services.site("uk") | BARE, b={"carbon": FILE}, c={}), "check")
    assert result.exit_code == 0 and not services.requests
    for words in ("sites.a.carbon cannot count for node", "counts as 0 at c", "sites.b.carbon: "):
        assert words in result.stderr


def test_status_shows_each_signal_and_calls_no_feed(rig, services):
    now = int(time.time())
    (rig.folder / "grid.csv").write_text(f"utc,x\n{now - 7200},-12\n{now + 600},5\n")
    price = {"file": "grid.csv", "column": "x", "unit": "per MWh"}
    path = rig.save(hpc=services.site("watttime") | {"electricity": price, "power": "20kW"})
    told = " ".join(run(path, "status").output.split())
    for words in (
        "carbon 500 g/kWh marginal (assumed) watttime CAISO_NORTH no value yet none",
        "electricity -0.012 per kWh grid.csv: x 2h its own until",
        "power cap 20 kW; its drones could draw 0 kW constant",
        "warning: sites.hpc.carbon: watttime has given no value yet",
    ):
        assert words in told
    reading = json.loads(run(path, "status", "--json").output)["sites"]["hpc"]["signals"]["electricity"]
    assert (reading["value"], reading["forecast"]) == (-0.012, "both") and not services.requests


def test_a_groups_delay_covers_its_subgroups_and_the_most_specific_wins(rig):
    rig.configure({"jobs": {"max_delay": {"CMS": "12h", "cms.prod": "1d", "cms.prod.now": "0s"}}}, hpc={})
    groups = {"cms": 43200, "Cms.ana": 43200, "cms.PROD.x": 86400, "cms.prod.now": 0, "cmsx": None, "": None}
    assert {group: default_delay_s(rig.setup.config.jobs.max_delays_s, group) for group in groups} == groups
