"""No mistake is repeated at full speed, and no site is given up for good."""

import pytest

from overlay.lab.waiting import wait_for
from overlay.model.drone import Outcome
from overlay.predict.health import Health
from tests.builders import NOW, a_drone


def warnings(overlay):
    return " ".join(overlay.json("status")["sites"]["hpc"]["warnings"])


def test_a_site_whose_drones_die_young_is_paused_says_why_and_is_probed_again(overlay):
    mended = overlay.lab.work_dir / "mended"
    overlay.config["drone"]["setup"] = [f"echo the licence server is down; test -e {mended}"]
    overlay.site["limits"] = {"drones": 3}
    overlay.submit_gated(count=12)
    overlay.start()
    wait_for(lambda: "2 failures" in (said := warnings(overlay)) and "set-up line 1" in said, "a second pause", 120)
    # The first pause may come before all three are submitted. If all die, Slurm refuses a request for another node.
    started = [drone for drone in overlay.every_drone() if drone.remote_id and drone.outcome is not Outcome.REFUSED]
    assert 1 + 1 <= len(started) <= 3 + 1
    assert "the licence server is down" in overlay.command("explain", started[-1].name)
    overlay.kill()
    overlay.start()
    assert "set-up line 1" in warnings(overlay)
    mended.touch()
    overlay.wait_for_starts(12)
    assert warnings(overlay) == ""


def test_a_refusing_site_is_asked_once_and_passed_over(overlay):
    overlay.config["sites"]["other"] = overlay.site | {"shapes": {"node": overlay.shape | {"price": 1}}}
    overlay.shape["options"] = {"partition": "none"}
    # The first survey of the cheap site is slow, and must be waited for all the same.
    overlay.slow_down(overlay.site, "sleep 1.5")
    cluster = overlay.submit(count=8)
    overlay.start()
    assert all(".other." in slot for slot in overlay.finished(cluster, 8))
    assert overlay.log.count("ended, refused") == 1
    assert "nvalid partition" in warnings(overlay)


def test_a_drone_that_can_never_start_is_a_refusal_and_one_that_must_wait_is_not(overlay):
    overlay.shape["walltime"] = "48h"
    assert "partition batch allows 1d" in overlay.command("check", "--connect", status=1)
    overlay.site["shapes"]["later"] = overlay.shape | {"walltime": "1h", "price": 1, "options": {"partition": "closed"}}
    overlay.shape["attributes"], overlay.site["shapes"]["later"]["attributes"] = {"Long": True}, {"Long": False}
    overlay.submit("requirements = Long")
    patient = overlay.submit("requirements = !Long")
    overlay.start()
    wait_for(lambda: "PartitionTimeLimit" in warnings(overlay) and overlay.slurm_jobs("CANCELLED"), "a pause")
    wait_for(lambda: "PENDING (PartitionDown)" in overlay.command("explain", patient), "the site's reason")
    assert all(".node." in name for name in overlay.slurm_jobs("CANCELLED"))


def test_a_site_that_hangs_delays_no_other(overlay):
    overlay.config["sites"]["stuck"] = overlay.site | {"command_dir": str(overlay.lab.work_dir), "timeout": "10m"}
    (hang := overlay.lab.work_dir / "squeue").write_text("#!/bin/sh\nsleep 600\n")
    hang.chmod(0o755)
    overlay.start()
    assert ".hpc." in overlay.finished(overlay.submit())[0]


def test_a_drone_that_differs_from_its_shape_is_reported_and_not_relaunched(overlay):
    overlay.shape["os"] = "Solaris10"
    cluster = overlay.submit('requirements = OpSysAndVer == "Solaris10"')
    overlay.start()
    overlay.says("ended, done")
    assert "not Solaris10" in warnings(overlay)
    assert "OpSysAndVer" in overlay.command("explain", str(cluster))
    assert (overlay.json("plan")["launches"], len(overlay.slurm_jobs())) == ([], 1)
    overlay.finished(overlay.submit())


@pytest.mark.parametrize("cause", ["does not match jobs that its shape does", "the negotiator gave it none"])
def test_jobs_that_never_take_their_drone_stop_getting_one(overlay, cause):
    if "negotiator" in cause:
        overlay.lab.stop("negotiator")
    else:
        overlay.config["drone"]["condor_config"]["START"] = "$(START) && TARGET.Blessed =?= true"
    overlay.config["drone"]["idle_exit"] = "8s"
    cluster = overlay.submit()
    overlay.start()
    overlay.says(cause)
    overlay.says("ended, done")
    said = wait_for(lambda: "not launched until" in (told := overlay.command("explain", cluster)) and told, "the pause")
    assert "fits is paused" in said
    assert (overlay.json("plan")["launches"], len(overlay.slurm_jobs())) == ([], 1)


def test_pauses_double_up_to_half_an_hour_and_never_become_final():
    health, now, pauses = Health(), NOW, []
    for _ in range(100):
        assert health.died_young(a_drone(design="d", age_s=NOW - now - 1), "broken", now + 1)
        assert not health.died_young(a_drone(design="d", age_s=NOW - now), "broken too", now + 2)
        pauses.append(health.failing["d"].until - now - 1)
        now = health.failing["d"].until
        assert health.pause("d", now) is None
    assert (pauses[:3], max(pauses)) == ([15, 30, 60], 1800)
