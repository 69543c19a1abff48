import pytest

from overlay.lab.waiting import wait_for


def test_a_bad_reload_keeps_the_old_configuration(overlay):
    overlay.start()
    good = overlay.path.read_text()
    for bad, cause in [
        (good.replace("walltime", "waltime"), "waltime"),
        (good.replace("name: lab", "name: new"), "Restart"),
    ]:
        overlay.path.write_text(bad)
        overlay.reload()
        overlay.says(cause)
    overlay.finished(overlay.submit())
    assert [name.split(".")[0] for name in overlay.slurm_jobs()] == ["lab"]


@pytest.mark.parametrize("how", ["reload", "restart"])
def test_a_removed_site_is_drained_and_no_job_is_killed(overlay, how):
    overlay.site["limits"] = {"drones": 1}
    # Such a job gives up its right to finish, which a drain by HTCondor's own means would take it up on.
    cluster = overlay.submit_gated("max_job_retirement_time = 0", count=4)
    overlay.start()
    overlay.wait_for_starts(4)
    late = overlay.submit()
    overlay.config["sites"] = {}
    if how == "reload":
        overlay.save()
        overlay.reload()
    else:
        overlay.stop()
        overlay.start()
    wait_for(lambda: set(overlay.lab.run("condor_status", "-af", "OverlayDraining").split()) == {"true"}, "the drain")
    status = overlay.json("status")
    assert (status["sites"]["hpc"]["state"], [drone["state"] for drone in status["drones"]]) == (
        "removed",
        ["draining"],
    )
    overlay.open_gate()
    overlay.finished(cluster, 4)
    overlay.says("has no drones left")
    assert "leaving: drained" in overlay.command("explain", status["drones"][0]["name"])
    assert overlay.lab.run("condor_q", str(late), "-af", "NumJobStarts").split() == ["0"]


def test_a_draining_drone_that_its_site_requeues_is_removed(overlay):
    overlay.shape["options"]["requeue"] = True
    overlay.submit_gated()
    overlay.start()
    overlay.wait_for_starts(1)
    overlay.site["limits"] = {"cores": 0}
    overlay.save()
    overlay.reload()
    (drone,) = wait_for(lambda: overlay.drones("draining"), "the drone to drain")
    overlay.lab.run("scontrol", "requeue", drone["remote_id"], admin=True)
    overlay.wait_until_empty()
    assert overlay.slurm_jobs("CANCELLED") == [drone["name"]]
    assert overlay.process.poll() is None
