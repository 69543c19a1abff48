"""A real reservation on the lab's Slurm, and a downtime from the configuration."""

import time
from datetime import UTC, datetime

from overlay.lab.waiting import wait_for


def at(seconds):
    return datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()


def test_drones_end_before_a_reservation_and_service_resumes_after_a_silent_downtime(overlay):
    lab = overlay.lab

    def site():
        return overlay.json("status")["sites"]["hpc"]

    def queued(states):
        return lab.run("squeue", "-h", f"--states={states}", "-o", "%l").split()

    def configure_downtime(left_s):
        overlay.site["downtimes"] = [{"from": at(-600), "until": at(left_s), "reason": "new switches"}]
        overlay.save()
        overlay.reload()

    overlay.site["limits"] = {"drones": 1}
    lab.run("scontrol", "update", "partitionname=batch", "state=down", admin=True)
    overlay.start()
    short = overlay.submit("+MaxRuntime = 60")
    wait_for(lambda: queued("PD") == ["1:00:00"], "a drone of the whole walltime")
    maintenance = ["starttime=now+20minutes", "duration=600", "nodes=ALL", "users=root", "flags=maint"]
    lab.run("scontrol", "create", "reservation", "reservationname=cooling", *maintenance, admin=True)
    overlay.says("could no longer end before the downtime")
    (limit,) = wait_for(lambda: (found := queued("PD")) != ["1:00:00"] and found, "a shorter drone")
    assert "14:00" <= limit <= "18:00"
    (downtime,) = site()["downtimes"]["node"]
    assert (downtime["ends_at"] - downtime["starts_at"], site()["state"]) == (36000, "ok")
    assert "reservation cooling" in overlay.command("status")
    long = overlay.submit("+MaxRuntime = 1800")
    lab.run("scontrol", "update", "partitionname=batch", "state=up", admin=True)
    overlay.finished(short)
    assert "could not end before its downtime" in overlay.command("explain", long)
    overlay.wait_until_empty()

    configure_downtime(3600)
    lab.run("scontrol", "delete", "reservationname=cooling", admin=True)
    overlay.reload()
    wait_for(lambda: len(site()["downtimes"]["node"]) == 1, "the reservation to be forgotten")
    lab.stop("sshd")
    overlay.reload()
    overlay.says("it is silent in its downtime")
    assert (site()["state"], site()["warnings"], overlay.drones()) == ("down", [], [])
    assert "new switches" in overlay.command("explain", long)
    lab.start("sshd")
    overlay.says("answers again")
    configure_downtime(5)
    overlay.finished(long)
    assert (site()["state"], site()["downtimes"]) == ("ok", {})
    assert "WARNING" not in overlay.log
