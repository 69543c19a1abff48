"""The learner's parts, with a real store and predictor, and no pool."""

import asyncio
import time
from itertools import count
from unittest.mock import AsyncMock, Mock

import pytest
import yaml
from msgspec.structs import replace

from overlay.daemon import learner as learning
from overlay.daemon import observer as observing
from overlay.daemon.fleet import Fleet
from overlay.daemon.historian import TRIES, Historian
from overlay.daemon.learner import Learner
from overlay.daemon.observer import Observer
from overlay.daemon.predictions import LASTS_CYCLES, Forecast, Predictions, replayed
from overlay.model.drone import Outcome, State
from overlay.model.history import JobRun, Submission
from overlay.model.lifecycle import Listed, Phase
from overlay.model.plan import Gap, Order, Plan, Route
from overlay.pool.client import PoolError
from overlay.pool.messages import PoolView
from overlay.predict.predictor import Predictor
from overlay.setup import load_setup
from overlay.store.runs import Runs
from overlay.store.store import Store
from tests.builders import HOUR, NOW, a_drone, jobs

ANN = Submission(owner="ann")


def a_run(n, submission=ANN, ran_s=100, started_at=NOW - HOUR, **rest):
    ended_at = ran_s and started_at + ran_s
    return JobRun(job=f"s#{n}.0#1", submission=submission, started_at=started_at, ended_at=ended_at, **rest)


@pytest.fixture
def setup(tmp_path):
    node = {"cores": 4, "memory": "8GiB", "walltime": "1h", "watts": {"idle": 10, "busy": 30}}
    site = {"backend": "slurm", "shapes": {"node": node}, "carbon": {"file": "grid.csv", "column": "de"}}
    config = {"name": "lab", "state": "sqlite:///state.db", "pool": {"collector": "cm.invalid"}, "sites": {"hpc": site}}
    (path := tmp_path / "overlay.yaml").write_text(yaml.safe_dump(config))
    return load_setup(path, credentials=False)


@pytest.fixture
def fleet(setup):
    with Store(setup.state_file, write=True) as store:
        yield Fleet(store)


@pytest.fixture
def warnings():
    return {}


@pytest.fixture
async def cycle_until(setup, fleet, warnings):
    """The view is stale, so the learner asks no pool."""
    learner = Learner(setup, fleet, warnings.__setitem__)
    task = asyncio.create_task(learner.run())

    async def cycle_until(condition, **view):
        async with asyncio.timeout(60):
            while not condition(forecast := await learner.forecast(PoolView(stale="away", **view))):
                await asyncio.sleep(0.01)
        return forecast

    yield cycle_until
    task.cancel()
    await asyncio.wait([task])


async def test_measured_energy_is_shared_whether_runs_come_before_or_after_it(fleet, cycle_until):
    def energy():
        return {run.job[2]: (round(run.joules), run.energy_source) for run in Runs(fleet.store).all()}

    fleet.add(drone := a_drone(State.ENDED, started_at=NOW - HOUR, ended_at=NOW - HOUR + 100), NOW)
    there = {"drone": drone.name, "shape": drone.shape_key}
    await cycle_until(lambda _: energy() == {"1": (3000, "modelled")}, cut_short=(a_run(1, cpu_s=100, **there),))
    fleet.keep_energy(drone.name, 12_000, "rapl")
    fleet.keep_log(drone.name, "", NOW)
    await fleet.flush()
    await cycle_until(lambda _: energy() == {"1": (6000, "rapl")})
    shared = {"1": (6000, "rapl"), "2": (2000, "rapl")}
    await cycle_until(lambda _: energy() == shared, cut_short=(a_run(2, cpu_s=0, **there),))
    assert fleet.store.story(drone.name).drone.joules == 12_000


async def test_planning_goes_on_without_estimates_while_prediction_fails(fleet, cycle_until, warnings, monkeypatch):
    Runs(fleet.store).add([a_run(n) for n in range(5)])
    view = {"submissions": {"c": ANN}, "running": (a_run(9, ran_s=None, started_at=time.time(), drone="d"),)}
    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "estimates", lambda *_: 1 / 0)
        forecast = await cycle_until(lambda _: warnings.get("prediction"), **view)
    assert (forecast.estimates, len(forecast.jobs["d"])) == ({"c": None}, 1)
    await cycle_until(lambda forecast: forecast.estimates["c"], **view)
    assert warnings["prediction"] is None


async def test_a_failing_training_is_one_trouble_until_it_has_worked(fleet, cycle_until, warnings, monkeypatch):
    said = []  # what the log showed at each try

    def train(lesson, real=learning.train):
        said.append(warnings.get("training"))
        return real(lesson) if len(said) == 3 else 1 / 0

    monkeypatch.setattr(learning, "RETRY_CYCLES", 0)
    monkeypatch.setattr(learning, "train", train)
    Runs(fleet.store).add([a_run(n) for n in range(120)])
    await cycle_until(lambda _: len(said) == 3 and warnings["training"] is None)
    assert said[0] is None and "training failed" in said[1] and said[1] == said[2]


async def test_a_history_that_cannot_be_stored_is_one_trouble_until_it_is(setup, fleet, monkeypatch):
    said, tries = [], []

    async def history(*_):
        return [a_run(1)], "1 0 1"

    def add(runs, found, real=Runs.add):
        tries.append(len(said))
        return real(runs, found) if len(tries) == 3 else 1 / 0

    monkeypatch.setattr(learning, "RETRY_CYCLES", 0)
    monkeypatch.setattr(learning.Pool, "schedds", lambda _: asyncio.sleep(0, ["s"]))
    monkeypatch.setattr(learning.Pool, "history", history)
    monkeypatch.setattr(Runs, "add", add)
    learner = Learner(setup, fleet, lambda topic, text: said.extend([bool(text)] * (topic == "learning")))
    task = asyncio.create_task(learner.run())
    async with asyncio.timeout(60):
        for cycle in count():
            if said[-2:] == [True, False] and len(tries) == 3:
                break
            # The schedd is asked only now and then.
            for schedd in learner._historian._schedds.values():
                schedd.stirred, schedd.rests_until = cycle % 20 == 0, 0
            await learner.forecast(PoolView())
            await asyncio.sleep(0.005)
    task.cancel()
    await asyncio.wait([task])
    assert said[said.index(True) :] == [True, True, False]


async def test_a_model_file_is_missed_only_if_there_was_one(setup, fleet, cycle_until, warnings):
    await cycle_until(lambda _: "model" in warnings)
    assert warnings["model"] is None
    fleet.notes.trained = True
    (file := setup.state_file.with_suffix(".db.model")).write_bytes(b"\0" * 99)
    await cycle_until(lambda _: "damaged" in (warnings["model"] or ""))
    file.unlink()
    await cycle_until(lambda _: "it is gone" in warnings["model"])


def test_an_estimate_stands_until_its_family_changes_or_it_ages(setup):
    predictor, other = replayed(setup, None, [a_run(n) for n in range(10)]), Submission(owner="bob")
    predictor.estimates = asked = Mock(wraps=predictor.estimates)
    predictions, view = Predictions(predictor), PoolView(submissions={"ann": ANN, "bob": other})
    first = predictions.forecast(setup, view, NOW).estimates
    predictions.ended([a_run(n, ran_s=900, started_at=NOW - 1000) for n in range(10, 30)])
    assert predictions.forecast(setup, view, NOW + 1).estimates["ann"].expected_s > 2 * first["ann"].expected_s
    predictions.forecast(setup, view, NOW + 2)
    predictions.forecast(setup, view, NOW + LASTS_CYCLES * setup.config.cycle_s)
    assert [set(call.args[0]) for call in asked.call_args_list] == [{ANN, other}, {ANN}, {other}]


def test_a_schedd_is_asked_only_when_jobs_have_left_it():
    historian = Historian()
    historian.listed(["s", "other"])

    def asked(view, answer=()):
        historian.notice(view)
        questions = []
        for question in historian.questions(HOUR):
            questions.append(question)
            historian.answered(question, set(answer), 0)
        return [(question.schedd, len(question.missed)) for question in questions]

    one, two = a_run(1, ran_s=None), a_run(2, ran_s=None)
    assert len(asked(PoolView(jobs=(jobs(3),)))) == 2
    assert asked(PoolView(jobs=(jobs(1),), running=(one, two))) == []
    assert asked(PoolView(jobs=(jobs(1),), running=(two,)), [one.job]) == [("s", 0)]
    held = [asked(PoolView(jobs=(jobs(1),))) for _ in range(TRIES + 1)]
    assert held == [[("s", 0)], *[[("s", 1)]] * (TRIES - 1), []]
    assert len(asked(PoolView())) == 2  # a job went that was never seen to run


async def passed_over(setup, fleet, plan_for, count=1):
    """The pauses after drones have waited for work in vain, each for a class of its own."""
    observer, now = Observer(fleet), time.time()
    waiting = [replace(jobs(), waiting_since=now - 1000) for _ in range(count)]
    observer.view = PoolView(jobs=tuple(waiting))
    for job in waiting:
        drone = a_drone(job_class=job.id, idle_exit_s=60, started_at=now - 70, joined_at=now - 60)
        fleet.add(drone, now)
        observer.refusals.follow(plan_for(drone), waiting, fleet.live(), now - 60)
        fleet.report(drone.name, Listed("1", Phase.ENDED, 70, outcome=Outcome.DONE), now)
    await observer.snapshot(setup, Forecast())
    return fleet.notes.health.shunned


@pytest.mark.parametrize(
    ("route", "order", "shunned"),
    [
        (None, None, True),
        ({"sites": ("hpc",)}, {"routed_only": True}, True),
        ({"sites": ("elsewhere",)}, None, False),
        ({"drones": ("another",)}, None, False),
        ({"not_before": 4_000_000_000}, None, False),
        (None, {"routed_only": True}, False),
        (None, {"gap": Gap(began_at=0, ends_at=NOW)}, False),
    ],
)
async def test_our_own_refusal_is_no_sign_of_a_mismatch(setup, fleet, route, order, shunned):
    def plan_for(drone):
        return Plan(
            routes=(Route(job_class=drone.job_class, runtime_s=60, reason="", **route),) if route else (),
            orders=(Order(drone=drone.name, reason="", **order),) if order else (),
        )

    assert bool(await passed_over(setup, fleet, plan_for)) is shunned


@pytest.mark.parametrize(("joined_s_ago", "shunned"), [(61, False), (59, True)])
async def test_only_a_drone_that_came_after_a_release_can_have_been_passed_over(setup, fleet, joined_s_ago, shunned):
    observer, now = Observer(fleet), time.time()
    job = replace(jobs(), waiting_since=now - 1000)
    observer.view = PoolView(jobs=(job,))
    drone = a_drone(job_class=job.id, idle_exit_s=58, started_at=now - 70, joined_at=now - joined_s_ago)
    fleet.add(drone, now)
    held = Route(job_class=job.id, runtime_s=60, reason="", not_before=int(now) + HOUR)
    for plan, at in (Plan(routes=(held,)), now - 900), (Plan(), now - 60), (Plan(), now - 30):
        observer.refusals.follow(plan, [job], fleet.live(), at)
    fleet.report(drone.name, Listed("1", Phase.ENDED, 70, outcome=Outcome.DONE), now)
    await observer.snapshot(setup, Forecast())
    assert bool(fleet.notes.health.shunned) is shunned


@pytest.mark.parametrize("away", [None, "the pool", "its schedd", "the daemon", "another schedd"])
async def test_no_job_is_blamed_for_a_drone_that_idled_through_an_outage(setup, fleet, away):
    observer, now = Observer(fleet), time.time()
    job = replace(jobs(), waiting_since=now - 1000)
    fleet.add(drone := a_drone(job_class=job.id, idle_exit_s=60, started_at=now - 70, joined_at=now - 60), now)
    if away != "the daemon":
        observer.view = PoolView(jobs=(replace(job, stale=away == "its schedd"), jobs(stale=away == "another schedd")))
        if away == "the pool":
            await observer.look(setup, Mock(observe=AsyncMock(side_effect=PoolError("no answer"))))
        await observer.snapshot(setup, Forecast())
    fleet.report(drone.name, Listed("1", Phase.ENDED, 70, outcome=Outcome.DONE), now)
    await observer.look(setup, Mock(observe=AsyncMock(return_value=PoolView(jobs=(job,)))))
    await observer.snapshot(setup, Forecast())
    assert bool(fleet.notes.health.shunned) is (away in (None, "another schedd"))


async def test_the_pauses_are_bounded(setup, fleet, monkeypatch):
    monkeypatch.setattr(observing, "MOST_SHUNNED", 3)
    assert len(await passed_over(setup, fleet, lambda _: Plan(), count=5)) == 3
