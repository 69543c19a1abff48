"""Real drones on two nodes, of which one may be sick."""

import psutil
import pytest

from overlay.lab.waiting import wait_for
from tests.daemon.two_nodes import BLACK_HOLE, ended, on_two_nodes, waiting_without_node1

pytestmark = pytest.mark.timeout(900)


def test_a_black_hole_is_out_of_service_before_it_has_eaten_ten_jobs(overlay):
    sick, lab = on_two_nodes(overlay, BLACK_HOLE), overlay.lab
    overlay.config["drone"]["condor_config"]["UPDATE_INTERVAL"] = "3000"  # the brake must not depend on it
    overlay.submit("+MaxRuntime = 1800", seconds=2, count=600)
    overlay.start()
    overlay.says("node hpc/node1 eats jobs", 400)
    assert "ended, done" not in overlay.log.partition("eats jobs")[0], "its drone left as idle, before its trials"
    wait_for(lambda: not lab.run("squeue", "--noheader", "--states=R,CG", "--nodelist=node1"), "its drone to go", 200)
    assert 3 <= ended(overlay, "ExitCode != 0") < 10

    lab.run("condor_rm", "-all")
    overlay.stop()
    overlay.submit_gated("+MaxRuntime = 1800", count=8)
    overlay.start()
    assert [(node["node"], node["symptom"]) for node in overlay.json("status")["sick_nodes"]] == [
        ("node1", "eats jobs")
    ]
    overlay.wait_for_starts(2)
    (waiting,) = wait_for(lambda: waiting_without_node1(overlay), "a drone that keeps clear of it", 200)

    sick.write_text("")
    overlay.command("clear", "hpc/node1")
    overlay.command("drain", waiting)
    overlay.wait_for_starts(4)
    assert overlay.json("status")["sick_nodes"] == []


def test_one_users_broken_jobs_condemn_no_node_and_all_work_gets_done(overlay):
    on_two_nodes(overlay)
    overlay.config["drone"]["idle_exit"] = "20s"
    lines = "+MaxRuntime = 1800\naccounting_group_user ="
    overlay.submit(f"{lines} broken", seconds="never", count=20)
    overlay.start()
    braked = ("condor_status", "-constraint", "isString(OverlayFailures)", "-af", "OverlayDrone")
    wait_for(lambda: overlay.lab.run(*braked), "a drone to tell of failures", 200)
    overlay.finished(overlay.submit(f"{lines} quick", seconds=0, count=20), 20, 300)
    wait_for(lambda: ended(overlay, "ExitCode == 1") == 20, "the broken jobs to have run too", 300)
    overlay.wait_until_empty()
    assert "eats jobs" not in overlay.log and "keeps its brake on" not in overlay.log

    def brakes():
        lines = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
        return [line for line in lines if "brake.sh " in line and line.partition("brake.sh ")[2][:23] in overlay.log]

    wait_for(lambda: not brakes(), "the brakes to end with their drones")


def test_a_node_that_kills_its_drones_is_found(overlay):
    on_two_nodes(overlay, "exit 1\n", cores=1)
    overlay.site["limits"] = {"drones": 1}
    overlay.submit_gated("+MaxRuntime = 1800", count=2)
    overlay.start()
    # Slurm prefers node1, so only by excluding it does a drone get to show that the shape is sound.
    wait_for(overlay.starts, "a job to start on node2", 400)
    overlay.site["limits"] = {"drones": 2}
    overlay.save()
    overlay.reload()

    def found():
        for drone in waiting_without_node1(overlay):  # it was launched before its peer had outlived the dead
            overlay.lab.run("scancel", f"--name={drone}")
        return "node hpc/node1 kills drones" in overlay.log

    wait_for(found, "the verdict", 400)
    assert set(overlay.lab.run("condor_status", "-af", "OverlayHost").split()) == {"node2"}
