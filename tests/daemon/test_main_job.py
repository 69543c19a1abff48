"""From condor_submit to a result, and back to nothing."""

import os
import socket
import subprocess

import pytest

from overlay.lab.figures import measure
from overlay.lab.waiting import wait_for
from tests.harness import Overlay


@pytest.mark.parametrize("policy", ["overlay", "threshold"])
def test_drones_come_for_the_jobs_and_go(overlay, policy):
    overlay.config["policy"] = {"name": policy}
    overlay.site["limits"] = {"cores": 12}
    overlay.submit("request_memory = 1TB")
    overlay.start()
    overlay.wait_for_surveys(1)
    assert overlay.slurm_jobs() == []
    cluster = overlay.submit_gated(count=30)
    overlay.wait_for_starts(12)
    assert {(drone["site"], drone["shape"]) for drone in overlay.drones()} == {("hpc", "node")}
    assert "12 of its limit of 12 cores" in overlay.command("explain", f"{cluster}.29")
    overlay.open_gate()
    overlay.finished(cluster, 30)
    overlay.wait_until_empty()
    wait_for(lambda: all(overlay.json("explain", name)["log"] for name in overlay.slurm_jobs()), "their logs")
    figures = measure(overlay.lab.run, [cluster], "lab.")
    assert (figures.drones, figures.drones_unused, len(overlay.starts())) == (3, 0, 30)
    spent = overlay.json("status")["sites"]["hpc"]["budget"]["spent"]
    assert spent == pytest.approx(figures.allocated_core_s / 3600 * 0.01, rel=0.1)
    (explained,) = overlay.json("explain", f"{cluster}.0")
    story = overlay.command("explain", explained["job"]["drone"])
    assert all(step in story for step in ("planned: ", "serving", "ended, done"))
    assert "leaving: idle" in story or (policy == "overlay" and "it is empty" in story and "leaving: drained" in story)
    assert list((overlay.lab.work_dir / ".overlay").iterdir()) == []
    assert overlay.lab.ssh_log.read_text().count("Accepted publickey") == 1
    assert overlay.stop() == 0
    assert "WARNING" not in overlay.log
    assert overlay.lab.drone_token.read_text().strip().encode() not in (overlay.lab.dir / "state.db").read_bytes()


def test_each_policy_that_is_reloaded_into_the_daemon_serves_jobs(overlay):
    overlay.start()
    clusters = []
    for name in "exact", "heft", "learned":
        overlay.config["policy"] = {"name": name, "time_limit": "2m"}
        overlay.save()
        overlay.reload()
        clusters.append(overlay.submit_gated(count=4))
        overlay.wait_for_starts(4 * len(clusters))
    assert any("the network scores" in drone["reason"] for drone in overlay.drones())
    overlay.open_gate()
    for cluster in clusters:
        overlay.finished(cluster, 4)
    assert "default policy planned instead" not in overlay.log


def test_the_lines_for_a_real_pool_are_enough_to_run_and_drain(production_lab):
    overlay = Overlay(production_lab)
    overlay.site["min_drones"] = 1
    assert "MISSING" not in overlay.command("check", "--connect")
    overlay.start()
    try:
        overlay.finished(overlay.submit())
        overlay.site["min_drones"] = 0
        overlay.save()
        overlay.reload()
        overlay.wait_until_empty()
    finally:
        overlay.stop()


def test_the_local_back_end_keeps_its_drone_through_a_crash(overlay):
    overlay.config["sites"] = {
        "here": {
            "backend": "local",
            "limits": {"drones": 2},
            "shapes": {"pair": {"cores": 2, "memory": "1GiB", "walltime": "5m"}},
        }
    }
    overlay.lab.work_dir.chmod(0o777)  # as root, the drone runs as nobody
    cluster = overlay.submit_gated(count=2)
    overlay.start()
    try:
        overlay.wait_for_starts(2)
        overlay.kill()
        overlay.start()
    finally:
        overlay.open_gate()
    assert len({slot.split("@")[1] for slot in overlay.finished(cluster, 2)}) == 1
    overlay.wait_until_empty()
    assert overlay.log.count("planned: ") == overlay.log.count("ended, done") == 1
    wait_for(lambda: not list((overlay.lab.dir / "drones").iterdir()), "its files to be removed")


def test_a_job_that_a_drones_end_kills_gets_a_longer_drone(overlay):
    overlay.config["jobs"] = {"default_runtime": "5s"}
    overlay.site["shapes"]["short"] = overlay.shape | {"walltime": "60s", "drone": {"boot": "25s"}, "price": 0.001}
    cluster = overlay.submit_gated()
    overlay.start()
    overlay.wait_for_starts(2)
    asked = ("condor_q", "-af", "RemoteHost", "OverlayRuntime", "OverlayRouteExpires - time()")
    host, runtime_s, expires_in_s = overlay.lab.run(*asked).split()
    assert [name.split(".")[2] for name in sorted(overlay.slurm_jobs(), key=host.__contains__)] == ["short", "node"]
    assert int(runtime_s) >= 30
    assert 0 < int(expires_in_s) <= 2700
    assert "cut short" not in overlay.command("explain", str(cluster))
    assert "WARNING" not in overlay.log


def test_without_the_right_to_edit_jobs_it_provisions_and_says_so_once(overlay):
    overlay.config["pool"]["token_file"] = str(overlay.lab.token("overlay", "READ"))
    overlay.shape["options"] = {"partition": "closed"}
    overlay.submit("+LastRemoteWallClockTime = 1000")
    overlay.start()
    overlay.says("cannot edit jobs")
    overlay.wait_for_surveys(4)
    assert (overlay.log.count("cannot edit jobs"), len(overlay.slurm_jobs("PD"))) == (1, 1)
    assert "cannot edit jobs" in overlay.command("status")


def test_pending_drones_are_cancelled_when_their_jobs_go(overlay):
    overlay.shape["options"] = {"partition": "closed"}
    overlay.site["budget"] = {"core_hours": 10, "per": "month"}
    cluster = overlay.submit(count=40)
    overlay.start()
    wait_for(lambda: len(overlay.drones("pending")) == 2, "the two drones that the budget covers")
    assert "over budget" in overlay.command("plan")
    overlay.lab.run("condor_rm", str(cluster))
    overlay.wait_until_empty()
    assert len(overlay.slurm_jobs("CANCELLED")) == len(overlay.slurm_jobs()) == 2
    assert overlay.json("status")["sites"]["hpc"]["budget"]["spent"] == 0


def test_systemd_is_told_and_a_second_daemon_is_refused(overlay):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := os.fspath(overlay.lab.dir / "notify"))
        systemd.settimeout(60)

        def expect(word):
            assert any(word in systemd.recv(999).decode() for _ in range(200))

        overlay.config["cycle"] = "4s"  # the socket holds only ten messages that are not read yet
        overlay.start(NOTIFY_SOCKET=address, WATCHDOG_USEC="12000000")
        for word in ("READY=1", "WATCHDOG=1", "STATUS=0 waiting jobs", "WATCHDOG=1"):
            expect(word)
        overlay.reload()
        expect("RELOADING=1")
        expect("READY=1")
    second = subprocess.run(overlay.process.args, capture_output=True, text=True, timeout=60)
    assert (second.returncode, f"another daemon (process {overlay.process.pid}" in second.stderr) == (1, True)
