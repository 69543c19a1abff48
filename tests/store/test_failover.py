"""Two real daemons, a real pool and Slurm, and a real PostgreSQL."""

import signal
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest
from pytest import approx

from overlay.lab.waiting import wait_for
from overlay.store.runs import Runs
from overlay.store.store import Store
from tests.store.auditor import Auditor
from tests.store.pair import pair
from tests.store.postgres import PASSWORD, run_out

pytestmark = pytest.mark.timeout(900)  # each starts several daemons, one after the other


def assert_each_drone_is_known_once(member, count):
    wait_for(lambda: len(member.drones("serving")) == count, "the daemon to know its drones", 180)
    assert sorted(member.slurm_jobs()) == sorted(drone["name"] for drone in member.drones())


def hold_sbatch(member):
    """The next submission waits for the second file, and goes through whatever becomes of its daemon."""
    reached, go = member.lab.work_dir / "reached", member.lab.work_dir / "go"
    wait = f"touch {reached}; until [ -e {go} ]; do sleep 0.1; done"
    member.shim("sbatch", f'trap \'\' HUP PIPE; cat >script; rm "$0"; {wait}; real "$@" script')
    return reached, go


def page(member, route):
    with closing(HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(member.path.with_suffix("") / "lab.db.sock"))
        connection.request("GET", f"/api/v1/{route}")
        text = (reply := connection.getresponse()).read().decode()
    assert reply.status == 200, text
    return text


def test_the_standby_takes_over_from_a_killed_leader_and_the_accounts_are_whole(lab, server, database):
    with (
        pair(lab, database, lease="1h") as (one, two),
        Auditor() as auditor,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        for member in (one, two):
            member.config["accounting"] = {"auditor": {"url": auditor.url}}
            member.shape["watts"], member.site["carbon"] = {"idle": 500, "busy": 900}, 400
            member.site["limits"] = {"drones": 2}
        auditor.faults = [(503, ""), "lose the reply"]
        systemd.bind(address := f"\0{lab.dir}")
        systemd.settimeout(180)
        one.start()
        two.spawn(NOTIFY_SOCKET=f"@{address[1:]}", WATCHDOG_USEC="30000000")
        heard = set()
        while not {"READY=1", "WATCHDOG=1"} <= heard:
            heard |= set(systemd.recv(999).decode().splitlines())
        two.process.send_signal(signal.SIGHUP)
        two.says("read again at a takeover")
        assert (two.terms, f"while process {one.process.pid} " in two.log) == (0, True)

        clusters = [one.submit_gated("accounting_group = cms\naccounting_group_user = ann\nbatch_name = fit", count=4)]
        one.wait_for_starts(4)
        wait_for(lambda: one.json("report", "--owner", "ann")["rows"], "running jobs to be in the accounts")

        server.crash()
        reached, go = hold_sbatch(one)
        clusters.append(one.submit_gated(count=4))
        one.says("site hpc: postgresql://", 120)
        one.wait_for_surveys(2)
        assert not reached.exists()
        server.start()
        wait_for(reached.exists, "sbatch to be called", 180)
        assert (one.terms, two.terms) == (1, 0)

        one.kill()
        run_out(database)
        two.says("is watching", 180)
        go.touch()
        two.wait_for_starts(8)
        assert_each_drone_is_known_once(two, 2)

        one.spawn()
        one.says("standing by", 180)
        assert two.stop() == 0
        wait_for(lambda: one.terms >= 2, "the handover", 120)
        assert one.json("status")["daemon_running"]
        one.open_gate()
        for cluster in clusters:
            one.finished(cluster, 4)
        one.command("drain", "hpc")
        one.wait_until_empty()
        wait_for(lambda: len(auditor.records) == 2 and not auditor.faults, "AUDITOR to have both drones", 120)
        assert sorted(auditor.records) == sorted(one.slurm_jobs())
        with Store(database, write=False) as store:
            runs = wait_for(lambda: len(found := Runs(store).all()) == 8 and found, "the history to be read", 120)
            spent = store.spent("hpc", 0)
        anns = [run for run in runs if run.submission.owner == "ann"]
        assert {(run.name, run.exit_code, run.account) for run in anns} == {("fit", 0, lab.user)}
        assert all(run.node and run.queued_at <= run.started_at for run in runs)
        found = one.json("report", "--by", "group,owner")
        hours = {(row["group"], row["owner"]): row["core_hours"] for row in found["rows"]}
        assert hours["cms", "ann"] == approx(sum(run.ended_at - run.started_at for run in anns) / 3600, rel=0.1)
        assert hours.keys() == {("cms", "ann"), ("", lab.user), ("(idle)", "(idle)")}
        assert (found["total"]["core_hours"], found["total"]["money"]) == approx(spent, abs=1e-6)
        assert found["total"]["co2e_kg"] == approx(0.4 * found["total"]["kwh"], abs=1e-6)
        assert found["total"]["kwh"] > 0
        routes = (
            "jobs?state=ended",
            "sites",
            "drones",
            "overview",
            "history",
            "snapshot",
            f"timelines/{anns[0].drone}",
        )
        pages = {route: page(one, route) for route in (*routes, "timelines")}
        assert all(anns[0].drone in pages[route] for route in ("jobs?state=ended", "timelines"))
        assert PASSWORD not in one.log + two.log + "".join(pages.values())
        assert "Traceback" not in one.log + two.log


def test_a_frozen_leader_finishes_only_its_stored_launch_and_the_database_may_go_away(lab, server, database):
    with pair(lab, database, lease="30s") as (one, two):
        one.site["limits"] = two.site["limits"] = {"drones": 3}
        reached, go = hold_sbatch(one)
        cluster = one.submit_gated(count=12)
        one.start()
        wait_for(reached.exists, "the first of three launches", 120)
        one.process.send_signal(signal.SIGSTOP)
        two.spawn()
        two.says("is watching", 180)
        two.wait_for_starts(8)
        go.touch()
        one.process.send_signal(signal.SIGCONT)
        one.says(f"standing by, while process {two.process.pid} ", 120)
        two.wait_for_starts(12)
        assert_each_drone_is_known_once(two, 3)

        terms = one.terms + two.terms
        server.crash()
        for member in (one, two):
            member.says("without the database", 120)
        assert "Check the server" in one.command("status", status=1)
        server.start()
        wait_for(lambda: one.terms + two.terms > terms, "one of them to lead again", 120)
        assert_each_drone_is_known_once(one, 3)
        one.open_gate()
        one.finished(cluster, 12)
        server.crash()
        assert (one.stop(), two.stop()) == (0, 0)
        assert "Traceback" not in one.log + two.log
