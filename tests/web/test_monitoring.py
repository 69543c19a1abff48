"""Metrics, health routes, alert rules and the Grafana dashboard, with the real promtool."""

import asyncio
import json
import re
import time
from types import SimpleNamespace

import pytest
import yaml

from overlay.model.drone import State
from overlay.model.lifecycle import Retire
from overlay.model.sickness import SickNode
from overlay.web import health
from tests.config.files import ROOT
from tests.web.prometheus import promtool, samples_in
from tests.web.stage import KINDS, PLAIN, Stage

pytestmark = pytest.mark.timeout(900)  # the first test on a machine fetches its programs

RULES = ROOT / "monitoring/alerts.yml"
ALERTS = {rule["alert"]: rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]}
PANELS = json.loads((ROOT / "monitoring/grafana.json").read_text())
SITE = 'site="national"'
# Series by the minute, in promtool's notation. These are near to an alert, and raise none.
HEALTHY = {
    "up": "1",
    "overlay_active": "1",
    "overlay_pool_up": "1",
    "overlay_cycle_interval_seconds": "30",
    "overlay_last_cycle_timestamp_seconds": "0+60",
    "overlay_cycle_duration_seconds_sum": "0+55",
    "overlay_cycle_duration_seconds_count": "0+2",
    "overlay_longest_wait_seconds": "14000",
    "overlay_prediction_coverage_ratio": "0.85",
    **{f'overlay_warnings{{topic="{topic}"}}': "0" for topic in ("cycle", "policy", "credentials")},
    f'overlay_site_state{{{SITE},state="unreachable"}}': "0",
    f'overlay_drones_ended_total{{outcome="done",{SITE}}}': "0+4",
    f'overlay_drones_ended_total{{outcome="failed",{SITE}}}': "0+1",
    f"overlay_sick_nodes{{{SITE}}}": "0",
    f'overlay_budget_amount{{{SITE},unit="money"}}': "100",
    f'overlay_budget_spent{{{SITE},unit="money"}}': "89",
    f"overlay_power_cap_watts{{{SITE}}}": "900",
    f"overlay_power_draw_watts{{{SITE}}}": "900",
    f'overlay_core_seconds_total{{{SITE},use="busy"}}': "0+3000",
    f'overlay_core_seconds_total{{{SITE},use="idle"}}': "0+2900",
    f'overlay_job_runs_total{{result="succeeded",{SITE}}}': "0+4",
    f'overlay_job_runs_total{{result="failed",{SITE}}}': "0+1",
}
TROUBLES = [
    ("OverlayDown", "up", "0"),
    ("OverlayNoActiveDaemon", "overlay_active", "0"),
    ("OverlayNoActiveDaemon", "up", None),
    ("OverlayNotPlanning", "overlay_last_cycle_timestamp_seconds", "0"),
    ("OverlayNotPlanning", 'overlay_warnings{topic="cycle"}', "1"),
    ("OverlayPoolUnreachable", "overlay_pool_up", "0"),
    ("OverlayPolicyFailing", 'overlay_warnings{topic="policy"}', "1"),
    ("OverlaySlowCycles", "overlay_cycle_duration_seconds_sum", "0+65"),
    ("OverlayWarning", 'overlay_warnings{topic="credentials"}', "1"),
    ("OverlaySiteUnreachable", f'overlay_site_state{{{SITE},state="unreachable"}}', "1"),
    ("OverlayDronesFailing", f'overlay_drones_ended_total{{outcome="failed",{SITE}}}', "0+2"),
    ("OverlaySickNodes", f"overlay_sick_nodes{{{SITE}}}", "1"),
    ("OverlayBudgetNearlySpent", f'overlay_budget_spent{{{SITE},unit="money"}}', "91"),
    ("OverlayOverPowerCap", f"overlay_power_draw_watts{{{SITE}}}", "901"),
    ("OverlayLowUtilisation", f'overlay_core_seconds_total{{{SITE},use="idle"}}', "0+3100"),
    ("OverlayJobsFailing", f'overlay_job_runs_total{{result="failed",{SITE}}}', "0+2"),
    ("OverlayJobsWaitingLong", "overlay_longest_wait_seconds", "14500"),
    ("OverlayPredictionsTooShort", "overlay_prediction_coverage_ratio", "0.7"),
]


async def scrape(stage):
    async with stage.http.get("/metrics") as response:
        assert response.status == 200
        return await response.text()


@pytest.fixture
async def served(tmp_path):
    """The metrics of a federation that has something of everything."""
    async with Stage(tmp_path) as stage:
        for site in ("campus", "national", "nordic"):
            stage.launch(site, 9000)
        stage.submit(KINDS[0], 5)
        stage.warnings |= {"history of ap.secret": "x", "cannot edit jobs at ap.secret": "x", "policy": "x"}
        stage.fleet.notes.sick_nodes["campus/secret"] = SickNode(
            site="campus", node="secret", symptom="is slow", cause="", since=0, until=stage.now + 3600
        )
        await stage.ask("POST", "sites", "nordic", "pause")
        await stage.turn()
        while 'predictor="overlay"' not in (text := await scrape(stage)):
            await asyncio.sleep(0.1)
        return text


def as_scraped(series, minutes):
    def labelled(name):
        metric, _, labels = name.removesuffix("}").partition("{")
        return f'{metric}{{job="overlay",instance="a:8642",{labels}}}'

    given = ((name, v if "+" in v else f"{v}+0") for name, v in series.items() if v)
    return [{"series": labelled(name), "values": f"{values}x{minutes}"} for name, values in given]


def run_tests(folder, rule_files, tests):
    (folder / "tests.yml").write_text(yaml.safe_dump({"rule_files": rule_files, "tests": tests}))
    assert "SUCCESS" in promtool("test", "rules", folder / "tests.yml")


def test_the_metrics_pass_promtool_name_nobody_and_are_in_the_manual(served):
    assert promtool("check", "metrics", text=served) == ""
    assert not re.search(r"\bada\b|boris|physics|secret|ap#", served)
    values = samples_in(served)
    assert [values[f'overlay_warnings{{topic="{topic}"}}'] for topic in ("history", "other", "policy")] == [1, 1, 1]
    assert values['overlay_jobs{state="waiting"}'] == 5
    assert (
        values['overlay_sick_nodes{site="campus"}'] == values['overlay_site_state{site="nordic",state="paused"}'] == 1
    )
    assert values[f'overlay_cores{{{SITE},use="busy"}}'] + values[f'overlay_cores{{{SITE},use="idle"}}'] == 32
    manual = (ROOT / "docs/monitoring.md").read_text()
    named = [*re.findall(r"^# TYPE overlay_(\w+)", served, re.MULTILINE), *ALERTS]
    assert [name for name in named if f"`{name}`" not in manual] == []


def test_each_alert_fires_alone_on_series_that_are_served(served, tmp_path):
    assert f"{len(ALERTS)} rules found" in promtool("check", "rules", RULES)
    assert {alert for alert, _, _ in TROUBLES} == ALERTS.keys()
    assert HEALTHY.keys() - samples_in(served).keys() == {"up"}
    used = set(re.findall(r"overlay_\w+", " ".join(rule["expr"] for rule in ALERTS.values())))
    assert used <= {name.partition("{")[0] for name in HEALTHY}

    def case(firing, changes):
        expected = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in firing]
        minutes = {"1h": 70, "6h": 370}.get(ALERTS[firing[0]].get("for"), 25) if firing else 370
        check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": f"{minutes}m"}
        return {
            "interval": "1m",
            "input_series": as_scraped(HEALTHY | changes, minutes),
            "promql_expr_test": [check | {"exp_samples": expected}],
        }

    run_tests(tmp_path, [str(RULES)], [case([], {}), *(case([alert], {name: v}) for alert, name, v in TROUBLES)])


def test_each_query_of_grafana_finds_something_in_what_is_served(served, tmp_path):
    def filled(query):
        return re.sub(r"\$(instance|site)", ".+", query).replace("$__rate_interval", "5m")

    queries = [filled(target["expr"]) for panel in PANELS["panels"] for target in panel["targets"]]
    for variable in PANELS["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        queries.append(f'{metric}{{{label}!=""}}')
    # Over a range, such a panel would go on showing the last value of a daemon that has died.
    assert all(
        t.get("instant") for panel in PANELS["panels"] if panel["type"] != "timeseries" for t in panel["targets"]
    )
    values = samples_in(served)
    assert set(re.findall(r"overlay_\w+", " ".join(queries))) <= {name.partition("{")[0] for name in values}
    series = {name: f"{value:f}+{int(bool(re.search('_total|_bucket', name)))}" for name, value in values.items()}
    found = {"eval_time": "10m", "exp_samples": [{"labels": "{}", "value": 1}]}
    checks = [{"expr": f"count({query}) > bool 0"} | found for query in queries]
    run_tests(tmp_path, [], [{"interval": "1m", "input_series": as_scraped(series, 10), "promql_expr_test": checks}])


async def test_runs_and_drones_are_counted_once_and_only_if_they_are_news(tmp_path):
    async with Stage(tmp_path, PLAIN) as stage:
        stage.now = time.time() + 200
        drone = stage.launch("campus", 9000, jobs=False)
        stage.run(drone, KINDS[0], stage.now - 5000, 100)  # before the daemon started
        for fields in ({}, {}, {"exit_code": 3}, {"exit_code": None, "finished": False}, {"shape": "gone/node"}):
            stage.run(drone, KINDS[0], stage.now - 100, 50, **fields)
        stage.fleet.report(stage.launch("campus", 5, state=State.PLANNED).name, Retire("not needed"), stage.now)
        runs = stage.ended
        await stage.turn()
        stage.ended = runs
        await stage.turn()
        values = samples_in(await scrape(stage))
    counts = {name: value for name, value in values.items() if value and re.match("overlay_(job_runs|drones_e)", name)}
    assert counts == {
        'overlay_job_runs_total{result="succeeded",site="campus"}': 2,
        'overlay_job_runs_total{result="failed",site="campus"}': 1,
        'overlay_job_runs_total{result="interrupted",site="campus"}': 1,
        'overlay_job_runs_total{result="succeeded",site="(other)"}': 1,
        'overlay_drones_ended_total{outcome="cancelled",site="campus"}': 1,
    }
    assert values['overlay_job_wait_seconds_sum{site="campus"}'] == pytest.approx(4 * 400)
    assert values['overlay_transfer_bytes_total{direction="in",site="campus"}'] == 4e8


async def test_health_and_readiness_through_a_daemons_life(tmp_path, monkeypatch):
    async def answers():
        async with stage.http.get("/healthz") as alive, stage.http.get("/readyz") as ready:
            assert "secret" not in await alive.text() + await ready.text()
            assert samples_in(await scrape(stage))["overlay_ready"] == ready.ok
            return alive.status, ready.status

    async with Stage(tmp_path, PLAIN) as stage:
        assert await answers() == (200, 503)
        await stage.turn()
        assert await answers() == (200, 200)
        await stage.turn(stale="cm.secret does not answer")
        assert await answers() == (200, 503)
        await stage.turn()
        monkeypatch.setattr(health, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 86400))
        assert await answers() == (503, 503)
        assert [t["severity"] for t in (await stage.ask("GET", "overview"))["troubles"]] == ["error"]
        stage.warnings["cycle"] = "planning failed: secret"
        assert await answers() == (200, 503)
        stage.live.active = stage.live.cycle = None
        assert await answers() == (200, 503)
        assert samples_in(await scrape(stage))["overlay_active"] == 0


async def test_the_dashboard_tells_of_a_spent_budget_failing_jobs_and_a_long_wait(tmp_path):
    budget = "budget: {core_hours: 21, from: 2020-01-01, until: 2099-01-01}, shapes"
    async with Stage(tmp_path, PLAIN.replace("shapes", budget)) as stage:
        drone = stage.launch("campus", 9300, lived_s=9300, jobs=False)
        for n in range(30):
            stage.run(drone, KINDS[0], stage.now - 100, 50, exit_code=int(n < 10))
        stage.submit(KINDS[0], 1, waited_s=5 * 3600)
        stage.submit(KINDS[0], 1, waited_s=9 * 3600, fits=False)
        await stage.turn()
        texts = [trouble["text"] for trouble in (await stage.ask("GET", "overview"))["troubles"]]
    assert texts[:2] == ["95% of its budget is spent", "10 of 30 runs on drones failed in the last hour"]
    assert texts[2].startswith("a job that fits a shape has waited for 5h")


async def test_the_dashboards_data_need_an_admins_token(tmp_path):
    async with Stage(tmp_path, PLAIN) as stage:
        name = stage.launch("campus", 10).name
        await stage.turn()
        tokens = ["", *[(await stage.link(owner)).partition("=")[2] for owner in ("ada", None)]]
        for path in ("overview", "history", "timelines", f"timelines/{name}", "carbon"):
            for token, status in zip(tokens, (401, 200 if path == "carbon" else 403, 200), strict=True):
                async with stage.http.get(f"/api/v1/{path}", headers={"Authorization": f"Bearer {token}"}) as response:
                    assert response.status == status, path
        async with stage.http.get("/static/..%2Fdashboard.py") as response:
            assert response.status == 404
