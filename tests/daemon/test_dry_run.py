import signal
from contextlib import ExitStack

from tests.drones.test_launcher import Drone
from tests.harness import Overlay


def test_a_dry_run_plans_beside_another_and_touches_nothing(overlay):
    lab, dry = overlay.lab, Overlay(overlay.lab)
    dry.log_file = lab.log_dir / "dry.log"
    # Such a drone is what TARDIS would have started: a slot in the pool that is not ours.
    Drone(overlay, name="tardis.hpc.node.0123456789", idle_exit="10m").slot("Name")
    cluster = overlay.submit_gated("+MaxRuntime = 600", count=8)
    overlay.wait_for_starts(4)
    logins, ad = lab.ssh_log.read_text(), lab.run("condor_q", f"{cluster}.7", "-l")
    with ExitStack() as cleanup:
        cleanup.callback(dry.kill)
        dry.start("--dry-run")
        dry.says("would launch 1 x hpc/node")
        dry.site["limits"] = {"cores": 0}
        dry.save()
        dry.reload()
        dry.says("would leave jobs of")
        assert dry.log.count("would leave jobs of") == 1
        assert lab.ssh_log.read_text() == logins
        assert len(overlay.slurm_jobs()) == 1
        assert lab.run("condor_q", f"{cluster}.7", "-l").count("\nOverlay") == ad.count("\nOverlay")
        assert not lab.run("condor_status", "-any", "-constraint", 'regexp("^Overlay", MyType)', "-af", "Name")
        assert not list(lab.dir.glob("state.db*"))

        # It holds no lock and no socket, and follows the state of a daemon that does.
        overlay.start()
        dry.says(", 1 drone,")
        assert dry.stop(signal.SIGINT) == 0
    assert "WARNING" not in dry.log
