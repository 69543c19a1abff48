from msgspec.structs import replace

from overlay.model.drone import State
from overlay.policy.decide import decide
from tests.builders import HOUR, NOW, a_drone, a_shape, a_site, a_snapshot, jobs, launched, retired, running

SMALL_AND_WIDE = [a_shape(name="small"), a_shape(name="wide", cores=32, memory_mb=65536)]


def test_the_shape_that_is_filled_best_wins_and_of_equals_the_small_unless_drones_are_limited():
    few = a_site(shapes=SMALL_AND_WIDE, limits={"drones": 9})
    assert launched(decide(a_snapshot([jobs(38)], [few]))) == ["hpc/wide", "hpc/small", "hpc/small"]
    assert launched(decide(a_snapshot([jobs(38)], [a_site(shapes=SMALL_AND_WIDE)]))) == ["hpc/small"] * 10


def test_a_dearer_small_drone_beats_a_cheap_one_that_would_stand_empty():
    sites = [a_site("big", cores=64), a_site("small", price=0.05)]
    assert launched(decide(a_snapshot([jobs(3)], sites))) == ["small/node"]
    busy = [a_drone(site="big", cores=64, used=64) for _ in range(9)]
    assert launched(decide(a_snapshot([jobs(3)], sites, busy))) == ["big/node"], "others will fill it"


def test_choosy_jobs_get_the_site_that_they_need():
    sites = [a_site("a", limits={"drones": 1}), a_site("b", price=0.02)]
    plan = decide(a_snapshot([jobs(4), jobs(4, shapes=("a/node",))], sites))
    assert (launched(plan), plan.waits) == (["a/node", "b/node"], {})


def test_age_outweighs_a_better_fill_when_only_one_drone_is_left():
    sites = [a_site(shapes=SMALL_AND_WIDE, limits={"drones": 1})]
    for waited_s, shape in [(0, "hpc/small"), (3 * HOUR, "hpc/wide")]:
        waiting = [jobs(4, shapes=("hpc/small",)), jobs(cores=16, waited_s=waited_s)]
        assert launched(decide(a_snapshot(waiting, sites))) == [shape]


def test_small_drones_make_way_for_an_old_wide_job():
    sites = [a_site(shapes=SMALL_AND_WIDE, limits={"cores": 40})]
    drones = [a_drone(shape="small", used=used) for used in (4, 4, 1, 2)]
    young = decide(a_snapshot([jobs(99, shapes=("hpc/small",)), jobs(cores=32)], sites, drones))
    assert (set(launched(young)), retired(young)) == ({"hpc/small"}, set())
    old = decide(a_snapshot([jobs(99, shapes=("hpc/small",)), jobs(cores=32, waited_s=HOUR)], sites, drones))
    assert (launched(old), retired(old)) == ([], {drones[2].name, drones[3].name})


def test_an_old_job_does_not_cancel_the_drone_of_an_older_one():
    sites = [a_site(shapes=SMALL_AND_WIDE, limits={"drones": 1})]
    waiting = [jobs(waited_s=3 * HOUR), jobs(cores=32, waited_s=2 * HOUR)]
    assert not retired(decide(a_snapshot(waiting, sites, [a_drone(State.PENDING, shape="small")])))


def test_a_long_backlog_alone_drains_nothing():
    drones = [a_drone(used=4), a_drone(used=4)]
    assert not retired(decide(a_snapshot([jobs(99, waited_s=9 * HOUR)], [a_site(limits={"cores": 8})], drones)))


def test_with_a_price_on_waiting_jobs_wait_for_a_full_cheap_site_until_that_costs_more():
    sites = [a_site(limits={"cores": 8}), a_site("dear", price=0.05)]
    full = [a_drone(jobs=running(*[(1, 200)] * 4)) for _ in range(2)]

    def plan(waiting, thrifty=True):
        return decide(a_snapshot([waiting], sites, full, thrifty=thrifty))

    assert launched(plan(jobs(4), thrifty=False)) == ["dear/node"]
    assert "waiting for room at hpc/node costs" in next(iter(plan(jobs(4)).waits.values()))
    assert launched(plan(jobs(4, waited_s=13 * HOUR))) == ["dear/node"]
    assert 0 < len(plan(jobs(400)).launches) < 100, "a backlog spills, but not all of it"
    assert launched(plan(jobs(4, shapes=("dear/node",)))) == ["dear/node"]


def test_a_dear_drone_is_drained_when_the_cheap_site_has_room_unless_jobs_need_it():
    dear = a_drone(site="dear", used=2, age_s=900, price=0.05)

    def plan(waiting=(), limits=None, **rest):
        return decide(a_snapshot(waiting, [a_site(limits=limits), a_site("dear", price=0.05)], [dear], **rest))

    assert (retired(plan()), retired(plan(limits={"drones": 0}))) == ({dear.name}, set())
    assert retired(plan(memory=plan([jobs(shapes=("dear/node",))]).memory)) == set()


def test_a_stuck_drone_is_backed_up_when_the_wait_costs_more_than_the_dearer_site():
    def plan(pending_s, *others):
        dear_s = max([1.3 * (NOW - other.requested_at) for other in others], default=0)
        sites = [a_site("slow", start_s=1.3 * pending_s), a_site("dear", price=0.05, start_s=dear_s)]
        stuck = a_drone(State.PENDING, site="slow", age_s=pending_s, job_class="x")
        return decide(a_snapshot([jobs(4, waited_s=pending_s, id="x")], sites, [stuck, *others]))

    assert launched(plan(400)) == []
    assert (launched(plan(HOUR)), retired(plan(HOUR))) == (["dear/node"], set())
    for age_s in (10, 1000):
        both = plan(HOUR, a_drone(State.PENDING, site="dear", age_s=age_s))
        assert (launched(both), retired(both)) == ([], set()), "both keep their places in the queues"
    assert len(plan(HOUR, a_drone(site="dear")).cancels) == 1


def test_a_drone_that_stays_nearly_empty_is_drained_if_others_have_room():
    sparse, roomy = a_drone(used=1, walltime_s=9 * HOUR), a_drone(cores=8, used=4, walltime_s=9 * HOUR)
    first = decide(snapshot := a_snapshot(drones=[sparse, roomy]))
    assert (retired(first), first.memory) == (set(), {sparse.name: NOW})
    later = replace(snapshot, now=NOW + HOUR, memory=first.memory)
    assert retired(decide(later)) == {sparse.name}
    assert retired(decide(replace(later, drones=(sparse, a_drone(used=2))))) == set()
