"""The policy `heft`."""

from overlay.model.workflow import Standing
from overlay.policy.decide import decide
from tests.builders import a_drone, a_shape, a_site, a_snapshot, about, jobs
from tests.twin.worlds import a_job, a_world, run
from tests.twin.worlds import a_site as a_twin_site


def test_the_longest_way_goes_first_and_to_the_fastest_drone_whatever_it_costs():
    sites = [a_site(shapes=[a_shape(name="slow"), a_shape(name="fast", speed=2.0, price=0.1)], limits={"drones": 2})]
    slow, fast = a_drone(shape="slow", used=3), a_drone(shape="fast", used=3)
    leaf = jobs(estimate=about(400), waited_s=60)
    root = jobs(estimate=about(400), standing=Standing(tail_s=9000))
    routes = decide(a_snapshot([leaf, root], sites, [slow, fast], policy="heft")).routes
    assert {route.job_class: route.drones for route in routes} == {root.id: (fast.name,), leaf.id: (slow.name,)}


def test_the_twin_tells_it_each_nodes_standing_and_of_no_delay(tmp_path):
    chain = [a_job(0, 600, 1, id="a", workflow="w"), *[a_job(0, 600, 4, workflow="w", parents=("a",))] * 2]
    seen = []
    run(a_world(tmp_path, {"a": a_twin_site()}), chain, "heft", watch=lambda snapshot, *_: seen.extend(snapshot.jobs))
    assert {job.standing.stages for job in seen} == {1, 2}
    assert not any(job.allows_delay for job in seen)
