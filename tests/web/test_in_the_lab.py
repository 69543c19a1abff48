"""The real daemon, with a real pool and Slurm."""

import json
import re
import socket
import urllib.error
import urllib.request
from functools import partial

import pytest

from overlay.lab.waiting import wait_for
from tests.web.rig import reserved_port


def get_from(port, path, token):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/api/v1/{path}", None, {"Authorization": f"Bearer {token}"}
    )
    try:
        with direct.open(request) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        return {"status": error.code}


@pytest.fixture
def get(overlay):
    holder, port = reserved_port()
    overlay.config["web"] = {"listen": f"127.0.0.1:{port}"}
    with holder:
        yield partial(get_from, port)


def test_reloads_open_move_and_close_the_port_and_a_site_that_quotes_its_script_leaks_no_token(overlay):
    def reload(port):
        overlay.config["web"] = {"listen": f"127.0.0.1:{port}"}
        overlay.save()
        overlay.reload()

    secret = overlay.lab.drone_token.read_text().strip()
    overlay.shim("sbatch", f'echo "sbatch: error: cannot parse $(grep -F {secret[:12]})" >&2; exit 1')
    overlay.start()
    assert "listens on no port" in overlay.command("token", "--admin", status=1)
    (first_holder, first), (second_holder, second) = reserved_port(), reserved_port()
    with first_holder, second_holder:
        reload(first)
        admin = overlay.json("token", "--admin")["token"]
        with socket.create_server(("127.0.0.1", second)):
            reload(second)
        assert f"cannot listen on 127.0.0.1:{second}" in overlay.log
        assert get_from(first, "me", admin)["role"] == "admin"
        reload(second)
        with pytest.raises(urllib.error.URLError, match="refused"):
            get_from(first, "me", admin)

        overlay.submit()
        overlay.says("cannot parse")
        drone = re.search(r"lab\.hpc\.node\.\w+", overlay.log)[0]
        for path in ("snapshot", f"drones/{drone}"):
            wait_for(
                lambda path=path: "cannot parse" in str(get_from(second, path, admin)), f"{path} to quote the site"
            )
        paths = "snapshot", "plan", "sites", "jobs", "overview", "timelines", f"drones/{drone}"
        told = json.dumps([get_from(second, path, admin) for path in paths])
        assert "[token]" in told and secret.rpartition(".")[2] not in told + overlay.log

        del overlay.config["web"]
        overlay.save()
        overlay.reload()
        with pytest.raises(urllib.error.URLError, match="refused"):
            get_from(second, "me", admin)
    assert "Paused site hpc" in overlay.command("pause", "hpc")
    assert overlay.stop() == 0 and "Traceback" not in overlay.log


@pytest.mark.timeout(600)
def test_pauses_hold_through_restarts_and_users_follow_their_jobs(overlay, get):
    overlay.site["limits"] = {"drones": 1}
    overlay.start()
    overlay.command("pause", "hpc", "--reason", "new kernel")
    overlay.kill()
    assert "No daemon of" in overlay.command("resume", "hpc", status=1)

    first = overlay.submit_gated("accounting_group_user = bob")
    (owner,) = overlay.read(first, "Owner")
    overlay.start()
    own, bobs, admin = (
        overlay.json("token", *words)["token"] for words in (["--owner", owner], ["--owner", "bob"], ["--admin"])
    )
    job = wait_for(lambda: "reason" in (job := get(f"jobs/{first}.0", own)) and job, "the job to be listed")
    assert (job["state"], job["reason"]) == ("waiting", "hpc is out of service")
    assert get("jobs", bobs)["items"] == [] and get("jobs", "wrong") == {"status": 401}
    assert "paused by an admin" in overlay.command("explain", f"{first}.0")
    overlay.wait_for_surveys(3)
    assert not overlay.slurm_jobs()

    overlay.command("resume", "hpc")
    overlay.wait_for_starts(1)
    job = wait_for(lambda: (job := get(f"jobs/{first}.0", own)).get("state") == "running" and job, "the job to run")
    assert job["site"] == "hpc" and job["footprint"] and job["prediction"]
    assert get(f"jobs/{first}.0", bobs) == {"status": 404}
    secret = (overlay.path.parent / overlay.config["drone"]["token_file"]).read_text().strip()
    assert secret not in json.dumps([get(path, admin) for path in ("snapshot", "sites", f"drones/{job['drone']}")])

    def slot(attribute):
        return overlay.lab.run("condor_status", "-constraint", "PartitionableSlot", "-af", attribute).split()

    overlay.command("pause", drone := job["drone"])
    wait_for(lambda: slot("OverlayGapCores") == ["999999"], "the drone to hear of its pause")
    second = overlay.submit("request_memory = 64")
    wait_for(lambda: "that an admin has paused" in overlay.command("explain", f"{second}.0"), "the explanation")
    overlay.kill()
    wait_for(lambda: slot("OverlayUnsteered") == ["true"], "the drone to miss the daemon")
    wait_for(lambda: overlay.read(second, "LastRejMatchTime") != ["undefined"], "the negotiator to find no match")
    assert slot("OverlayGapCores") == ["999999"] and overlay.read(second, "JobStatus") == ["1"]

    overlay.start()
    assert overlay.drones()[0]["paused"]
    overlay.command("resume", drone)
    assert drone in overlay.finished(second)[0]

    overlay.command("drain", "hpc")
    wait_for(lambda: slot("OverlayDraining") == ["true"], "the drone to drain")
    overlay.open_gate()
    overlay.finished(first)
    overlay.wait_until_empty()
    assert overlay.json("status")["sites"]["hpc"]["state"] == "paused"
    ended = wait_for(lambda: len(jobs := get("jobs?state=ended", own).get("items", [])) == 2 and jobs, "the history")
    assert all(job["exit_code"] == 0 and job["footprint"]["core_hours"] > 0 for job in ended)
    assert get("jobs?state=ended", bobs)["items"] == []
    assert "Traceback" not in overlay.log and own.rpartition(".")[2] not in overlay.log
