"""Drones of two nodes, on the real Slurm with two slurmd."""

import psutil

from overlay.lab.waiting import wait_for


def test_two_nodes_are_one_drone_that_leaves_together_and_outlives_a_node(overlay):
    lab = overlay.lab
    lab.add_node()
    overlay.config["drone"]["boot"] = "30s"
    overlay.config["drone"]["condor_config"]["UPDATE_INTERVAL"] = "6"  # a dead node's ad lasts three of these
    overlay.shape |= {"nodes": 2, "cores": 3, "options": {"partition": "pair"}}
    overlay.site["limits"] = {"cores": 11}
    overlay.start()
    assert overlay.json("probe", "hpc")["log"].count("leaving: drained") == 2

    def nodes(*more):
        return lab.run("condor_status", "-constraint", "PartitionableSlot", "-af", *more or ["OverlayNode"]).split()

    def seen():
        return overlay.json("snapshot")["drones"][0]

    too_wide = overlay.submit("request_cpus = 4")
    first = overlay.submit_gated("request_cpus = 2", count=3)
    overlay.wait_for_starts(2)
    assert lab.run("squeue", "-h", "-o", "%D %C %m").split() == ["2", "6", "8G"]
    status = overlay.json("status")["sites"]["hpc"]
    assert (status["drones"], status["cores"]) == (1, 6)
    assert [free["cores"] for free in seen()["free_by_node"]] == [1, 1]
    assert "6 of its limit of 11 cores are taken" in overlay.command("explain", first)
    assert "fits no shape" in overlay.command("explain", too_wide)
    token = lab.drone_token.read_text().split()[-1]
    ours = psutil.Process(lab.pid("slurmd")).parent().children(recursive=True)
    lines = [" ".join(p.as_dict(["cmdline"])["cmdline"] or ()) for p in ours if p.is_running()]
    assert any("srun" in line for line in lines)
    assert not any(token in line for line in lines)

    # One node has work for longer than the other's idle_exit.
    work = lab.work_dir
    (work / "long.sh").write_text(f"#!/bin/sh\nuntil [ -e {work}/end ]; do sleep 0.3; done\n")
    (work / "long.sh").chmod(0o755)
    last = lab.submit(f"executable = {work}/long.sh\nqueue")
    overlay.open_gate()
    assert len({slot.partition("@")[2] for slot in overlay.finished(first, 3)}) == 2
    wait_for(lambda: sorted(nodes("OverlayNodeIsIdle")) == ["false", "true"], "one node to be ready to leave", 90)
    overlay.wait_for_surveys(8)
    assert len(nodes()) == 2
    (name,) = [drone["name"] for drone in overlay.drones()]
    (work / "end").touch()
    overlay.finished(last)
    overlay.wait_until_empty()
    story = wait_for(lambda: (told := overlay.json("explain", name))["log"] and told, "its log")
    assert (story["drone"]["outcome"], story["log"].count("leaving: idle")) == ("done", 2)
    assert nodes() == []

    (work / "gate").unlink()
    pair = overlay.submit_gated("request_cpus = 3\njob_lease_duration = 20", count=2)
    overlay.wait_for_starts(5)
    lab.run("scontrol", "update", "nodename=node2", "state=down", "reason=broken", admin=True)
    wait_for(lambda: len(seen()["free_by_node"]) == 1, "the dead node to be no room", 120)
    assert (seen()["size"]["cores"], seen()["held_cores"], len(overlay.slurm_jobs("R"))) == (3, 6, 1)
    wait_for(lambda: len(nodes()) == 1, "its ad to be withdrawn")
    wait_for(lambda: "1" in lab.run("condor_q", str(pair), "-af", "JobStatus"), "its job to wait again", 120)
    overlay.open_gate()
    overlay.wait_for_starts(6)
    assert len(overlay.slurm_jobs()) == 3, "its job has started again on the node that is left"
    assert overlay.json("status")["sites"]["hpc"]["warnings"] == []
