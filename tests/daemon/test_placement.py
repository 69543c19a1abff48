"""The default policy, from `condor_submit` to the drone that runs each job. Nothing is routed or ordered by hand."""

import re
from copy import deepcopy

from overlay.lab.waiting import wait_for
from tests.daemon.past import write_history
from tests.daemon.test_learning import restart_schedd


def advertised(overlay, attribute):
    return overlay.lab.run("condor_status", "-constraint", "PartitionableSlot", "-af", attribute).split()


def site_of(slot):
    return slot.split("@")[1].split(".")[1]


def test_jobs_go_to_the_cleaner_site_and_all_finish_once_the_daemon_is_killed(overlay):
    overlay.config["policy"] = {"prices": {"carbon": 0.2, "wait": 0.001}}
    overlay.config["drone"]["idle_exit"] = "1m"
    overlay.config["cycle"] = "4s"  # so that a stall does not end the drones' lease
    overlay.shape["watts"] = {"idle": 10, "busy": 30}
    overlay.site |= {"carbon": 30, "min_drones": 1, "limits": {"drones": 1}}
    dirty = overlay.config["sites"]["dirty"] = deepcopy(overlay.site) | {"carbon": 800}
    dirty["shapes"]["node"]["cores"] = 2  # the negotiator takes the tightest fit
    overlay.start()
    wait_for(lambda: advertised(overlay, "OverlayRoutedOnly") == ["true"] * 2, "a steered drone at each site", 120)
    wait_for(lambda: len(overlay.drones("serving")) == 2, "the daemon to see both")
    running = overlay.submit_gated('rank = TARGET.OverlaySite == "dirty"\n+MaxRuntime = 60', count=4)
    overlay.wait_for_starts(4)
    assert {site_of(slot) for slot in overlay.lab.run("condor_q", "-af", "RemoteHost").split()} == {"hpc"}

    patient = overlay.submit()
    wait_for(lambda: overlay.read(patient, "OverlayRoute.Sites") == ["hpc"], "a job to wait for the clean site")
    clean, worse = overlay.json("explain", patient)[0]["bills"]
    assert (clean["shape"], worse["shape"], clean["money"]) == ("hpc/node", "dirty/node", worse["money"])
    assert worse["carbon"] > 20 * clean["carbon"] > 0
    told = overlay.command("explain", patient)
    assert all(words in told for words in ("Cores are free at dirty", "Its route: to hpc", "CARBON", "modelled"))
    assert advertised(overlay, "OverlayRoutedOnly") == ["true"] * 2
    assert overlay.read(patient, "NumShadowStarts ?: 0") == ["0"]

    overlay.kill()
    later = overlay.submit()
    assert [site_of(*overlay.finished(cluster)) for cluster in (patient, later)] == ["dirty"] * 2
    overlay.open_gate()
    overlay.finished(running, 4)
    assert (len(overlay.slurm_jobs()), overlay.log.count("WARNING")) == (2, 0)


def test_short_jobs_fill_gaps_and_one_that_overruns_gives_way_to_a_wide_job(overlay):
    lab, work = overlay.lab, overlay.lab.work_dir
    overlay.site |= {"min_drones": 1, "limits": {"drones": 1}}
    overlay.shape |= {"cores": 10, "walltime": "10m"}
    overlay.site["shapes"]["long"] = overlay.shape | {"walltime": {"min": "10m", "max": "4h"}, "price": 0.011}
    overlay.shim("sbatch", f'echo "$@" >>{work}/requests; real "$@"')
    for user in ("quick", "steady", "slow", "wide"):
        (work / f"{user}.sh").write_text(f"#!/bin/sh\nwhile [ -e {work}/{user}.busy ]; do sleep 0.3; done\n")
        (work / f"{user}.sh").chmod(0o755)

    def submit(user, lines="", count=1):
        own = f"executable = {work}/{user}.sh\naccounting_group_user = {user}\nrequest_memory = 128"
        return lab.submit(f"{own}\n+MaxRuntime = 3600\n{lines}\nqueue {count}")

    def started_at(job):
        wait_for(lambda: overlay.read(job, "JobCurrentStartDate > 0") == ["true"], f"job {job} to start", 120)
        return int(*overlay.read(job, "JobCurrentStartDate"))

    # Only the jobs that take too long for a test have a written past.
    for first_cluster, user, time_s in (1000, "steady", 45), (2000, "slow", 1200):
        past = {"Owner": f'"{user}"', "Cmd": f'"{work}/{user}.sh"', "Args": '""', "RequestMemory": 128}
        write_history(lab, 70, first_cluster, sizes=[time_s], MaxRuntime=3600, **past)
    overlay.start()
    overlay.says("promoted a model")
    wait_for(lambda: overlay.drones("serving"), "the drone of ten minutes")

    # Each declares an hour. The short one gets in once jobs like it, whose owner vouches for them, have run.
    short, long, cautious = submit("quick"), submit("slow"), submit("quick", "+OverlayGuess = false")
    wait_for(lambda: overlay.read(short, "OverlayRuntime > 600") == ["true"], "the route of a job that is not known")
    slots = overlay.finished(submit("quick", "+OverlayRuntime = 60", count=10), 10)
    (drone,) = {slot.split("@")[1] for slot in slots + overlay.finished(short)}

    for user in ("steady", "quick"):
        (work / f"{user}.busy").touch()
    started_at(steady := submit("steady"))
    wide = submit("wide", "request_cpus = 10\n+MaxRuntime = 60\n+OverlayGuess = false")
    wait_for(lambda: advertised(overlay, "OverlayGapCores") == ["10"], "a reservation")
    filler, ends_at = submit("quick"), int(*advertised(overlay, "OverlayGapEndsAt"))
    assert started_at(filler) < ends_at
    guess_s = int(*overlay.read(filler, "OverlayRuntime"))
    (work / "steady.busy").unlink()
    overlay.finished(steady)
    assert advertised(overlay, "OverlayGapEndsAt") == [str(ends_at)]
    assert ends_at <= started_at(wide) < ends_at + 30
    assert drone in overlay.finished(wide)[0]
    wait_for(lambda: "cut short" in overlay.read(filler, "OverlayNote")[0], "the filler to be told")
    status, holds, least_s = overlay.read(filler, "JobStatus", "NumHolds ?: 0", "OverlayLeastRuntime")
    assert (status, holds) == ("1", "0")
    assert int(least_s) >= 2 * guess_s
    assert [overlay.read(job, "NumShadowStarts ?: 0") for job in (long, cautious, filler)] == [["0"], ["0"], ["1"]]

    (work / "quick.busy").unlink()
    overlay.site["limits"] = {"drones": 2}
    overlay.save()
    overlay.reload()
    assert all(".long." in overlay.finished(job)[0] for job in (long, cautious))
    wait_for(lambda: overlay.read(filler, "ExitCode", "NumJobStarts") == ["0", "2"], "the filler to finish")
    _, request = (work / "requests").read_text().splitlines()
    most_minutes, least_minutes = (int(re.search(rf"--{flag}=(\d+)", request)[1]) for flag in ("time", "time-min"))
    assert 60 < least_minutes < most_minutes <= 240
    assert "WARNING" not in overlay.log


def test_without_the_right_to_edit_jobs_all_run_although_there_are_shapes_to_choose_from(overlay):
    restart_schedd(overlay.lab, "QUEUE_SUPER_USERS = $(LAB_ACCOUNT)")  # its orders still reach the drones
    overlay.site["shapes"]["large"] = overlay.shape | {"cores": 8, "price": 0.02}
    narrow, wide = overlay.submit(count=4), overlay.submit("request_cpus = 8")
    overlay.start()
    overlay.says("cannot edit jobs")
    overlay.finished(narrow, 4)
    overlay.finished(wide)
    overlay.finished(overlay.submit())
    # The lab's schedd may stall for a while, of which the daemon rightly warns.
    assert overlay.log.count("WARNING") - overlay.log.count("WARNING no schedd answers") == 1
