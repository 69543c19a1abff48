from overlay.policy.decide import decide
from tests.builders import HOUR, a_site, a_snapshot, jobs, launched

SITES = [a_site("cheap", limits={"drones": 0}), a_site("dear", price=0.03)]


def plan(waiting, theta):
    return decide(a_snapshot([waiting], SITES, policy="threshold", theta=theta))


def test_a_site_three_times_as_dear_needs_more_than_three_times_theta():
    assert launched(plan(jobs(6), theta=2)) == []
    assert launched(plan(jobs(7), theta=2)) == ["dear/node"]
    assert launched(plan(jobs(11), theta=2)) == ["dear/node"] * 2


def test_the_last_jobs_get_a_drone_after_an_hour():
    assert "too few jobs" in next(iter(plan(jobs(waited_s=HOUR - 1), theta=2).waits.values()))
    assert launched(plan(jobs(waited_s=HOUR), theta=2)) == ["dear/node"]
