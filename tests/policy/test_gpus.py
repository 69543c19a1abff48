"""GPUs are packed and priced like cores."""

import pytest
from msgspec.structs import replace

from overlay.policy.decide import decide
from overlay.policy.overlay import bills
from tests.builders import a_drone, a_site, a_snapshot, about, jobs, launched


def with_gpus(name, cores, gpu_price):
    return a_site(name, cores=cores, gpus=2, price=0.01 + 2 * gpu_price / cores)


def learning(count):
    return jobs(id="x", count=count, gpus=1, basis="declared", runtime_s=1500, estimate=about(1200))


def test_a_drone_is_full_when_its_gpus_are():
    assert launched(decide(a_snapshot([learning(5)], [with_gpus("gpu", 16, 1.5)]))) == ["gpu/node"] * 3


def test_jobs_without_gpus_start_no_drone_that_has_them():
    sites = [with_gpus("gpu", 16, 1.5), a_site("cpu", price=0.02)]
    assert set(launched(decide(a_snapshot([jobs(count=32)], sites)))) == {"cpu/node"}


@pytest.mark.parametrize("busy", [0, 20])
def test_the_cheaper_gpu_wins_however_many_cores_share_its_price(busy):
    sites = [with_gpus("dear", 16, 1.5), with_gpus("cheap", 2, 1), a_site("cpu")]
    snapshot = a_snapshot([learning(4)], sites, [a_drone(site="cpu", used=4) for _ in range(busy)])
    money = {bill.shape: bill.money for bill in bills(snapshot, "x")}
    assert money == pytest.approx({"dear/node": 1.58 / 3, "cheap/node": 1.01 / 3})
    plan = decide(snapshot)
    assert launched(plan) == ["cheap/node"] * 2
    assert [route.sites for route in plan.routes] == [("cheap",)]


def test_an_idle_drone_is_dear_by_the_price_of_its_gpus():
    sites = [with_gpus("dear", 16, 3), with_gpus("cheap", 2, 1)]
    for site in sites:
        drone = replace(a_drone(site=site.name, worked=True), size=site.shapes[0].size)
        assert len(decide(a_snapshot([], sites, [drone])).drains) == (site.name == "dear")
