from collections import Counter

import pytest
from cobald.controller.linear import LinearController
from msgspec.structs import replace

from overlay.lab.waiting import wait_for
from overlay.model.drone import State
from overlay.policy.decide import decide
from overlay.policy.registry import POLICIES
from tests.builders import HOUR, NOW, a_drone, a_site, a_snapshot, about, jobs, launched, retired, running

TWO = [a_site("a", limits={"cores": 40}), a_site("b", price=0.05, limits={"cores": 40})]


def plan(policy, *given, options=None, **named):
    snapshot = a_snapshot(*given, policy=policy, **named)
    return decide(replace(snapshot, policy=replace(snapshot.policy, options=options or {})))


@pytest.mark.parametrize("policy", POLICIES)
def test_a_job_that_has_waited_an_hour_gets_a_drone(policy):
    assert "b/node" in launched(plan(policy, [jobs(waited_s=HOUR, shapes=("b/node",))], TWO))


def test_cobald_is_blind_to_the_queue_and_follows_the_real_controller(monkeypatch):
    assert launched(plan("cobald")) == launched(plan("cobald", [jobs(400)])) == ["hpc/node"]
    past = {"memory": {"at": NOW - 240, "hpc/node": 8}}
    grown = plan("cobald", drones=[a_drone(used=4), a_drone(used=4)], **past)
    assert (grown.memory["hpc/node"], len(grown.launches)) == (16, 2)
    drones = [a_drone(used=2), a_drone()]
    assert retired(plan("cobald", drones=drones, **past)) == {drones[1].name}
    monkeypatch.setattr(LinearController, "regulate", lambda self, _: setattr(self.target, "demand", 20))
    assert len(plan("cobald").launches) == 5


def test_cobald_does_not_wind_up_against_a_limit():
    full = plan("cobald", sites=[a_site(limits={"drones": 1})], drones=[a_drone(used=4)], memory={"hpc/node": 900})
    assert full.memory["hpc/node"] == 8


def test_cobald_runs_jobs_live(overlay):
    overlay.config["policy"] = {"name": "cobald", "options": {"cores_per_minute": 60, "idle_minutes": 5}}
    overlay.site["limits"] = {"cores": 8}
    overlay.start()
    wait_for(lambda: overlay.drones("serving"), "a drone that senses demand")
    cluster = overlay.submit_gated(count=8)
    overlay.wait_for_starts(8)
    overlay.open_gate()
    overlay.finished(cluster, 8)
    overlay.says("told to go: the controller's demand is")


def test_glidein_splits_jobs_evenly_keeps_a_share_pending_and_retires_early():
    first = plan("glidein", [jobs(48)], TWO)
    assert (Counter(launched(first)), first.launches[0].idle_exit_s) == ({"a/node": 2, "b/node": 2}, 1200)
    assert launched(plan("glidein", [jobs(48)], TWO, [a_drone(State.PENDING, "a") for _ in range(2)])) == ["b/node"] * 2
    old, young = a_drone(used=1, age_s=HOUR - 600), a_drone(used=1)
    assert retired(plan("glidein", drones=[old, young], options={"retire_minutes": 10})) == {old.name}


def test_static_keeps_its_share_at_the_cheapest_sites():
    made = plan("static", sites=TWO, options={"share": 0.6})
    assert (Counter(launched(made)), made.launches[0].idle_exit_s) == ({"a/node": 10, "b/node": 2}, HOUR)
    fleet = [a_drone(site="a", idle_exit_s=HOUR) for _ in range(4)]
    assert launched(plan("static", [jobs(99)], TWO, fleet, options={"share": 0.25})) == ["a/node"]


def test_greedy_goes_where_drones_have_started_soonest():
    slow, quick = a_drone(site="a", used=4, age_s=900, joined_at=NOW), a_drone(site="b", used=4)
    memory = plan("greedy", sites=TWO, drones=[slow, quick]).memory
    assert launched(plan("greedy", [jobs(8)], TWO, memory=memory)) == ["b/node"] * 2


def test_round_robin_takes_turns_across_cycles():
    first = plan("round-robin", [jobs(12)], TWO)
    assert launched(first) == ["a/node", "b/node", "a/node"]
    assert launched(plan("round-robin", [jobs(1)], TWO, memory=first.memory)) == ["b/node"]


def test_easy_serves_in_order_of_arrival_by_declared_times_and_reserves_for_the_first():
    drone, sites = a_drone(jobs=running((2, 600))), [a_site(limits={"drones": 1})]
    wide = jobs(cores=4, waited_s=30, basis="declared")
    first = decide(a_snapshot([wide], sites, [drone], policy="easy"))
    assert first.orders[0].gap.for_cores == 4
    short, long = (jobs(runtime_s=time_s, basis="declared", estimate=about(60)) for time_s in (500, 700))
    later = decide(a_snapshot([short, long, wide], sites, [drone], policy="easy", memory=first.memory))
    assert set(later.waits) == {wide.id, long.id}


def test_p2eas_ranks_by_time_and_energy_and_fills_with_a_margin():
    sites = [a_site("fast", speed=2, price=0.03, busy_watts=30), a_site("frugal", busy_watts=5)]
    drones = [a_drone(site="fast", used=1), a_drone(site="frugal", used=1)]

    def route(**options):
        snapshot = a_snapshot([jobs(runtime_s=3000, basis="declared", estimate=about(300))], sites, drones, "p2eas")
        return decide(replace(snapshot, policy=replace(snapshot.policy, options=options))).routes[0]

    assert (route(energy=0).sites, route(time=0).sites) == (("fast",), ("frugal",))
    assert (route(time=0, margin=0.4).runtime_s, route(time=0, margin=1.9).runtime_s) == (450, 900)
