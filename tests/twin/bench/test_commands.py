import csv
import json
from importlib.resources import files

import pytest
from click.testing import CliRunner

from overlay.cli.bench import bench, compare
from overlay.cli.main import Commands

TINY = "bench --federation alike --pattern step --load 0.3 --hours 2 --processes 1"


@pytest.fixture
def overlay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (files("overlay.twin.bench") / "one-site.yaml").read_text()
    (tmp_path / "wide.yaml").write_text(text)
    (tmp_path / "narrow.yaml").write_text(text.replace("cores: 32", "cores: 8"))
    rows = "".join(f"{n} {n * 1800} 0 600 {16 if n == 3 else 1}{' -1' * 13}\n" for n in range(1, 18))
    (tmp_path / "log.swf").write_text(f"; UnixStartTime: 1654473600\n{rows}")

    def run(words, status=0):
        result = CliRunner().invoke(Commands(commands=[bench, compare]), words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


def test_bench_writes_a_row_for_each_run_and_a_report(overlay, tmp_path):
    printed = overlay(f"{TINY} --load 0.5 --seeds 2 --policy greedy --policy static --policy greedy --out out").stdout
    rows = list(csv.DictReader((tmp_path / "out/runs.csv").read_text().splitlines()))
    assert [row["policy"] for row in rows] == ["greedy", "static"] * 4
    assert rows[0]["jobs"] == rows[1]["jobs"]
    assert "With only 4 samples" in printed
    assert "With only 4 samples" in (tmp_path / "out/report.html").read_text()


def test_one_run_without_a_steady_state_is_reported_plainly(overlay):
    overall = json.loads(overlay(f"{TINY} --seeds 1 --policy overlay --closed-loop --json").stdout)["overall"]
    assert overall["contenders"][0]["steady_slo"] is None
    assert "no ranking" in overall["by_bill"]["verdict"]


def test_compare_runs_every_policy_on_one_configuration(overlay):
    found = json.loads(overlay("compare -c wide.yaml --trace log.swf --block 1h --carbon-price 5 --json").stdout)
    assert found["overall"]["samples"] == 8
    assert len(found["figures"]) >= 7
    for contender in found["overall"]["contenders"]:
        assert contender["bill"] == pytest.approx(found["figures"][contender["name"]]["bill"])


def test_compare_warns_when_a_configuration_drops_jobs(overlay, tmp_path):
    result = overlay("compare -c wide.yaml -c narrow.yaml --trace log.swf --processes 1 --out out")
    assert "NOT COMPARABLE" in result.stderr
    assert "narrow: overlay" in result.stdout
    assert "NOT COMPARABLE" in (tmp_path / "out/report.html").read_text()


def test_tune_keeps_the_other_searches_of_its_file(overlay, tmp_path):
    for policy in "static", "round-robin":
        overlay(f"bench tune -c wide.yaml --trace log.swf --days 0.1 --policy {policy}")
    assert set(json.loads((tmp_path / "tuned.json").read_text())["logs"]) == {"static", "round-robin"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("bench --federation tier", 'Did you mean "tiers"'),
        ("bench --pattern sin", 'Did you mean "sine"'),
        ("bench --policy gredy", 'Did you mean "greedy"'),
        ("bench --load nan", "not a number"),
        ("bench --seeds 0", "--seeds"),
        ("bench --out log.swf/x", "Not a directory"),
        ("bench --seeds 2 tune", "would be ignored"),
        ("bench tune --policy overlay", "not tuned"),
        ("bench tune --trace log.swf", "both -c and --trace"),
        ("bench tune --policy static --out wide.yaml", "not a record of searches"),
        ("compare -c wide.yaml --trace missing.swf", "missing.swf"),
        ("compare -c wide.yaml --trace log.swf --block 0", "--block"),
        ("compare -c wide.yaml --trace log.swf --block 1s", "longer --block"),
    ],
)
def test_bad_input_is_refused_with_its_cause(overlay, words, cause):
    assert cause in overlay(words, status=2).stderr
