"""Local drones that get no chance to tidy up."""

import os
import re
from contextlib import suppress

import psutil
import pytest

from overlay.lab.waiting import wait_for


@pytest.fixture
def start_drone(overlay):
    """Returns the launcher and all below it, once a job has run there."""
    folder, processes = overlay.lab.dir / "drones", []
    overlay.config["drone"] |= {"scratch_dir": str(overlay.lab.work_dir), "idle_exit": "5m"}
    shape = {"cores": 1, "memory": "1GiB", "walltime": "1h"}
    overlay.config["sites"] = {"here": {"backend": "local", "limits": {"drones": 1}, "shapes": {"one": shape}}}

    def start():
        cluster = overlay.submit(seconds=0)
        overlay.start()
        overlay.finished(cluster)
        (log,) = folder.glob("*.log")
        launcher = psutil.Process(int(re.search(r"as process ([0-9]+)", log.read_text())[1]))
        processes.extend([launcher, *launcher.children(recursive=True)])
        return processes

    yield start
    overlay.kill()
    kill(processes)


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def wait_until_no_trace(overlay):
    overlay.says("ended, failed: killed")
    wait_for(lambda: not overlay.lab.run("condor_status", "-af", "Name").strip(), "its ads to go", 30)
    wait_for(lambda: not list(overlay.lab.work_dir.glob("drone.*")), "its scratch folder to go")


def test_the_ads_of_a_drone_that_is_killed_outright_are_withdrawn(overlay, start_drone):
    processes = start_drone()
    (home,) = overlay.lab.work_dir.glob("drone.*")
    lent = {path.name for path in (home, *home.iterdir()) if path.stat().st_uid != os.getuid()}
    assert lent == (set() if os.getuid() else {"log", "spool", "execute", "tokens"})
    other = 'MyType = "Machine"\nName = "slot1@desk"\nMyAddress = "<127.0.0.1:0>"\n'
    overlay.lab.run("condor_advertise", "UPDATE_STARTD_AD", input=other)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    kill(processes)
    wait_for(
        lambda: overlay.lab.run("condor_status", "-af", "Name").split() == ["slot1@desk"], "only its ads to go", 30
    )


def test_htcondor_leaves_by_itself_when_its_launcher_is_killed(overlay, start_drone):
    overlay.config["drone"] |= {"idle_exit": "8s", "boot_timeout": "12s"}
    overlay.config["drone"]["condor_config"]["UPDATE_INTERVAL"] = "2"
    start_drone()[0].kill()
    wait_until_no_trace(overlay)


def test_a_drone_that_outlives_its_walltime_is_cancelled(overlay, start_drone):
    start_drone()[0].kill()
    (script,) = overlay.lab.dir.glob("drones/*.sh")
    os.utime(script, (began := script.stat().st_mtime - 7200, began))
    overlay.says("outlived its walltime")
    wait_until_no_trace(overlay)
