"""What the dashboard keeps and finds in the state, on both databases."""
# ruff: noqa: F811

import pytest

from overlay.daemon.live import Live
from overlay.model.drone import Outcome, State
from overlay.model.history import JobRun, Submission
from overlay.store.browse import Results, find_drones, results_since
from overlay.store.runs import Runs
from overlay.store.samples import read_samples
from overlay.web.history import Chronicle
from tests.builders import NOW, a_drone
from tests.config.files import VALID, loaded
from tests.store.conftest import database, server, state, store, used_database  # noqa: F401
from tests.web.stage import KINDS, PLAIN, Stage


async def test_means_go_by_time_and_a_year_of_them_stays_small(store, tmp_path):
    chronicle, day_s = Chronicle(Live(loaded(tmp_path, VALID))), 86400
    for day in range(-360, 0, 10):
        chronicle.add(NOW + day * day_s, NOW + (day + 10) * day_s, {"busy": 1})
        await chronicle.save(store, NOW + (day + 10) * day_s)
    assert 552 <= len(read_samples(store)) <= 560

    chronicle.add(NOW, NOW + 150, {"busy": 8})
    chronicle.add(NOW + 300, NOW + 750, {"busy": 2})
    assert [sample.busy for sample in chronicle.past("24h", NOW + 750).samples[-3:]] == [1, 4, 2]
    starts = [sample.at - NOW for sample in chronicle.past("1h", NOW + 750).samples]
    assert [at for at in starts if 100 < at < 350] == [120, 300, 330]


async def test_the_history_outlasts_a_restart_and_leaves_out_a_stale_view(tmp_path):
    async with Stage(tmp_path, PLAIN) as stage:
        stage.submit(KINDS[1], 3)
        await stage.turn()
        stage.submit(KINDS[1], 100)
        await stage.turn(stale="the collector is away")
        before = (await stage.ask("GET", "history", period="1h"))["samples"]
        await stage.stop()
        await stage.start()
        assert (await stage.ask("GET", "history", period="1h"))["samples"] == before
    assert {sample["waiting"] for sample in before} == {12}


async def test_a_drone_whose_runs_were_dropped_does_not_look_idle(tmp_path):
    async with Stage(tmp_path, PLAIN) as stage:
        for age_s in (200 * 86400, 5000):
            drone = stage.launch("campus", age_s, lived_s=1300, jobs=False)
            stage.run(drone, KINDS[1], drone.joined_at, 500)
            await stage.turn()
        new, old = (await stage.ask("GET", "timelines"))["items"]
    assert [(its["job_count"], its["partial"]) for its in (new, old)] == [(1, False), (0, True)]
    assert [new["utilisation"], old["utilisation"]] == pytest.approx([4 * 500 / (8 * 1000)] * 2)


def test_drones_are_found_and_runs_summed(store):
    failed = a_drone(State.ENDED, site="far", age_s=90, outcome=Outcome.FAILED, detail="Quota at 100%")
    store.save([(live := a_drone(), None), (failed, "")], [], {})

    def found(which="all", site="", words="", offset=0):
        total, drones = find_drones(store, which, site, words, offset, 10)
        return total, [drone.name for drone in drones]

    assert found() == (2, [live.name, failed.name])
    assert found(offset=1) == (2, [failed.name])
    assert found("running") == found(site="hpc") == (1, [live.name])
    assert found("failed") == found("ended") == found(words="% quota FAR") == (1, [failed.name])
    assert found(words="_") == found("pending") == (0, [])

    assert results_since(store, 0) == Results(0, 0, 0, None, 0)
    usual = {"submission": Submission(), "drone": live.name, "started_at": NOW, "ended_at": NOW + 5}
    ends = [{"exit_code": 0, "queued_at": NOW - 8, "bytes_in": 2**40}, {"exit_signal": 9}, {}, {"drone": ""}]
    ends.append({"finished": False})
    Runs(store).add([JobRun(job=str(n), **usual | end) for n, end in enumerate(ends)])
    assert results_since(store, NOW) == Results(4, 2, 1, 8, 2**40)
