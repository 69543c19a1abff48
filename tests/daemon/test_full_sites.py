"""A full site and a pre-empted drone are nobody's failure. tests/sites has the same for VMs and pods."""

from overlay.lab.waiting import wait_for
from overlay.predict.health import Health
from tests.builders import NOW, a_drone


def test_a_full_cluster_is_tried_again_and_a_drone_preempted_before_any_job_is_a_normal_end(overlay):
    lab = overlay.lab
    overlay.config["drone"]["setup"] = [f"until [ -e {lab.work_dir}/gate ]; do sleep 0.3; done"]
    quota = overlay.shim("sbatch", "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1")
    overlay.shim("squeue", 'out=$(real "$@") || exit; printf "%s\\n" "$out" | sed s/CANCELLED/PREEMPTED/')
    cluster = overlay.submit(count=8)
    overlay.start()
    site = wait_for(lambda: (site := overlay.json("status")["sites"]["hpc"])["state"] == "full" and site, "full")
    assert "full, and tried again at" in site["warnings"][0] and "QOSMaxSubmit" in site["warnings"][0]
    quota.unlink()
    booting = wait_for(lambda: overlay.drones("booting"), "the site to be tried again", 120)
    lab.run("scancel", booting[0]["remote_id"])
    overlay.says("ended, preempted")
    assert overlay.json("status")["sites"]["hpc"]["warnings"] == []
    overlay.open_gate()
    overlay.finished(cluster, 8)
    assert "paused" not in overlay.log


def test_waits_for_room_double_up_to_ten_minutes_until_a_later_drone_starts():
    health, now, waits = Health(), NOW, []
    for _ in range(9):
        assert health.found_full(a_drone(design="d", age_s=NOW - now - 1), "no room", now + 1)
        assert not health.found_full(a_drone(design="d", age_s=NOW - now), "none either", now + 2)
        waits.append(health.full["d"].until - now - 1)
        now = health.full["d"].until
        assert (health.pause("d", now), health.is_probing("d", now), health.warnings("d", now)) == (None, False, [])
    assert (waits[:3], waits[-1]) == ([15, 30, 60], 600)
    health.found_room(a_drone(design="d", age_s=100))
    assert "d" in health.full
    health.found_room(a_drone(design="d", age_s=NOW - now))
    assert health.full == {}
