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
    if overlay.process and overlay.process.poll() is None:
        processes += psutil.Process(overlay.process.pid).children(recursive=True)
    overlay.kill()
    kill(processes)


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def kill_outright(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    kill(processes)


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
    kill_outright(processes)
    wait_for(
        lambda: overlay.lab.run("condor_status", "-af", "Name").split() == ["slot1@desk"], "only its ads to go", 30
    )


def test_no_job_is_blamed_while_a_dead_ad_cannot_be_withdrawn(overlay, start_drone):
    overlay.config["pool"]["token_file"] = str(overlay.lab.token("overlay", "READ"))
    overlay.config["drone"]["idle_exit"] = "16s"
    kill_outright(start_drone())
    overlay.lab.stop("negotiator")
    overlay.submit()
    overlay.says("withdraw no ad")
    wait_for(lambda: overlay.log.count(" planned: ") >= 3, "a second drone for the job")
    assert "gave it none" not in overlay.log


@pytest.mark.parametrize("when", ["idle", "out of time"])
def test_htcondor_leaves_by_itself_when_its_launcher_is_killed(overlay, start_drone, when):
    if when == "idle":
        overlay.config["drone"] |= {"idle_exit": "16s", "boot_timeout": "20s"}
    else:
        overlay.config["sites"]["here"]["shapes"]["one"]["walltime"] = "45s"
        overlay.config["drone"]["idle_exit"] = "30s"
    overlay.config["drone"]["condor_config"]["UPDATE_INTERVAL"] = "2"
    start_drone()[0].kill()
    wait_until_no_trace(overlay)


def test_a_drone_that_outlives_its_walltime_is_cancelled(overlay, start_drone):
    start_drone()[0].kill()
    (script,) = overlay.lab.dir.glob("drones/*.sh")
    os.utime(script, (began := script.stat().st_mtime - 7200, began))
    overlay.says("outlived its walltime")
    wait_until_no_trace(overlay)
