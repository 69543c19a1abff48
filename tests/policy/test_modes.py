import msgspec
import pytest
from msgspec.structs import replace

from overlay.model.drone import State
from overlay.model.mode import Reducible
from overlay.model.plan import Plan, Route
from overlay.model.resources import Resources
from overlay.model.snapshot import ForeignSlot, checked
from overlay.model.workflow import Standing
from overlay.policy.decide import decide
from overlay.policy.modes import with_modes
from overlay.policy.registry import POLICIES
from tests.builders import HOUR, NOW, a_drone, a_site, a_snapshot, about, jobs, launched


def due_in(first_s, last_s=None, **rest):
    terms = Reducible(runtime=0.25, first_deadline=NOW + first_s, last_deadline=NOW + (last_s or first_s))
    return jobs(**{"id": "j", "runtime_s": 2000, "basis": "declared", "reducible": terms} | rest)


def is_reduced(job, **rest):
    return bool(decide(a_snapshot([job], **rest)).reductions)


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_reduces_only_a_job_that_would_be_late_and_tells_the_drones_its_time(policy):
    plain = decide(a_snapshot([replace(due_in(2100), reducible=None)], policy=policy))
    assert decide(a_snapshot([due_in(2100)], policy=policy)) == plain
    late = decide(a_snapshot([due_in(1900)], policy=policy))
    assert [step.job_class for step in late.reductions] == ["j"]
    assert [route.runtime_on("hpc/node") for route in late.routes] == [500]


def test_the_choice_follows_the_wait_for_a_drone():
    slow = [a_site(start_s=1000)]
    assert is_reduced(due_in(2500), sites=slow)
    assert not is_reduced(due_in(2500), sites=slow, drones=[a_drone(State.PENDING, age_s=900)])
    assert not is_reduced(due_in(2500), sites=slow, drones=[a_drone(used=4)])
    assert is_reduced(due_in(2500), sites=slow, drones=[a_drone(age_s=HOUR - 1000)])
    assert not is_reduced(due_in(2500), sites=slow, foreign=(ForeignSlot(kind="ours", free=Resources(1, 999, 999)),))
    assert not is_reduced(due_in(2500), sites=[*slow, a_site("quick")])
    assert is_reduced(due_in(2500), sites=[*slow, a_site("quick", closed="it is down")])


def test_a_prediction_counts_before_the_declared_time_and_a_default_time_not_at_all():
    assert not is_reduced(due_in(1000, estimate=about(600)))
    assert is_reduced(due_in(1000, estimate=about(600)), sites=[a_site(speed=0.5)])
    assert not is_reduced(due_in(600, estimate=about(600)))
    assert is_reduced(due_in(550, estimate=about(600)))
    assert not is_reduced(due_in(100, basis="assumed"))
    assert is_reduced(due_in(-1, basis="assumed"))


def test_a_node_counts_the_rest_of_its_workflow():
    assert not is_reduced(due_in(5000, standing=Standing(tail_s=4000)))
    assert is_reduced(due_in(5000, standing=Standing(tail_s=6000)))


def test_of_one_class_only_the_late_are_reduced_and_all_keep_the_full_time():
    plan = decide(a_snapshot([due_in(1900, 2100, count=2)], policy="threshold"))
    assert ([step.due_before for step in plan.reductions], plan.routes) == ([NOW + 2030], ())


def test_a_job_that_the_policy_sends_to_a_slow_site_is_reduced():
    sites, drones = [a_site("fast"), a_site("slow", speed=0.5)], [a_drone(site="fast"), a_drone(site="slow")]
    snapshot = a_snapshot([due_in(1000, estimate=about(600))], sites, drones)

    def sent_to(site):
        return with_modes(
            snapshot, lambda _: Plan(routes=(Route(job_class="j", runtime_s=9, sites=(site,), reason=""),))
        )

    assert (len(sent_to("fast").reductions), len(sent_to("slow").reductions)) == (0, 1)


def test_a_guess_is_backed_by_the_reduced_time():
    guess = Route(job_class="j", runtime_s=100, guess_within_s={"hpc/node": 300}, reason="")
    assert with_modes(a_snapshot([due_in(100)]), lambda _: Plan(routes=(guess,))).routes[0].safe_s == {"hpc/node": 500}


def test_a_job_that_fits_only_when_reduced_gets_a_drone_and_is_not_put_off():
    plan = decide(a_snapshot([due_in(99 * HOUR, runtime_s=2 * HOUR, deadline=NOW + 99 * HOUR)]))
    assert (launched(plan), plan.timetable) == (["hpc/node"], None)
    assert msgspec.json.decode(msgspec.json.encode(plan), type=Plan).reductions == plan.reductions != ()


def test_jobs_that_cannot_be_told_stay_whole_and_an_owners_route_keeps_its_time():
    assert not is_reduced(due_in(100, routable=False))
    assert not is_reduced(due_in(100, stale=True))
    assert not is_reduced(due_in(100), stale="the collector is silent")
    plan = decide(a_snapshot([due_in(100, routable=False, own_route=True)]))
    assert (len(plan.reductions), plan.routes) == (1, ())


def test_a_snapshot_keeps_the_terms():
    snapshot = a_snapshot([due_in(100)])
    assert checked(msgspec.json.decode(msgspec.json.encode(snapshot))) == snapshot
