"""A start-up script that was written for TARDIS."""

import psutil

from overlay.lab.waiting import wait_for
from tests.drones.test_launcher import NAME, Drone

PILOT = """
mkdir -p pilot/log pilot/execute && cd pilot
cat $CONDOR_CONFIG - >config <<END
DAEMON_LIST = MASTER, STARTD
LOG = $PWD/log
LOCK = $PWD/log
EXECUTE = $PWD/execute
NUM_CPUS = $TardisDroneCores
MEMORY = $TardisDroneMemory
DISK = $TardisDroneDisk
TardisDroneUuid = "$TardisDroneUuid"
Centre = "ours"
STARTD_ATTRS = TardisDroneUuid, Centre
RUNBENCHMARKS = false
UPDATE_INTERVAL = 2
MASTER_UPDATE_INTERVAL = 2
END
CONDOR_CONFIG=$PWD/config condor_master -f
"""


def test_the_sites_own_startd_runs_a_job_is_known_as_the_drone_and_leaves_when_idle(overlay):
    lab = overlay.lab
    (lab.work_dir / "pilot.sh").write_text(PILOT)
    overlay.shape |= {"disk": "2GiB", "drone": {"command": "cd && sh pilot.sh"}}
    cluster = overlay.submit_gated()
    overlay.start()
    (drone,) = wait_for(lambda: overlay.drones("serving"), "the drone to be seen in the pool", 60)
    shown = ("TardisDroneUuid", "Centre", "TotalCpus", "TotalMemory", "TotalDisk")
    row = lab.run("condor_status", "-limit", "1", "-af", *shown).split()
    assert row == [drone["name"], "ours", "4.0", "8192", str(2 * 2**20)]
    overlay.open_gate()
    overlay.finished(cluster)
    overlay.wait_until_empty()
    assert overlay.slurm_jobs("COMPLETED") == [drone["name"]]


def test_set_up_sees_the_variables_and_a_command_that_fails_or_overstays_is_named(overlay):
    failing = Drone(overlay, setup=['echo "$TardisDroneUuid $TardisDroneCores $TardisDroneMemory"'], command="exit 7")
    state, log = failing.end()
    assert state == "FAILED"
    assert f"{NAME} 4 8192" in log
    assert "failed: drone.command ended with status 7\n" in log
    (overlay.lab.work_dir / "plain.sh").write_text("#!/bin/sh\n")
    assert "status 126. Is its script executable?" in Drone(overlay, command="cd; ./plain.sh").end()[1]
    overlay.shape["walltime"] = "18s"
    state, log = Drone(overlay, command="trap '' TERM; sleep 300 & echo $! >pid; wait").end()
    assert (state, "the walltime is up" in log) == ("COMPLETED", True)
    pid = int((overlay.lab.work_dir / "pid").read_text())
    wait_for(lambda: not psutil.pid_exists(pid), "the command's child to end")
