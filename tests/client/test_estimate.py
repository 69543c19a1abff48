"""`estimate`, `explain` and condor_q, for someone who has only the right to read the pool."""

import base64
import json
import os
import time
import zlib
from pathlib import Path

import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.lab.waiting import wait_for
from tests.client.rig import become_researcher
from tests.conftest import SITE_CONFIGS
from tests.daemon.test_deferral import dirty_until
from tests.harness import Overlay

JOBS = "executable = /bin/sleep\narguments = 1\noutput = out\n+MaxRuntime = 1800\n"
MIXED = f"""{JOBS}
queue 2 x in (a, b)
request_cpus = $(wide)
queue 3
universe = local
executable = /bin/true
queue
"""


def ask(*words, status=0):
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return json.loads(done.stdout) if "--json" in words else done.output


def sub(text):
    Path("jobs.sub").write_bytes(text if isinstance(text, bytes) else text.encode())
    return "jobs.sub"


@pytest.fixture
def overlay_in_production(production_lab, monkeypatch, request):
    become_researcher(lab := production_lab, monkeypatch, request)
    (tokens := lab.dir / "reader").mkdir()
    os.link(lab.token("overlay", "READ"), tokens / "token")
    monkeypatch.setenv("_CONDOR_SEC_TOKEN_DIRECTORY", str(tokens))
    monkeypatch.setenv("_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS", "IDTOKENS")
    yield (overlay := Overlay(lab))
    overlay.kill()


def test_a_reader_of_the_pool_gets_estimates_and_reasons(overlay_in_production):
    overlay, lab = overlay_in_production, overlay_in_production.lab
    dirty_until(overlay, clean_at := time.time() + 2 * 3600)
    overlay.site["budget"]["amount"] = 987654
    file = sub(MIXED)
    assert "has published nothing" in ask("estimate", file, "wide=8", status=1)
    admins = overlay.json("estimate", file, "wide=8")

    overlay.start()
    wait_for(lambda: '"hpc/node"' in CliRunner().invoke(main, ["estimate", sub(f"{JOBS}queue"), "--json"]).output, "it")
    wait_for(lambda: ask("estimate", "jobs.sub", "--json")["total"], "the site to be surveyed")
    file = sub(MIXED)
    for found in (admins, ask("estimate", file, "wide=8", "--json")):
        total, (_, *delays) = found["shapes"]["hpc/node"], found["delays"]
        assert (found["jobs"], total["jobs"], total["core_hours"]) == (8, 4, 2)
        assert (total["money"], total["kwh"], total["co2e_kg"]) == pytest.approx((0.02, 0.06, 0.054))
        assert total["ends_at"] - total["starts_at"] == pytest.approx(1800)
        assert [stranded["jobs"] for stranded in found["stranded"]] == [3, 1]
        assert delays[-1]["total"]["starts_at"] >= clean_at - 1800
        assert delays[-1]["saves_co2e_kg"] > 0.9 * 0.054
    text = ask("estimate", file, "wide=8", "--runtime", "10m", "--max-delay", "20h")
    for said in ("10m each, as given", "% of CO2e", "cores: it asks for 8", "local universe does not run on drones"):
        assert said in text
    (stranded,) = ask("estimate", sub(f"{JOBS}queue 9"), "--runtime", "5h", "--json")["stranded"]
    assert (stranded["jobs"], stranded["first"]) == (9, "1.0") and "leave only 57m" in stranded["shapes"]["hpc/node"][0]
    assert "+MaxRuntime is ignored" in ask("estimate", sub(f'{JOBS}+MaxRuntime = "30m"\nqueue'))
    assert not lab.run("condor_q", "-af", "ProcId") and not Path("out").exists()
    board = lab.run("condor_status", "-any", "-constraint", 'MyType == "OverlayBoard"', "-af", "OverlayBoard")
    assert b"hpc/node" in (plain := zlib.decompress(base64.b64decode(board))) and b'"budget":null' in plain

    patient = overlay.submit("+OverlayMaxDelay = 86400\n+MaxRuntime = 600", count=30)
    wide, held = overlay.submit("request_cpus = 8"), overlay.submit("hold = true")
    (lab.dir / "why.cpf").write_text((SITE_CONFIGS / "why.cpf").read_text())

    def table():
        shown = lab.run("condor_q", "-pr", lab.dir / "why.cpf")
        return shown.count("put off: waiting for cleaner power at hpc") == 30 and "it asks for 8" in shown and shown

    assert "held: submitted on hold" in wait_for(table, "a reason for each job")
    assert "It is put off until" in (text := ask("explain", f"{patient}.7")) and "=TOTAL" in text
    assert "A held job starts no drone" in ask("explain", str(held))
    theirs, ours = (found[0] for found in (overlay.json("explain", wide), ask("explain", str(wide), "--json")))
    assert theirs.keys() == ours.keys()
    assert [theirs[key] for key in ("summary", "shapes")] == [ours[key] for key in ("summary", "shapes")]
    assert "has no job 999" in ask("explain", "999", status=1)
    assert "name the configuration" in ask("explain", "lab.hpc.node.0123456789", status=2)

    lab.run("condor_rm", str(patient))
    cluster = overlay.submit_gated()
    overlay.wait_for_starts(1)
    assert overlay.read(cluster, "OverlayReason") == ["undefined"]
    # Only with a drone in the pool are jobs sorted into autoclusters.
    names = wait_for(lambda: lab.run("condor_q", str(wide), "-af", 'AutoClusterAttrs ?: ""').strip(), "an autocluster")
    assert "OverlayRuntime" in names and "OverlayReason" not in names
    overlay.open_gate()
    overlay.finished(cluster)
    assert "It last ran on drone lab.hpc.node." in (text := ask("explain", f"schedd@lab#{cluster}.0")) and "Wh" in text

    overlay.config["pool"]["publish"] = False
    overlay.save()
    overlay.reload()
    wait_for(lambda: CliRunner().invoke(main, ["explain", str(wide)]).exit_code == 1, "the board to go")


def test_bad_submit_files(researcher):
    for text, message in [
        ("", "no queue statement"),
        (JOBS, "no queue statement"),
        (f"{JOBS}queue x matching *.fits", "makes no job"),
        ("arguments = 1\nqueue", "No 'executable'"),
        (f"{JOBS}this is prose\nqueue", "Line 5"),
        (f"{JOBS}requirements = 1 +\nqueue", "Parse error"),
        (f"{JOBS}queue 1000000000", "more than 20,000 jobs"),
        (f"{JOBS}max_idle = 10\nqueue 1000000000", "more than 20,000 jobs"),
        (f"{JOBS}queue".encode("utf-8-sig"), "without a BOM"),
        (f"{JOBS}queue".encode("utf-16"), "without a BOM"),
    ]:
        assert message in (said := ask("estimate", sub(text), status=2)) and "jobs.sub" in said
    assert "No such file" in ask("estimate", "missing.sub", status=2)
    assert "NAME=VALUE" in ask("estimate", sub(f"{JOBS}queue"), "other.sub", status=2)
    assert "missing.yaml" in ask("estimate", "jobs.sub", "-c", "missing.yaml", status=2)
