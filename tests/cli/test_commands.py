import json

import msgspec
import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.lab.lab import Lab
from tests.builders import a_snapshot, jobs
from tests.harness import Overlay

CONFIG = """name: test
state: sqlite:///state.db
pool: {collector: "127.0.0.1:1"}
policy: {name: %s, theta: 100}
sites: {here: {backend: local, limits: {drones: 1}, shapes: {one: {cores: 1, memory: 1GiB, walltime: 1h}}}}
"""
SAVED = msgspec.json.encode(a_snapshot([jobs(id="twin"), jobs(id="other", runtime_s=77)])).decode()
EDITS = {'"jobs"': '"Jobs"', '"now":1800000000.0': '"now":1.8e12', ":77,": ":Infinity,", "other": "twin", "0.01": "NaN"}
EDITED = [SAVED.replace(old, new) for old, new in EDITS.items()]


@pytest.fixture
def offline(tmp_path):
    def invoke(*words, policy="overlay", input=None):
        (path := tmp_path / "overlay.yaml").write_text(CONFIG % policy)
        return CliRunner().invoke(main, words, env={"OVERLAY_CONFIG": str(path)}, input=input, catch_exceptions=False)

    return invoke


def test_status_before_the_first_run(offline):
    status = json.loads(offline("status", "--json").stdout)
    assert (status["drones"], list(status["sites"]), status["daemon_running"]) == ([], ["here"], False)
    assert "No drones" in offline("status").stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_snapshot_is_planned_by_the_configured_policy(offline, encoding):
    saved = msgspec.json.encode(a_snapshot([jobs(8, owner="[bold]ann")])).decode().encode(encoding)
    assert "2 x hpc/node" in offline("plan", "--snapshot", "-", input=saved).stdout
    assert "8 jobs of [bold]ann" in offline("plan", "--snapshot", "-", input=saved, policy="threshold").stdout


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"version": 2, "now": 1, "sites": []}', "[" * 100_000, *EDITED], ids=lambda text: text[:20]
)
def test_what_is_no_snapshot_is_refused(offline, text):
    result = offline("plan", "--snapshot", "-", input=text)
    assert (result.exit_code, "not a snapshot" in result.stderr) == (2, True)


def test_an_unknown_drone(offline):
    result = offline("explain", '1 || true"')
    assert (result.exit_code, "No drone is called" in result.stderr) == (1, True)


def test_snapshot_plan_and_explain_work_without_a_daemon(overlay, tmp_path):
    overlay.site["shapes"]["big"] = overlay.shape | {"cores": 16, "walltime": "10m"}
    overlay.submit(count=5)
    misfit = overlay.submit("request_cpus = 8\n+MaxRuntime = 1200")
    held = overlay.submit("hold = true")
    (saved := tmp_path / "snapshot.json").write_text(overlay.command("snapshot"))
    assert len(overlay.json("plan")["launches"]) == len(overlay.json("plan", "--snapshot", saved)["launches"]) == 2
    said = overlay.command("explain", f"schedd@lab#{misfit}.0")
    assert all(words in said for words in ("fits no shape", "hpc/node: cores", "hpc/big: run time"))
    assert "held job starts no drone" in overlay.command("explain", str(held))
    assert "No schedd has job 999" in overlay.command("explain", "999", status=1)
    assert overlay.slurm_jobs() == []


def missing(overlay):
    overlay.save()
    return [line for line in overlay.command("check", "--connect", status=1).splitlines() if line.startswith("MISSING")]


def test_check_names_each_missing_right(overlay):
    lab = overlay.lab
    assert "MISSING" not in overlay.command("check", "--connect")
    overlay.config["pool"]["token_file"] = str(lab.token("overlay", "READ"))
    overlay.config["drone"]["token_file"] = str(lab.token("drone", "READ", "ADVERTISE_MASTER"))
    overlay.shape["options"] = {"partition": "none"}
    expected = ["DAEMON on the collector", "for dead drones", "WRITE on schedd", "ADVERTISE_STARTD", "shape hpc/node"]
    assert [words for words, line in zip(expected, missing(overlay), strict=True) if words in line] == expected
    lab.stop("sshd")
    lab.stop("collector")
    assert ["site hpc" in line for line in missing(overlay)][-1]
    assert overlay.slurm_jobs() == []


def test_check_names_what_keeps_it_from_editing_jobs():
    with Lab(extra_condor_config="QUEUE_SUPER_USERS = stranger\nSCHEDD.ALLOW_WRITE = *@lab") as lab:
        (line,) = missing(overlay := Overlay(lab))
        assert "not in QUEUE_SUPER_USERS" in line
        overlay.config["pool"]["token_file"] = str(lab.token("stranger"))
        assert "no user record" in missing(overlay)[-1]
