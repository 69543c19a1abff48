"""A site as a pool of COBalD's."""

import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from overlay.cobald import SitePool
from overlay.config.reader import ConfigError
from overlay.lab.waiting import wait_for
from overlay.model.drone import State
from overlay.model.site import Budget
from overlay.policy.demand import follow
from tests.builders import HOUR, NOW, a_drone, a_site, a_snapshot, jobs, launched, retired
from tests.config.files import VALID, save

PIPELINE = """
pipeline:
  - !LinearController {{low_utilisation: 0.3, high_allocation: 0.7, rate: 4, interval: 0.5}}
  - !Logger {{name: changes, level: 30}}
  - {pool}
logging:
  version: 1
  disable_existing_loggers: false
  root: {{level: INFO, handlers: [console]}}
  handlers: {{console: {{class: logging.StreamHandler}}}}
"""


def start(overlay, pool):
    (file := overlay.lab.dir / "cobald.yaml").write_text(PIPELINE.format(pool=pool))
    # As in an installation without the extra `tardis`, one of whose plugins fails to load beside PyJWT 2.
    (shadow := overlay.lab.dir / "packages/cobald_tardis-0.dist-info").mkdir(parents=True, exist_ok=True)
    (shadow / "entry_points.txt").touch()
    # A shell that starts the tests in the background has them ignore SIGINT, and COBalD would inherit that.
    command = ["env", "--default-signal=INT", Path(sys.executable).with_name("cobald"), file]
    starts = overlay.log.count("is watching")
    with overlay.log_file.open("a") as log:
        overlay.process = subprocess.Popen(command, stderr=log, env=os.environ | {"PYTHONPATH": str(shadow.parent)})
    wait_for(lambda: overlay.log.count("is watching") > starts, "COBalD to start")


def test_the_real_daemon_and_controller_scale_a_site_from_zero_to_its_limit_and_back(overlay):
    overlay.site["limits"] = {"cores": 8}
    overlay.config["drone"]["idle_exit"] = "10m"
    start(overlay, f"!OverlaySite {{configuration: {overlay.save()}, site: hpc}}")
    wait_for(lambda: overlay.log.count("demand = ") > 6, "the controller to go round")
    assert not overlay.slurm_jobs()
    cluster = overlay.submit_gated(count=12)
    overlay.wait_for_starts(8)
    overlay.says("[demand=12.0, supply=8.0, utilisation=1.00, allocation=1.00]")
    wait_for(lambda: len(overlay.drones("serving")) == 2, "both drones to be stored as serving")
    assert len(overlay.slurm_jobs()) == 2

    assert overlay.stop(signal.SIGINT) == 0
    assert "stopped, leaving 2 drones" in overlay.log
    start(overlay, f"{{__type__: overlay.cobald.SitePool, configuration: {overlay.path}, site: hpc}}")
    full = overlay.log.count("supply=8")
    wait_for(lambda: overlay.log.count("supply=8") > full + 4, "the drones to be counted again")
    assert len(overlay.drones("serving")) == 2
    overlay.open_gate()
    overlay.finished(cluster, 12)
    overlay.wait_until_empty()


def test_a_pool_names_a_wrong_or_repeated_site_and_keeps_its_demand_sound(tmp_path):
    shapes = {"node": {"cores": 1, "memory": "1GiB", "walltime": "1h"}}
    sites = {"here": {"backend": "local", "limits": {"cores": 2}, "shapes": shapes}}
    (path := tmp_path / "overlay.yaml").write_text(
        yaml.safe_dump({"name": "a", "pool": {"collector": "cm"}, "sites": sites})
    )
    with pytest.raises(ConfigError, match='Did you mean "here"'):
        SitePool(str(path), "her")
    pool = SitePool(str(path), "here")
    with pytest.raises(ConfigError, match="two of COBalD's pools"):
        SitePool(str(path), "here")
    pool.demand = -3
    assert (pool.demand, pool.supply, pool.utilisation, pool.allocation) == (0, 0, 0, 0)
    pool.demand = 5
    pool.demand = math.nan
    assert pool.demand == 5


def test_a_demand_that_fell_while_the_pool_could_not_be_seen_drains_nothing(tmp_path):
    pool, drone = SitePool(str(save(tmp_path, VALID)), "hpc"), a_drone(used=4)
    plans = []
    for stale in ("the collector is away", "the collector is away", None, None):
        pool.demand = 0
        plans.append(pool._driver._plan(a_snapshot(drones=[drone], stale=stale)))
    assert [retired(plan) for plan in plans] == [set(), set(), set(), {drone.name}]


def test_a_demand_is_rounded_up_and_a_budget_holds_against_any():
    plan, readings = follow(a_snapshot(sites=[a_site(), a_site("other")]), {"hpc": 5})
    assert (launched(plan), readings["hpc"].utilisation) == (["hpc/node"] * 2, 0)
    budget = Budget(unit="core_hours", amount=9, starts_at=NOW - HOUR, ends_at=NOW + 99 * HOUR)
    plan, readings = follow(a_snapshot([jobs()], sites=[a_site(budget=budget)]), {"hpc": math.inf})
    assert (len(plan.launches), readings["hpc"].most_demand, readings["hpc"].utilisation) == (2, 12, 1)


def test_a_lower_demand_lets_the_cheapest_drones_go():
    busy, idle, pending = a_drone(used=3), a_drone(), a_drone(State.PENDING)
    plan, readings = follow(a_snapshot(drones=[busy, idle, pending]), {"hpc": 3})
    assert retired(plan) == {idle.name, pending.name} and not plan.launches
    assert (readings["hpc"].supply, readings["hpc"].utilisation) == (8, 3 / 8)


def test_room_that_waiting_jobs_are_about_to_take_counts_as_used():
    _, readings = follow(a_snapshot([jobs(3)], drones=[a_drone()]), {"hpc": 4})
    assert (readings["hpc"].utilisation, readings["hpc"].allocation) == (3 / 4, 3 / 4)
