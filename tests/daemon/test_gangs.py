"""Real parallel-universe jobs, under HTCondor's own dedicated scheduler."""

import copy

from click.testing import CliRunner

from overlay.cli.main import main
from overlay.lab.waiting import wait_for
from overlay.policy.gangs.fit import NEVER
from tests.client.rig import become_researcher

PARALLEL = 'universe = parallel\n+MaxRuntime = 300\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"\n'


def submit_gang(overlay, name, machines, lines="request_cpus = 4"):
    """Each member notes its start, and ends once all have started and `open_gate` has been called."""
    work = overlay.lab.work_dir
    (script := work / f"{name}.sh").write_text(
        f'#!/bin/sh\necho "$_CONDOR_PROCNO" >>{work}/{name}\n'
        f'until [ -e {work}/gate ] && [ "$(sort -u {work}/{name} | wc -l)" = "$_CONDOR_NPROCS" ]; do sleep 0.3; done\n'
    )
    script.chmod(0o755)
    return overlay.lab.submit(f"executable = {script}\n{PARALLEL}machine_count = {machines}\n{lines}\nqueue")


def members(overlay, name):
    file = overlay.lab.work_dir / name
    return sorted(file.read_text().split()) if file.exists() else []


def drones_of(overlay, cluster):
    """Once it has ended well."""
    wait_for(lambda: overlay.read(cluster, "JobStatus", "ExitCode") == ["4", "0"], f"job {cluster} to end", 240)
    return {slot.split("@")[1] for slot in overlay.read(cluster, "AllRemoteHosts")[0].split(",")}


def wait_for_recount(overlay):
    """Before it, the end of one parallel job while another waits crashes HTCondor 23.9's schedd: see docs/gangs.md."""

    def ads_sent():
        return int(overlay.lab.run("condor_status", "-schedd", "-af", "UpdateSequenceNumber"))

    before = ads_sent()
    wait_for(lambda: ads_sent() > before + 1, "the schedd to count its jobs")  # one ad may have been on its way


def hold_back(overlay, test):
    """Slurm keeps those drones pending for whose number `$n`, from 1, this shell test holds."""
    work = overlay.lab.work_dir
    count = f"n=1; until mkdir {work}/launch$n 2>/dev/null; do n=$((n + 1)); done"
    overlay.shim("sbatch", f'{count}\nif {test}; then real --begin=now+1hour "$@"; else real "$@"; fi')


def let_go(overlay):
    for job in overlay.lab.run("squeue", "--noheader", "--states=PD", "--format=%i").split():
        overlay.lab.run("scontrol", "update", f"JobId={job}", "StartTime=now", admin=True, check=False)


def test_a_part_built_gang_is_filled_outlives_the_daemon_holds_up_no_other_and_then_runs(overlay):
    overlay.site["limits"] = {"cores": 16}
    overlay.config["policy"] = {"gangs": {"backfill": "30s"}}
    hold_back(overlay, "[ $n = 2 ]")
    impossible, first = submit_gang(overlay, "impossible", 5), submit_gang(overlay, "first", 2)
    overlay.start()
    wait_for(lambda: "1 of its 2 drones at hpc has joined" in overlay.command("explain", first), "one drone", 120)
    team = {drone["name"] for drone in overlay.drones()}
    advertised = overlay.lab.run("condor_status", "-af", "DedicatedScheduler", "ParallelSchedulingGroup")
    assert advertised.split() == ["DedicatedScheduler@schedd@lab", f"lab.hpc.{first}"]
    wait_for(lambda: overlay.read(first, "OverlayReason") == ["its drones are being gathered at hpc"], "its reason")

    # The dedicated scheduler would give the slots of this one to the older job, whose Requirements they meet.
    overlay.kill()
    second = submit_gang(overlay, "second", 2)
    overlay.start()
    wait_for(lambda: len(members(overlay, "second")) == 2, "the second to start", 240)
    overlay.lab.run("condor_rm", str(impossible))
    wait_for_recount(overlay)
    overlay.open_gate()
    assert len(others := drones_of(overlay, second)) == 2
    assert others.isdisjoint(team)
    assert members(overlay, "first") == members(overlay, "impossible") == []

    # With no room for another drone, a job that declares far too little gets into the gap.
    overlay.site["limits"] = {"cores": 8}
    wait_for(lambda: len(overlay.drones()) == 2, "the drones of the second to go", 120)
    overlay.save()
    overlay.reload()
    filler = overlay.submit("+MaxRuntime = 5", seconds=3000)
    wait_for(lambda: overlay.read(filler, "JobStatus") == ["2"], "the filler to start", 120)
    assert overlay.read(filler, "RemoteHost")[0].split("@")[1] in team
    assert "ClusterId" not in overlay.read(filler, "AutoClusterAttrs")[0]

    let_go(overlay)
    assert drones_of(overlay, first) == team
    assert members(overlay, "first") == ["0", "1"]
    overlay.lab.run("condor_rm", str(filler))
    overlay.wait_until_empty()


def test_a_lost_member_is_replaced_and_a_gang_beyond_the_limits_starts_nothing(overlay):
    overlay.site["limits"] = {"cores": 12}
    job = submit_gang(
        overlay, "job", 3, "request_cpus = 2\n+WantParallelSchedulingGroups = true\njob_lease_duration = 60"
    )
    hold_back(overlay, "[ $n = 3 ]")
    overlay.start()
    wait_for(lambda: len(members(overlay, "job")) == 3, "all members to start", 240)
    huge = submit_gang(overlay, "huge", 13, "request_cpus = 1")
    wait_for(lambda: overlay.read(huge, "OverlayReason") == [NEVER], "its reason")
    said = overlay.command("explain", huge)
    assert "is idle (13 machines, each with 1 core" in said
    assert "It can never get all its drones at one site" in said
    assert "hpc/node: it needs 16 cores at once, and the site's limit is 12" in said
    overlay.lab.run("condor_rm", str(huge))
    lost, kept = overlay.drones()

    overlay.lab.run("scancel", lost["remote_id"])
    wait_for(lambda: "1 of its 2 drones at hpc has joined" in overlay.command("explain", job), "its return", 180)
    # The slots that its schedd had claimed are free for others again.
    overlay.site["limits"] = {"cores": 8}
    wait_for(lambda: overlay.slurm_jobs("PD"), "a replacement")
    overlay.save()
    overlay.reload()
    assert kept["name"] in overlay.finished(overlay.submit("+MaxRuntime = 20\nrequest_cpus = 4"))[0]

    let_go(overlay)
    overlay.open_gate()
    team = drones_of(overlay, job)
    assert (len(team), kept["name"] in team, lost["name"] in team) == (2, True, False)
    overlay.wait_until_empty()
    assert len(list(overlay.lab.work_dir.glob("launch*"))) == 3
    assert members(overlay, "huge") == []


def test_a_gang_is_given_up_at_its_deadline_runs_at_another_site_and_can_be_removed(overlay):
    overlay.config["sites"]["cheap"] = cheap = copy.deepcopy(overlay.site)
    cheap["shapes"]["node"]["price"] = 0.001
    overlay.shape["price"] = 0.5
    overlay.config["policy"] = {"name": "threshold", "gangs": {"deadline": "15s"}, "prices": {"wait": 0}}
    hold_back(overlay, '[ $n != 1 ] && case "$*" in *lab.cheap.*) true ;; *) false ;; esac')
    # The first survey of the cheap site is slow, and a gang waits for it as any job does.
    overlay.slow_down(cheap, f"! mkdir {overlay.lab.work_dir}/asked 2>/dev/null || sleep 3")
    job = submit_gang(overlay, "job", 2)
    overlay.start()
    wait_for(lambda: members(overlay, "job") == ["0", "1"], "both members to start", 240)
    assert overlay.read(job, "AllRemoteHosts")[0].count("@lab.hpc.node.") == 2
    assert "the parallel job is given up at cheap" in overlay.log

    # Adopted drones that did not know their gang would idle for as long as it may take to gather.
    overlay.kill()
    for file in overlay.lab.dir.glob("state.db*"):
        file.unlink()
    overlay.start()
    wait_for(lambda: len(overlay.drones("serving")) == 2, "its drones to be adopted")
    assert {d["job_class"] for d in overlay.json("snapshot")["drones"] if d["site"] == "hpc"} == {
        f"gang:schedd@lab#{job}"
    }
    overlay.lab.run("condor_rm", str(job))
    overlay.wait_until_empty()


def test_unlike_members_run_on_the_nodes_of_one_drone_and_a_researcher_is_told_why_another_job_never_will(
    overlay, monkeypatch, request
):
    overlay.lab.add_node()
    overlay.shape |= {"nodes": 2, "options": {"partition": "pair"}}
    overlay.site["limits"] = {"cores": 8}
    overlay.open_gate()
    job = submit_gang(overlay, "job", 1, "request_cpus = 1\nqueue\nmachine_count = 3\nrequest_cpus = 2")
    overlay.start()
    assert len(drones_of(overlay, job)) == 1
    assert members(overlay, "job") == ["0", "1", "2", "3"]
    assert "of 4 x 2 cores" in overlay.log
    huge = submit_gang(overlay, "huge", 3)
    assert "(3 machines, each with 4 cores" in overlay.command("plan")

    wait_for(lambda: overlay.read(huge, "OverlayReason") == [NEVER], "its reason")
    become_researcher(overlay.lab, monkeypatch, request)
    said = CliRunner().invoke(main, ["explain", str(huge)], catch_exceptions=False).output
    assert NEVER in said
    assert "hpc/node: it needs 16 cores at once, and the site's limit is 8" in said
    (file := overlay.lab.work_dir / "job.sub").write_text(f"executable = /bin/true\n{PARALLEL}machine_count = 2\nqueue")
    said = CliRunner().invoke(main, ["estimate", str(file)], catch_exceptions=False).output
    assert ("Parallel jobs are not estimated" in said, "start no drone" in said) == (True, False)
