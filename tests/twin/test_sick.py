import random
from typing import get_args

import pytest

from overlay.model.resources import Resources
from overlay.model.sickness import Symptom
from overlay.model.site import Shape
from overlay.twin.records import Attempt, DroneRecord
from overlay.twin.sick import Screening
from overlay.twin.traces.trace import TraceJob


@pytest.mark.parametrize("plant", [None, *get_args(Symptom)])
def test_planted_nodes_are_found_and_a_broken_user_condemns_none(plant):
    chance, jobs, drones, attempts = random.Random(1), [], [], []
    for serial in range(200):
        name, at = f"twin.hpc.s.{serial:010x}", serial // 8 * 7200
        drones.append(DroneRecord(name, "hpc", "s", at, at, at + 7000))
        for step in range(12):
            owner = "broken" if serial % 8 == 0 and step < 6 else chance.choice("ab")
            start, took_s = at + 30 + step * 540, 1 if owner == "broken" else chance.uniform(400, 500)
            attempts.append(Attempt(len(jobs), name, start, start + took_s, "done"))
            jobs.append(TraceJob(id=str(len(jobs)), submit_s=at, runtime_s=took_s, cores=1, owner=owner))
    failing = {index for index, job in enumerate(jobs) if job.owner == "broken"}
    shape = Shape(site="hpc", name="s", size=Resources(4), walltime_s=7200, usable_s=7000)
    seen = Screening(jobs, failing, {"hpc/s": shape}, cycle_s=30, plant=plant).run(drones, attempts)
    assert (seen.drones, seen.flagged) == (200, 0)
    if plant is None:
        assert seen.braked >= 20
    else:
        assert 2 * sum(each.found_at is not None for each in seen.plants) > len(seen.plants)
