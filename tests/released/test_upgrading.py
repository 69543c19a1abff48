"""docs/upgrading.md, while drones run jobs."""

import json
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from overlay.lab.waiting import wait_for
from tests import programs
from tests.docs.commands import lines_of
from tests.docs.pages import BLOCKS
from tests.released.files import RELEASES, neutral_words, unpack


def names(overlay, state=None):
    return {drone["name"] for drone in overlay.drones(state)}


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_the_daemon_takes_over_a_releases_state_and_steers_its_drone(overlay, release):
    lab, told = overlay.lab, json.loads((release / "answers.json").read_text())
    (old,) = (drone["name"] for drone in told["drones"])
    script = (release / "drone.txt").read_text().replace("\nask_every=120\n", "\nask_every=2\n")
    for real, neutral in neutral_words(lab).items():
        script = script.replace(neutral, real)
    with closing(sqlite3.connect(unpack(release, lab.dir))) as database, database:
        times = ("requested_at", "submitted_at", "started_at", "joined_at", "ends_at")
        later = ", ".join(f"{column} = {column} + {time.time() - told['now']}" for column in times)
        database.execute(f"UPDATE drones SET {later} WHERE name = ?", [old])
    lab.run("sbatch", f"--job-name={old}", "--cpus-per-task=4", "--time=60", input=script)
    running = overlay.submit_gated()
    overlay.wait_for_starts(1)

    overlay.site["limits"] = {"cores": 4}
    overlay.start()
    routed = overlay.submit_gated("+OverlayMaxDelay = 3600\n+MaxRuntime = 600")
    overlay.wait_for_starts(2)
    assert names(overlay, "serving") == set(overlay.slurm_jobs()) == {old}
    overlay.command("drain", old)
    wait_for(lambda: "true" in lab.run("condor_status", "-af", "OverlayDraining"), "the drone to hear its order")
    overlay.open_gate()
    assert all(f"@{old}@" in slot for cluster in (running, routed) for slot in overlay.finished(cluster))
    overlay.wait_until_empty()
    story = overlay.json("explain", old)
    assert story["events"][: len(told["stories"][old]["events"])] == told["stories"][old]["events"]
    assert story["drone"]["outcome"] == "done"
    assert "adopted" not in overlay.log and "WARNING" not in overlay.log


def follow_the_manual(overlay, word):
    """The lines about the state, in the block that has this word."""
    block = next(block for block in BLOCKS if block.place.startswith("upgrading.md") and word in block.text)
    lines = [line.removeprefix("sudo -u overlay ") for line in lines_of(block) if "/var/lib/overlay" in line]
    script = "\n".join(lines).replace("/var/lib/overlay", str(overlay.lab.dir))
    subprocess.run(["sh", "-ec", script.replace("sqlite3 ", f"{programs.sqlite3()} ")], check=True)


def test_an_old_backup_is_restored_while_newer_drones_run(overlay):
    overlay.site["limits"] = {"cores": 8}
    overlay.config["drone"]["idle_exit"] = "10m"
    first = overlay.submit_gated("request_cpus = 4", count=2)
    overlay.start()
    overlay.wait_for_starts(2)
    wait_for(lambda: len(names(overlay, "serving")) == 2, "both drones to serve")
    follow_the_manual(overlay, ".backup /var/lib/overlay/backup.db")

    gone, stayed = (overlay.read(f"{first}.{proc}", "RemoteHost")[0].split("@")[1] for proc in (0, 1))
    overlay.command("drain", gone)
    overlay.lab.run("condor_rm", f"{first}.0")
    wait_for(lambda: gone not in names(overlay), "the drained drone to end")
    second = overlay.submit_gated("request_cpus = 4", count=2)
    overlay.wait_for_starts(3)
    (newer,) = names(overlay) - {stayed}
    spent = overlay.json("status")["sites"]["hpc"]["budget"]["spent"]
    overlay.kill()  # which leaves a write-ahead log that is newer than the backup

    follow_the_manual(overlay, "state.db-wal")
    assert names(overlay) == {gone, stayed}
    overlay.start()
    wait_for(lambda: names(overlay) == names(overlay, "serving") == {stayed, newer}, "the state to catch up")
    assert "adopted" in overlay.json("explain", newer)["drone"]["reason"]
    overlay.wait_for_surveys(3)
    assert sorted(overlay.slurm_jobs()) == sorted([gone, stayed, newer]), "the limit holds, though a job waits"
    assert overlay.json("status")["sites"]["hpc"]["budget"]["spent"] >= spent
    overlay.open_gate()
    overlay.finished(f"{first}.1")
    overlay.finished(second, 2)
    assert len(overlay.starts()) == 4
