import csv
import json

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from overlay.cli.main import main
from overlay.twin.evaluation import predict, score
from overlay.twin.traces.trace import TraceJob
from tests.predict.logs import a_log
from tests.twin.traces import samples


@pytest.mark.parametrize("declared", [True, False])
def test_predictions_beat_the_baseline_and_bounds_cover(declared):
    jobs = a_log(2000, declared=declared)
    scores = score(jobs, predict(jobs))
    assert scores.jobs == 600
    assert scores.error_s < 0.9 * scores.baseline_error_s
    assert 0.93 < scores.coverage < 0.97


def test_the_future_changes_no_earlier_prediction():
    jobs = a_log(500)
    now = jobs[400].submit_s
    changed = [
        replace(
            job,
            runtime_s=job.runtime_s * 7,
            killed=True,
            waited_s=job.waited_s * (1 + (job.submit_s + job.waited_s > now)),
        )
        if job.submit_s + job.waited_s + job.runtime_s > now
        else job
        for job in jobs
    ]
    before, after = predict(jobs), predict(changed)
    assert before[:401] == after[:401]
    assert before[401:] != after[401:]


def test_the_baseline_is_the_owners_last_two_that_had_ended():
    times = [(0, 10, 0), (1, 30, 0), (2, 50, 0), (3, 5, 100), (60, 1, 0)]
    jobs = [
        TraceJob(id=str(at), submit_s=at, runtime_s=s, waited_s=wait, cores=1, declared_s=99) for at, s, wait in times
    ]
    jobs.append(replace(jobs[-1], id="capped", declared_s=35))
    assert [p.baseline_s for p in predict(jobs)] == [99, 99, 99, 99, 40, 35]


def test_the_command_writes_a_row_for_every_job(tmp_path):
    (trace := tmp_path / "log").write_text(samples.SWF)

    def run(*words):
        return CliRunner().invoke(main, ["model", "evaluate", "--trace", str(trace), *map(str, words)])

    scores = json.loads(run("--out", out := tmp_path / "out.csv", "--json", "--format", "swf").stdout)
    heading, *rows = csv.reader(out.read_text().splitlines())
    assert (heading, [row[0] for row in rows]) == (["job", "expected", "bound"], ["2", "1"])
    assert all(0 < float(expected) < float(bound) for _, expected, bound in rows)
    assert (scores["jobs"], scores["baseline_error_s"]) == (1, 500)
    assert scores["error_s"] == pytest.approx(abs(float(rows[1][1]) - 100), abs=0.001)
    assert "Within their bound" in run().stdout
    for bad in (trace, tmp_path / "missing" / "out.csv"):
        result = run("--out", bad)
        assert (result.exit_code, "Name another file" in result.stderr) == (2, True)
    assert trace.read_text() == samples.SWF
