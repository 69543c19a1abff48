"""From a snapshot to the board, and from there to where and when new jobs would run."""

import msgspec
import pytest
from msgspec.structs import replace

from overlay.client.projection import project
from overlay.daemon.notices import board_of, reasons
from overlay.model.signal import Curve
from overlay.model.site import Budget
from overlay.policy.decide import decide
from overlay.pool.board import packed
from overlay.pool.messages import NO_SHAPE, Interest
from tests.builders import HOUR, NOW, a_drone, a_site, a_snapshot, about, jobs, running

INTEREST = Interest(instance="lab", offers={}, default_runtime_s=600)
SPENT = Budget(unit="money", amount=4321, spent=4321, starts_at=NOW - HOUR, ends_at=NOW + 9 * HOUR)


def projected(new, sites, waiting=(), drones=(), **rest):
    board = board_of(a_snapshot(waiting, sites, drones, **rest), INTEREST, {})
    return project(board, a_snapshot([new], sites).jobs, NOW)


def test_the_cheaper_site_fills_first_and_both_run_in_rounds():
    sites = [a_site(name, limits={"cores": 8}, price=price, start_s=60) for name, price in (("dear", 2), ("cheap", 1))]
    assert list(projected(jobs(8), sites)[0]) == ["cheap/node"]
    shares, _ = projected(jobs(40), sites)
    cheap, dear = shares["cheap/node"], shares["dear/node"]
    assert (cheap.jobs, dear.jobs, cheap.kwh) == (24, 16, None)
    assert (cheap.starts_at - NOW, cheap.ends_at - NOW, dear.ends_at - NOW) == (60, 1860, 1260)
    assert (cheap.money, dear.money) == pytest.approx((4, 16 / 3))
    assert list(projected(jobs(40), sites, thrifty=True)[0]) == ["cheap/node"]


def test_memory_running_jobs_and_the_queue_all_take_room():
    sites = [a_site(limits={"cores": 4}, start_s=60)]

    def times(new, **rest):
        share = projected(new, sites, **rest)[0]["hpc/node"]
        return round(share.starts_at - NOW), round(share.ends_at - NOW)

    assert times(jobs(4, memory_mb=4096)) == (60, 1260)
    assert times(jobs(4), drones=[a_drone()]) == (0, 600)
    busy = [a_drone(jobs=running((4, 1000)))]
    assert times(jobs(4, estimate=about(100)), drones=busy) == (1000, 1100)
    assert times(jobs(4), drones=busy, waiting=[jobs(400, runtime_s=10)]) == (2000, 2600)


def test_a_delay_moves_jobs_to_the_clean_hours():
    ahead = Curve((NOW, NOW + 3 * HOUR), (800, 100))
    sites = [replace(a_site(idle_watts=10, busy_watts=10), carbon=800, carbon_ahead=ahead, pue=2)]
    snapshot = a_snapshot([jobs(6, basis="declared")], sites)
    board = board_of(replace(snapshot, policy=replace(snapshot.policy, carbon_price=1)), INTEREST, {})
    at_once, too_short, later = (
        project(board, [replace(snapshot.jobs[0], start_by=by)], NOW)[0]["hpc/node"]
        for by in (None, NOW + HOUR, NOW + 8 * HOUR)
    )
    assert (at_once.kwh, at_once.co2e_kg, too_short.co2e_kg, later.co2e_kg) == pytest.approx(
        (0.02, 0.016, 0.016, 0.002)
    )
    assert NOW + 3 * HOUR <= later.starts_at < NOW + 8 * HOUR


def test_nothing_private_is_published():
    sites = [
        a_site("a", closed="ssh: ann@login is refused"),
        a_site("b", budget=SPENT),
        a_site("c", paused="ann's key"),
    ]
    assert projected(new := jobs(), sites) == ({}, [a_snapshot([new], sites).jobs[0]])
    snapshot = a_snapshot([jobs(owner="ann", id="x")], sites)
    why = reasons(snapshot, decide(snapshot))
    assert why == {"x": "a is out of service, b is at the end of its budget, c is paused"}
    published = msgspec.json.encode(board_of(snapshot, INTEREST, {}))
    assert b"ann" not in published and b"4321" not in published


def test_reasons_follow_the_plan():
    def reason(job, limits=None, **rest):
        snapshot = a_snapshot([job], [a_site(limits=limits or {"cores": 4})], **rest)
        return reasons(snapshot, decide(snapshot))[job.id]

    assert reason(jobs(4)) == "a drone is on its way at hpc"
    assert reason(jobs(4), drones=[a_drone()]) == "there is room: the negotiator decides"
    assert reason(jobs(400)) == reason(jobs(4), drones=[a_drone(used=4)]) == "hpc is full"
    assert reason(jobs(400), {"pending": 1}) == "hpc takes no more drones until some start"
    assert reason(jobs(runtime_s=9 * HOUR, basis="declared")) == NO_SHAPE


def test_the_board_stays_small_with_many_sites_and_fine_signals():
    minutes = range(0, 48 * HOUR, 60)
    curves = (Curve(tuple(NOW + s for s in minutes), tuple(s * 7919 % (900 + n) for s in minutes)) for n in range(200))
    sites = [replace(a_site(f"s{n}"), carbon_ahead=curve) for n, curve in enumerate(curves)]
    assert len(packed(board_of(a_snapshot([], sites), INTEREST, {}))) < 150_000
