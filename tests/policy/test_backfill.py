"""Gaps, and who may fill them."""

import pytest
from msgspec.structs import replace

from overlay.model.drone import State
from overlay.model.job import RunningJob
from overlay.policy.decide import decide
from tests.builders import HOUR, NOW, a_drone, a_site, a_snapshot, jobs, running
from tests.policy.test_placement import WATTS, declaring, with_settings

REFUSED = [
    pytest.param({"taking_s": 900}, {}, {}, id="its bound is too long"),
    pytest.param({"may_guess": False}, {}, {}, id="its owner forbids guessing"),
    pytest.param({"least_s": 20}, {}, {}, id="it was a filler before"),
    pytest.param({}, {"fill_kwh": 0.0003}, {}, id="it would use too much energy"),
    pytest.param({}, {}, {"backfill": False}, id="backfill is off"),
    pytest.param({}, {}, {"prediction": False}, id="prediction is off"),
]


def gap_of(plan):
    return next((order.gap for order in plan.orders if order.gap), None)


def fills(kind, job, shape, settings):
    """Whether a job that declares 50 minutes, and takes 2, is sent into a gap of 10."""
    site = a_site(limits={"drones": 1}, **WATTS | {"fill_kwh": 0.001} | shape)
    waiting, memory = [declaring(3000, **{"taking_s": 120} | job)], {}
    if kind == "end":
        drone = a_drone(age_s=HOUR - 630, jobs=running((1, 500)))
    elif kind == "drain":
        drone = a_drone(State.DRAINING, retiring="told to", jobs=running((1, 600)))
    else:
        drone = a_drone(jobs=running((1, 600)))
        memory = decide(a_snapshot([wide := declaring(900, cores=4)], [site], [drone])).memory
        waiting.append(wide)
    plan = decide(with_settings(a_snapshot(waiting, [site], [drone], memory=memory), **settings))
    route = next((route for route in plan.routes if route.job_class == waiting[0].id), None)
    fits = route is not None and route.runtime_on("hpc/node") <= 600
    assert fits == (waiting[0].id not in plan.waits), "the route must say what the plan counts on"
    return fits and "hpc/node" in route.fills


@pytest.mark.parametrize("kind", ["end", "drain", "reservation"])
def test_a_short_job_fills_each_kind_of_gap(kind):
    assert fills(kind, {}, {}, {})


@pytest.mark.parametrize("kind", ["end", "drain", "reservation"])
@pytest.mark.parametrize(("job", "shape", "settings"), REFUSED)
def test_a_job_is_refused_a_gap(kind, job, shape, settings):
    assert not fills(kind, job, shape, settings)


def test_a_reservation_never_moves_and_ends_with_its_job():
    site, drone = a_site(limits={"drones": 1}), a_drone(jobs=running((1, 300), (2, 600)))
    snapshot = a_snapshot([declaring(900, cores=4)], [site], [drone])
    gap = gap_of(first := decide(snapshot))
    assert (gap.for_cores, gap.ends_at) == (4, pytest.approx(NOW + 600, abs=1))
    slower = replace(drone, jobs=running((1, 300), (2, 2000)))
    later = replace(snapshot, now=NOW + 500, drones=(slower,), memory=first.memory)
    assert gap_of(decide(later)) == gap
    assert gap_of(decide(replace(later, jobs=()))) is None
    started = a_drone(name=drone.name, jobs=(RunningJob(4, NOW + 400, NOW + 900, NOW + 900),))
    assert gap_of(decide(replace(later, drones=(started,)))) != gap, "the next wide job gets a reservation of its own"


@pytest.mark.parametrize(("waited_h", "thrifty", "gaps"), [(0, False, 2), (1.9, True, 0), (2.1, True, 1)])
def test_while_all_is_full_and_waiting_has_a_price_cores_are_gathered_late_and_few(waited_h, thrifty, gaps):
    wide = [declaring(900, cores=cores, waited_s=waited_h * HOUR) for cores in (3, 4)]
    drones = [a_drone(jobs=running((2, 300), (1, 600))) for _ in range(4)]
    plan = decide(a_snapshot(wide, [a_site(limits={"drones": 4})], drones, thrifty=thrifty))
    assert sum(order.gap is not None for order in plan.orders) == gaps


def test_no_cores_are_gathered_for_a_job_whose_own_drone_comes_sooner():
    drones = [a_drone(jobs=running((1, 1500))), a_drone(State.BOOTING)]
    assert gap_of(decide(a_snapshot([declaring(900, cores=4, waited_s=600)], drones=drones))) is None


def test_a_drone_that_drains_to_meet_a_limit_takes_no_filler():
    drone = a_drone(State.DRAINING, retiring="over the limit", jobs=running((1, 600)))
    assert gap_of(decide(a_snapshot([jobs()], [a_site(limits={"cores": 2})], [drone]))) is None
    assert gap_of(decide(a_snapshot([jobs()], drones=[drone]))).ends_at == NOW + 600


def test_a_drone_that_gathers_cores_is_not_drained_for_being_nearly_empty():
    sparse, others = a_drone(jobs=running((1, 600))), [a_drone(jobs=running((2, 3000))) for _ in range(2)]
    snapshot = a_snapshot([declaring(900, cores=4)], [a_site(limits={"drones": 3})], [sparse, *others])
    plan = decide(replace(snapshot, memory={sparse.name: NOW - 2 * HOUR}))
    assert (gap_of(plan).for_cores, plan.drains) == (4, ())
    assert decide(replace(snapshot, jobs=(), memory={sparse.name: NOW - 2 * HOUR})).drains
