import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx

from overlay.model.drone import Outcome, State, drone_name, shape_in_name
from overlay.model.lifecycle import (
    Accepted,
    Advertised,
    Listed,
    Phase,
    Rejected,
    Retire,
    Submitting,
    Unanswered,
    Unlisted,
    advance,
)
from overlay.model.site import Budget
from overlay.policy.allowance import Allowance
from tests.builders import HOUR, NOW, a_drone, a_site

REPORTS = st.one_of(
    st.sampled_from([Submitting(), Accepted("7"), Rejected("no"), Unanswered("?"), Retire("go")]),
    st.builds(Listed, st.just("7"), st.sampled_from(Phase), st.none() | st.integers(0, 9999), st.integers(0, 8)),
    st.builds(Unlisted, st.just(150), st.booleans(), missing_s=st.integers(0, 400), never_came=st.booleans()),
    st.builds(Advertised, st.just(NOW + HOUR), st.booleans()),
)


def after(drone, *steps):
    for seconds, report in steps:
        drone = advance(drone, report, NOW + seconds)
    return drone


@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(0, 400), REPORTS), max_size=12))
def test_any_report_may_follow_any_state(steps):
    drone, now = a_drone(State.PLANNED), NOW
    for seconds, report in steps:
        now += seconds
        before, drone = drone, advance(drone, report, now)
        assert (drone.state is State.ENDED) == (drone.ended_at is not None) == (drone.outcome is not None)
        assert before.state is State.PLANNED or drone.state is not State.PLANNED, "a name could be submitted twice"
        assert not (drone.retiring and drone.state in (State.BOOTING, State.SERVING))
        assert drone.retiring == (before.retiring or drone.retiring)
        assert 0 <= drone.held_s(0, now) <= now - (drone.started_at or now) + 1e-3
        if isinstance(report, Unanswered | Advertised) or getattr(report, "phase", None) is Phase.UNKNOWN:
            assert drone.state is not State.ENDED or before.state is State.ENDED


def test_a_whole_life():
    drone, states = a_drone(State.PLANNED), []
    for seconds, report in [
        (0, Submitting()),
        (5, Listed("7", Phase.PENDING)),
        (20, Listed("7", Phase.RUNNING, 10)),
        (30, Advertised(NOW + HOUR)),
        (40, Retire("spare")),
        (900, Listed("7", Phase.ENDED, 100, outcome=Outcome.DONE)),
    ]:
        drone = advance(drone, report, NOW + seconds)
        states.append(drone.state)
    assert states == ["submitted", "pending", "booting", "serving", "draining", "ended"]
    assert drone.held_s(0, NOW + 900) == 100, "charged for what the site says, not until we noticed"


def test_a_drone_counts_until_its_site_has_freed_it():
    assert after(a_drone(), (0, Listed("7", Phase.LEAVING, 60))).state is State.DRAINING


def test_a_draining_drone_that_is_requeued_stays_marked_for_removal():
    drone = after(a_drone(), (0, Retire("spare")), (1, Listed("7", Phase.PENDING)))
    assert (drone.state, drone.retiring) == (State.PENDING, "spare")


def test_an_unanswered_submission_counts_for_its_grace_period_and_no_longer():
    unsure = after(a_drone(State.PLANNED), (0, Submitting()), (0, Unanswered("timed out")), (1, Unlisted(150)))
    assert after(unsure, (150, Unlisted(150, missing_s=149))).state is State.SUBMITTED
    lost = after(unsure, (152, Unlisted(150, missing_s=151, never_came=True)))
    assert (lost.outcome, lost.held_s(0, NOW + 200), lost.died_young) == (Outcome.LOST, 0, True)
    assert after(lost, (500, Listed("7", Phase.RUNNING, 5))).state is State.BOOTING


def test_one_listing_without_a_drone_does_not_end_it():
    drone = after(
        a_drone(), (0, Unlisted(150)), (10, Listed("7", Phase.RUNNING, 70)), (60, Unlisted(150, missing_s=60))
    )
    assert drone.state is State.SERVING


def test_a_drone_that_keeps_reporting_to_the_pool_outlives_its_absence_at_the_site():
    steps = [(s, r) for s in range(0, 600, 60) for r in (Advertised(None), Unlisted(150, advertised=True, missing_s=s))]
    assert after(a_drone(), *steps, (660, Unlisted(150, advertised=True, missing_s=120))).state is State.SERVING


def test_a_drone_that_lived_and_was_purged_unseen_is_charged_the_most_it_can_have_cost():
    drone = after(a_drone(State.PENDING), (5 * HOUR, Unlisted(150)), (5 * HOUR + 30, Unlisted(150, missing_s=30)))
    assert drone.held_s(0, NOW + 6 * HOUR) == HOUR


def test_a_requeued_drone_is_charged_for_both_runs_and_may_still_spend_a_whole_walltime():
    waiting = after(a_drone(age_s=0), (1000, Listed("7", Phase.PENDING)), (2000, Listed("7", Phase.PENDING)))
    assert waiting.held_s(0, NOW + 3 * 86400) == 1000
    again = after(waiting, (3000, Listed("7", Phase.RUNNING, 100)))
    site = replace(a_site(), budget=Budget(unit="core_hours", amount=99, starts_at=0, ends_at=2 * NOW))
    assert Allowance(site, [again], NOW + 3000).committed == approx(4 * 3500 / HOUR)
    assert after(again, (4000, Listed("7", Phase.ENDED, 500))).held_s(0, NOW + 4000) == 1500
    assert after(waiting, (4000, Listed("7", Phase.ENDED, outcome=Outcome.CANCELLED))).held_s(0, NOW + 4000) == 1000


@pytest.mark.parametrize("step_s", [-86400, -300, 86400])
def test_a_step_of_the_clock_does_not_change_what_a_site_says_that_a_drone_has_run(step_s):
    for drone in (a_drone(age_s=0), a_drone(State.PENDING, age_s=0)):
        ended = after(drone, (600 + step_s, Listed("7", Phase.ENDED, 600)))
        assert ended.held_s(NOW - HOUR, NOW + HOUR) == 600


def test_a_drone_that_is_requeued_after_the_clock_was_set_back_is_charged_its_walltime():
    assert after(a_drone(), (-86400, Listed("7", Phase.PENDING))).held_s(0, NOW) == HOUR


def test_a_drone_that_vanishes_after_the_clock_was_set_back_is_charged_its_walltime():
    drone = after(a_drone(), (-86400, Unlisted(150)), (-86370, Unlisted(150, missing_s=30)))
    assert drone.held_s(0, NOW) == HOUR


def test_the_walltime_and_preemption_are_normal_ends():
    for outcome in (Outcome.WALLTIME, Outcome.PREEMPTED, Outcome.DONE):
        assert not after(a_drone(State.BOOTING), (0, Listed("7", Phase.ENDED, 9, outcome=outcome))).died_young
    assert after(a_drone(State.BOOTING), (0, Listed("7", Phase.ENDED, 9, outcome=Outcome.FAILED))).died_young


def test_cores_that_the_site_adds_are_counted_but_not_offered_to_jobs():
    drone = after(a_drone(cores=4), (0, Listed("7", Phase.RUNNING, 60, cores=64)))
    assert (drone.held_cores, drone.size.cores) == (64, 4)


def test_instances_and_sites_with_like_names_keep_their_drones_apart():
    name = drone_name("lab-2", "hpc", "big-node", "0123456789")
    assert shape_in_name(name, "lab-2", "hpc") == "big-node"
    assert [shape_in_name(name, *other) for other in [("lab", "hpc"), ("lab-2", "hp"), ("lab.2", "hpc")]] == [None] * 3
