"""Real drones on two nodes, of which one is sick."""

import os

import pytest

from overlay.lab.waiting import wait_for


@pytest.fixture
def pair(overlay):
    """Each drone has a node to itself. The file `sick` holds what is run at the start of a drone on node1."""
    overlay.lab.add_node()
    overlay.sick = overlay.lab.work_dir / "sick"
    overlay.shape["options"] = {"partition": "pair", "exclusive": True}
    overlay.site["limits"] = {"drones": 2}
    del overlay.site["budget"]
    overlay.config["drone"]["setup"] = [f'[ "$SLURMD_NODENAME" != node1 ] || . {overlay.sick}']
    overlay.config["policy"] = {"name": "threshold"}
    return overlay


def test_a_black_hole_is_out_of_service_before_it_has_eaten_ten_jobs(pair):
    pair.config["cycle"] = os.environ.get("CYCLE", "1s")
    pair.sick.write_text("export _CONDOR_USER_JOB_WRAPPER=/bin/false\n")
    pair.submit("+MaxRuntime = 1800", seconds=3, count=400)
    pair.start()
    try:
        pair.says("node hpc/node1 eats jobs", 200)
    finally:
        print(
            pair.log,
            pair.lab.run(
                "condor_history", "-const", "ExitCode!=0", "-af", "ProcId", "JobCurrentStartDate", "LastRemoteHost"
            ),
            pair.lab.run("condor_status", "-af", "Name", "OverlayHost", "OverlayFailures"),
            pair.lab.run("condor_status", "-af:r", "OverlayAdmits"),
        )
