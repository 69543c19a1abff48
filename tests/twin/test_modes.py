import csv
import json

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from overlay.cli.main import main
from overlay.model.errors import BadInput
from overlay.model.mode import Mode
from overlay.policy.registry import POLICIES
from overlay.twin.bench.federations import load_federation
from overlay.twin.bench.load import generate
from overlay.twin.bench.modes import service, with_deadlines
from overlay.twin.traces.read import read_trace
from tests.twin.worlds import a_job, a_site, a_world, run

HALF = Mode(0.5, 0.8)


def times(done):
    return {attempt.job: attempt.end - attempt.start for attempt in done.attempts}


@pytest.mark.parametrize("policy", POLICIES)
def test_under_every_policy_only_a_late_job_that_accepts_it_runs_reduced(tmp_path, policy):
    terms = ((900, HALF), (90_000, HALF), (900, Mode(0.5, 0.8, 0.9)), (None, HALF), (900, None))
    jobs = [a_job(runtime_s=1000, declared_s=1000, due_in_s=due_in_s, mode=mode) for due_in_s, mode in terms]
    done = run(a_world(tmp_path, {"hpc": a_site(cores=8, limits={"cores": 16})}), jobs, policy)
    assert (times(done), done.reduced) == ({0: 500, 1: 1000, 2: 1000, 3: 1000, 4: 1000}, {0})


def test_a_job_that_is_kept_waiting_is_reduced_and_the_scores_say_so(tmp_path):
    world = a_world(tmp_path, {"hpc": a_site(cores=1, walltime="9h", limits={"cores": 1})})
    done = run(world, [a_job(n, 1000, declared_s=1000, due_in_s=1900, mode=HALF) for n in range(3)], "threshold")
    assert times(done) == {0: 1000, 1: 500, 2: 500}
    scores = service(done)
    assert (scores.on_time, scores.reduced, scores.needless) == (2 / 3, 2 / 3, 0)
    assert scores.quality == pytest.approx(2.6 / 3)
    assert scores.latency_s == pytest.approx(sum(attempt.end - attempt.job for attempt in done.attempts) / 3)


def test_a_job_that_is_too_long_in_full_runs_reduced(tmp_path):
    done = run(a_world(tmp_path), [a_job(runtime_s=5000, declared_s=5000, due_in_s=90_000, mode=HALF)])
    assert times(done) == {0: 2500}


def test_reduced_runs_leave_the_estimate_of_the_full_job(tmp_path):
    seen, short = [], Mode(0.02, 0.8)
    jobs = [a_job(2000 * n, 1000, declared_s=1500, due_in_s=300 if n > 5 else 9000, mode=short) for n in range(30)]
    done = run(a_world(tmp_path), jobs, watch=lambda snapshot, *_: seen.extend(snapshot.jobs))
    assert done.reduced == set(range(6, 30))
    assert seen[-1].estimate.expected_s > 800


def test_a_rival_is_told_no_estimate_but_its_modes_are_chosen_by_one(tmp_path):
    seen = []
    jobs = [a_job(1000 * n, 100, declared_s=3000, due_in_s=900, mode=HALF if n > 5 else None) for n in range(9)]
    done = run(a_world(tmp_path), jobs, "threshold", watch=lambda snapshot, *_: seen.extend(snapshot.jobs))
    assert done.reduced == set()
    assert {job.estimate for job in seen} == {None}


def test_traces_carry_modes(tmp_path):
    head = "job,submit,runtime,cores,deadline,reduced_runtime,reduced_quality,min_quality\n"
    (path := tmp_path / "log.csv").write_text(f"{head}1,1800000000,9,1,1800000900,0.5,0.8,\n2,1800000000,9,1,,,,\n")
    assert [(job.due_in_s, job.mode) for job in read_trace(path).jobs] == [(900, HALF), (None, None)]
    path.write_text(f"{head}1,1800000000,9,1,1800000900,50,0.8,\n")
    with pytest.raises(BadInput, match=r"log\.csv:2: reduced_runtime is 50"):
        read_trace(path)
    ad = {"ClusterId": 1, "ProcId": 0, "QDate": 1800000000, "JobStatus": 4, "CommittedTime": 100}
    path.write_text(json.dumps([ad | {"OverlayMode": "reduced", "OverlayReducedRuntime": 0.25}]))
    assert read_trace(path).jobs[0].runtime_s == 400


def test_on_and_off_have_the_jobs_of_the_default_matrix_and_the_same_deadlines():
    plain = generate(load_federation("alike"), "step", 0.8, 0, 3).trace
    on, off = (with_deadlines(plain, "seed", modes=modes).jobs for modes in (True, False))
    assert [replace(job, mode=None) for job in on] == off != on
    assert [replace(job, due_in_s=None) for job in off] == plain.jobs


def test_bench_scores_latency_throughput_and_quality(tmp_path):
    def bench(*more):
        words = (
            "bench --federation one-site --pattern step --load 1.5 --hours 3 --seeds 1 --policy greedy --processes 1"
        )
        return CliRunner().invoke(main, [*words.split(), *more], catch_exceptions=False).stdout

    assert json.loads(bench("--json"))["service"] == {}
    off = json.loads(bench("--json", "--modes", "off"))["service"]["greedy"]
    assert "Deadlines and modes" in bench("--modes", "on", "--out", str(tmp_path))
    (on,) = csv.DictReader((tmp_path / "runs.csv").read_text().splitlines())
    assert 0.7 <= float(on["quality"]) < off["quality"]["mean"] == 1
    assert float(on["on_time"]) > off["on_time"]["mean"]
    assert float(on["latency_s"]) < off["latency_s"]["mean"]
