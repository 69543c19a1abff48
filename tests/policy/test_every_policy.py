"""What holds for each policy that provisions from the queue."""

import gc

import msgspec
import pytest

from overlay.model.drone import State
from overlay.model.plan import Plan
from overlay.model.resources import Resources
from overlay.model.snapshot import ForeignSlot, Snapshot
from overlay.policy.decide import decide
from tests.builders import HOUR, a_drone, a_site, a_snapshot, jobs, launched, retired


@pytest.fixture(params=["overlay", "threshold"])
def plan(request):
    return lambda *given, **named: decide(a_snapshot(*given, policy=request.param, **named))


def test_it_scales_from_zero_and_back_on_the_queue_alone(plan):
    assert plan() == Plan()
    assert launched(plan([jobs(9)])) == ["hpc/node"] * 3
    pending = a_drone(State.PENDING)
    assert [step.drone for step in plan(drones=[pending]).cancels] == [pending.name]


@pytest.mark.parametrize(
    "job",
    [jobs(runtime_s=HOUR), jobs(cores=5), jobs(memory_mb=8193), jobs(gpus=1), jobs(disk_mb=101), jobs(shapes=("x/y",))],
)
def test_no_drone_is_launched_for_a_job_that_outlasts_or_outgrows_it(plan, job):
    made = plan([job], [a_site(disk_mb=100)])
    assert (made.launches, made.waits) == ((), {job.id: "no shape takes them"})


def test_memory_can_be_what_fills_a_drone(plan):
    assert len(plan([jobs(4, memory_mb=4096)]).launches) == 2


@pytest.mark.parametrize("state", [State.PLANNED, State.SUBMITTED, State.PENDING, State.BOOTING, State.SERVING])
def test_jobs_that_are_provided_for_start_nothing(plan, state):
    assert plan([jobs(4)], drones=[a_drone(state)]) == Plan()
    assert len(plan([jobs(5)], drones=[a_drone(state)]).launches) == 1


def test_a_drone_near_its_end_is_no_room_for_a_long_job(plan):
    old = a_drone(age_s=HOUR - 600)
    assert plan([jobs(runtime_s=300)], drones=[old]).launches == ()
    assert launched(plan([jobs(runtime_s=1800)], drones=[old])) == ["hpc/node"]


def test_a_drone_that_the_collector_misses_is_neither_room_nor_killed(plan):
    made = plan([jobs()], drones=[a_drone(kind=None)])
    assert (launched(made), retired(made)) == (["hpc/node"], set())


def test_free_slots_of_other_machines_count_if_they_match(plan):
    foreign = (ForeignSlot(kind="desk", free=Resources(8, 8192, 999)),)
    assert plan([jobs(8, kinds=("desk",))], foreign=foreign).launches == ()
    assert len(plan([jobs(8)], foreign=foreign).launches) == 2
    static = (ForeignSlot(kind="desk", free=Resources(8, 8192, 999), partitionable=False),)
    assert len(plan([jobs(2, kinds=("desk",))], foreign=static).launches) == 1


def test_the_newest_spare_drones_are_cancelled(plan):
    old, new = a_drone(State.PENDING, age_s=90), a_drone(State.PENDING, age_s=10)
    assert retired(plan([jobs(3)], drones=[new, old])) == {new.name}


def test_jobs_of_a_silent_schedd_keep_their_drones_and_start_none(plan):
    made = plan([jobs(40, stale=True)], drones=[a_drone(State.PENDING)])
    assert (made.launches, retired(made)) == ((), set())


def test_a_stale_view_launches_and_cancels_nothing(plan):
    assert plan([jobs()], stale="down").launches == ()
    assert plan(drones=[a_drone(State.PENDING)], stale="down").cancels == ()


def test_free_and_cheap_sites_fill_first(plan):
    sites = [
        a_site("dear", price=0.02),
        a_site("cheap", limits={"cores": 8}),
        a_site("free", price=0, limits={"drones": 1}),
    ]
    assert launched(plan([jobs(16)], sites)) == ["free/node", "cheap/node", "cheap/node", "dear/node"]


def test_a_standing_minimum_is_kept_renewed_and_lowered(plan):
    sites = [a_site(min_drones=2)]
    assert [launch.standing for launch in plan(sites=sites).launches] == [True, True]
    assert len(plan([jobs(8)], sites).launches) == 2, "standing drones take waiting jobs too"
    kept = [a_drone(standing=True), a_drone(State.PENDING, standing=True)]
    assert plan(sites=sites, drones=kept) == Plan()
    assert len(retired(plan(sites=[a_site(min_drones=1)], drones=kept))) == 1
    worn = a_drone(standing=True, age_s=HOUR - 100)
    made = plan(sites=sites, drones=[kept[0], worn])
    assert (retired(made), len(made.launches)) == ({worn.name}, 1)


def test_a_restarted_job_is_routed_to_a_longer_drone(plan):
    job = jobs(runtime_s=3000, basis="restarted")
    assert [(route.job_class, route.runtime_s) for route in plan([job, jobs()]).routes] == [(job.id, 3000)]


def test_a_saved_snapshot_gives_the_same_plan():
    snapshot = a_snapshot([jobs(9), jobs(2, cores=3)], drones=[a_drone(used=1), a_drone(State.PENDING)])
    plan = decide(msgspec.json.decode(msgspec.json.encode(snapshot), type=Snapshot))
    assert plan.launches
    assert msgspec.json.decode(msgspec.json.encode(plan), type=Plan) == decide(snapshot)


def test_a_plan_leaves_nothing_that_only_a_collection_of_garbage_would_free(plan):
    given = {"drones": [a_drone(), a_drone(State.PENDING)]}
    plan([jobs(30)], **given)  # which may import
    gc.collect()
    gc.disable()
    try:
        assert plan([jobs(30)], **given).launches
        assert gc.collect() == 0
    finally:
        gc.enable()
