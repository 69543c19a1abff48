"""`overlay tune`, and the cells of the matrix."""

import json

import pytest
import yaml
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.twin.bench import advice
from overlay.twin.bench.cells import by_cell
from tests.twin.worlds import a_site


@pytest.fixture
def tune(tmp_path, monkeypatch):
    monkeypatch.setattr(advice, "LADDERS", {"idle_minutes": (1, 0)})

    def tune(gaps_s, *flags, status=0, **policy):
        """One job of five minutes after each gap, at a site whose drones idle for half an hour."""
        site = a_site(walltime="9h", drone={"idle_exit": "30m"}, twin={"queue_wait": "10m"})
        config = {"name": "t", "cycle": "1m", "pool": {"collector": "cm"}, "sites": {"a": site}, "policy": policy}
        (tmp_path / "overlay.yaml").write_text(yaml.safe_dump(config))
        times = [sum(gaps_s[:n]) for n in range(len(gaps_s))]
        rows = [f"{n + 1} {at} 0 300 1 -1 -1 1 600 -1 1 1 1 1 1 1 -1 -1" for n, at in enumerate(times)]
        (tmp_path / "log.swf").write_text("\n".join(["; UnixStartTime: 1640995200", *rows]))
        words = ["tune", "-c", tmp_path / "overlay.yaml", "--trace", tmp_path / "log.swf", "--processes", 1, *flags]
        done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output if status else done.stdout

    return tune


def test_it_prints_a_change_that_saves_what_it_says(tune):
    found = json.loads(tune([3600] * 120, "--json", "--policy", "static"))
    assert (found["searched_jobs"], found["judged_jobs"]) == (80, 40)
    assert found["change"] == {"policy": {"name": "overlay", "options": {"idle_minutes": 1}}}
    bills = {verdict["name"]: verdict for verdict in found["verdicts"]}
    assert bills["tuned"]["gain"]["mean"] == pytest.approx(1 - bills["tuned"]["bill"] / bills["as configured"]["bill"])
    again = tune([3600] * 120, "--policy", "static", **found["change"]["policy"])
    assert "Keep yours" in again
    assert f"{bills['tuned']['bill']:,.2f}" in next(line for line in again.splitlines() if "as configured" in line)


def test_a_gain_that_the_later_jobs_do_not_bear_out_is_not_advised(tune):
    found = json.loads(tune([3600] * 80 + [1200] * 40, "--json", "--policy", "static", prices={"wait": 0.5}))
    assert min(found["trials"], key=lambda trial: trial["bill"])["options"]["idle_minutes"] == 1
    assert found["change"] is None


def test_it_says_when_another_policy_would_do_better(tune, monkeypatch):
    monkeypatch.setattr(advice, "LADDERS", {"spare": (1,)})
    said = tune([3600] * 120, "--policy", "threshold")
    assert "threshold would suit this history better" in said
    assert yaml.safe_load(said[said.index("policy:") :])["policy"]["name"] == "threshold"


def test_a_short_history_is_refused(tune):
    assert "Give a longer history" in tune([3600] * 20, status=2)
    assert "Give a longer history" in tune([3600] * 120, "--days", 1, status=2)


def test_a_cell_is_lost_only_if_the_seeds_agree():
    bills = {
        "won": {"easy": [10, 20, 30], "overlay": [9, 20, 30]},
        "level": {"easy": [10, 20, 30], "overlay": [10, 20, 30]},
        "tied": {"easy": [10, 20, 30], "overlay": [14, 19, 30]},
        "lost": {"easy": [10, 20, 30], "overlay": [11, 21.1, 31]},
        "too few seeds": {"easy": [10, 20], "overlay": [11, 21]},
    }
    cells = [(cell.name, cell.first, cell.is_lost) for cell in by_cell(bills)]
    assert cells == [
        ("won", "overlay", False),
        ("level", "overlay", False),
        ("tied", "easy", False),
        ("lost", "easy", True),
    ]
