import signal
from contextlib import ExitStack

from overlay.lab.waiting import wait_for
from tests.drones.test_launcher import Drone
from tests.harness import Overlay


def test_a_dry_run_plans_beside_another_and_touches_nothing(overlay):
    lab, dry = overlay.lab, Overlay(overlay.lab)
    dry.log_file = lab.log_dir / "dry.log"
    # Such a drone is what TARDIS would have started: a slot in the pool that is not ours.
    Drone(overlay, name="tardis.hpc.node.0123456789", idle_exit="10m").slot("Name")
    cluster = overlay.submit_gated("+MaxRuntime = 600", count=8)
    overlay.wait_for_starts(4)
    logins = lab.ssh_log.read_text()

    def traces():
        ads = lab.run("condor_status", "-any", "-constraint", 'regexp("^Overlay", MyType)', "-af", "Name")
        edited = "\nOverlay" in lab.run("condor_q", str(cluster), "-l")
        return bool(ads), edited, bool(list(lab.dir.glob("state.db*"))), lab.ssh_log.read_text() != logins

    with ExitStack() as cleanup:
        cleanup.callback(dry.kill)
        dry.start("--dry-run")
        dry.says("would launch 1 x hpc/node")
        dry.site["limits"] = {"cores": 0}
        dry.save()
        dry.reload()
        dry.says("would leave jobs of")
        assert dry.log.count("would leave jobs of") == 1
        assert not any(traces())
        assert len(overlay.slurm_jobs()) == 1

        # It holds no lock and no socket, and follows the state of a daemon that does.
        overlay.start()
        dry.says(", 1 drone,")
        wait_for(lambda: all(traces()), "a real daemon to leave each of those traces", 120)
        assert dry.stop(signal.SIGINT) == 0
    assert "Traceback" not in dry.log
