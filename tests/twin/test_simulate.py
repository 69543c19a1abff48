import json
import os
import subprocess
import sys

import msgspec
import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.model.drone import State
from tests.builders import a_drone, a_snapshot, jobs
from tests.twin.worlds import a_site, write_config

TRACE = "job,submit,runtime,cores\n=one,2022-01-01T00:00:10Z,100,2\ntwo,2022-01-01T00:00:10Z,100,99\n"


def simulate(*words, status=0, input=None):
    result = CliRunner().invoke(main, ["simulate", *map(str, words)], input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def given(tmp_path):
    (trace := tmp_path / "trace.csv").write_text(TRACE)
    return "-c", write_config(tmp_path), "--trace", trace


def test_the_example_needs_nothing_and_gives_the_same_bytes_every_time(tmp_path):
    for hash_seed in "12":
        command = [sys.executable, "-m", "overlay", "simulate", "--out", hash_seed]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        assert b"Bill" in subprocess.check_output(command, cwd=tmp_path, env=environment)
    for name in ("drones.csv", "jobs.csv", "figures.json", "report.html"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def test_the_records_and_what_never_ran(given, tmp_path):
    result = simulate(*given, "--out", tmp_path / "run", "--max-delay", "1m", "--json")
    assert "1 job never finished: no shape has its cores" in result.stderr
    assert json.loads(result.stdout)["late_share"] == 1
    assert (tmp_path / "run/drones.csv").read_text().splitlines() == [
        "drone,site,shape,requested,started,ended",
        "t.hpc.node.0000000001,hpc,node,30.000,30.000,490.000",
    ]
    assert (tmp_path / "run/jobs.csv").read_text().splitlines() == [
        "job,drone,start,end,outcome",
        "'=one,t.hpc.node.0000000001,90.000,190.000,done",
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--policy", "glidin"], 'Did you mean "glidein"'),
        (["--max-delay", "24"], "has no unit"),
        (["--carbon-price", "nan"], "number"),
        (["--replay", "x"], "only one of"),
        (["--out", "/dev/null/run"], "Name another folder"),
        (["--trace", "nowhere"], "nowhere"),
    ],
)
def test_bad_input(given, words, cause):
    assert cause in simulate(*given, *words, status=2).stderr


def test_what_happens_next_and_with_one_more_site(tmp_path):
    drones = [a_drone(used=4), a_drone(State.PENDING), a_drone(site="gone")]
    saved = msgspec.json.encode(a_snapshot([jobs(40, runtime_s=600)], drones=drones))
    sites = {"hpc": a_site(limits={"drones": 2})}
    results = []
    for more in ({}, {"new": a_site()}):
        output = simulate("-c", write_config(tmp_path, sites | more), "--snapshot", "-", "--json", input=saved).stdout
        results.append(result := json.loads(output))
        assert (result["jobs_done"], list(result["left_out"].values())) == (41, [1])
    assert results[0]["makespan_s"] > 3000
    assert (results[1]["makespan_s"], results[1]["sites"]["new"]["drones"]) == (900, 9)


def test_jobs_of_a_snapshot_keep_their_age_and_a_stale_one_is_refused(tmp_path):
    config = write_config(tmp_path, policy={"name": "threshold", "theta": 9})
    for waited_s, wait_s in [(0, 3660), (3000, 660)]:
        saved = msgspec.json.encode(a_snapshot([jobs(waited_s=waited_s)]))
        assert (
            json.loads(simulate("-c", config, "--snapshot", "-", "--json", input=saved).stdout)["wait_max_s"] == wait_s
        )
    saved = msgspec.json.encode(a_snapshot(stale="the collector is down"))
    assert "stale" in simulate("-c", config, "--snapshot", "-", input=saved, status=2).stderr


def test_a_replay_shows_where_another_policy_differs(tmp_path):
    snapshots = [a_snapshot([jobs(count)]) for count in (0, 3, 40)]
    (file := tmp_path / "recorded").write_bytes(
        b"\n".join(msgspec.json.format(msgspec.json.encode(s)) for s in snapshots)
    )
    config = write_config(tmp_path, policy={"name": "threshold", "theta": 3})
    said = simulate("-c", config, "--replay", file).stdout
    assert "in 1 of 3 snapshots" in said
    assert "launch 1 x hpc/node" in said
    assert "in 0 of 3" in simulate("-c", config, "--replay", file, "--policy", "overlay").stdout
    lines = file.read_text().count("\n") + 1
    file.write_text(file.read_text() + '\n{"now": 1')
    assert f"recorded:{lines + 1}: no whole snapshot" in simulate("-c", config, "--replay", file, status=2).stderr


def test_the_daemon_records_and_its_live_state_is_simulated(overlay):
    overlay.shape["options"] = {"partition": "closed"}
    overlay.submit(count=6)
    overlay.start("--record", recorded := overlay.lab.dir / "recorded.jsonl")
    overlay.says("pending")
    overlay.wait_for_surveys(2)
    overlay.stop()
    replayed = overlay.json("simulate", "--replay", recorded)
    assert [step["recorded"]["launches"] for step in replayed if step["recorded"]["launches"]] == [{"hpc/node": 2}]
    (saved := overlay.lab.dir / "now.json").write_text(overlay.command("snapshot"))
    future = overlay.json("simulate", "--snapshot", saved)
    assert (future["jobs_done"], future["drones"]) == (6, 2)
