"""Job logs, workflows, signal files, weights and snapshots."""

import gzip
import io
import json

import msgspec
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from overlay.dag.read import Unreadable
from overlay.model.errors import BadInput
from overlay.model.snapshot import read_snapshot
from overlay.policy.learned.network import INPUTS, SIZE, Network, parse_weights
from overlay.signals.series import read_series
from overlay.twin.bench.federations import load_federation
from overlay.twin.replay import read_snapshots
from overlay.twin.solvers import contest
from overlay.twin.solvers.problem import Effort, lenders
from overlay.twin.solvers.workflow import read_workflow
from overlay.twin.traces.read import read_trace
from overlay.twin.traces.trace import submission_of
from tests.builders import a_drone, a_snapshot, jobs
from tests.dag import graphs
from tests.dag.test_read import PAIR
from tests.fuzz.mutations import cases, mutated, only
from tests.signals.test_series import SAMPLE as SERIES
from tests.twin.solvers.test_command import FILES, RUNS, TASKS
from tests.twin.traces.samples import BY_FORMAT, WFFORMAT_14

EVERY_COLUMN = """\
job;submit;runtime;cores;memory_mb;gpus;waited;killed;cpu_s;joules;input_mb;input_files;input_sites;machine_count;\
deadline;reduced_runtime;reduced_quality;min_quality
1;1709251200;10,5;1;100;1;5;no;9;200;30;2;campus;;1709254800;0.5;0.9;0.8
2;1709251260;20;2;100;0;5;yes;9;200;;;;3;;;;
"""
TRACES = BY_FORMAT | {"wfformat-1.4": WFFORMAT_14, "every-column": EVERY_COLUMN}
WORKFLOW = json.dumps({"workflow": {"specification": {"tasks": TASKS, "files": FILES}, "execution": {"tasks": RUNS}}})
DAG = (
    'JOB secret x.sub DIR .\nJOB secret2 {\nexecutable = $(secret)\n}\nVARS secret a="secret" +b="\\"1"\n'
    "SPLICE secret3 s.dag\nSUBDAG EXTERNAL secret4 s.dag\nRETRY secret 3\nPARENT secret CHILD secret2 secret3\n"
)
SUBMIT = "executable = a\narguments = \"$(a) 'b c' $(c:1)\"\nrequest_memory = 2GB\n+MaxRuntime = 2*3\nqueue 1 x in a"
SNAPSHOT = msgspec.json.encode(a_snapshot([jobs()], drones=[a_drone()])).decode()


@pytest.mark.parametrize("name", TRACES)
@cases(80)
@given(data=st.data())
def test_a_job_log(tmp_path, name, data):
    (path := tmp_path / "log").write_bytes(data.draw(mutated(TRACES[name])))
    with only(BadInput):
        trace = read_trace(path, data.draw(st.sampled_from([None, name if name in BY_FORMAT else None])))
        ids = {job.id for job in trace.jobs}
        assert len(ids) == len(trace.jobs) and msgspec.json.encode(trace)
        for job in trace.jobs:
            assert min(job.submit_s, job.runtime_s, job.memory_mb, job.gpus, job.cores - 1) >= 0
            assert max(job.cores, job.memory_mb, job.gpus, job.machines, job.declared_s or 0) < 2**63
            assert ids >= set(job.parents) and submission_of(job)


@cases(40)
@given(st.integers(0, 150), st.binary(max_size=3), st.integers(0, 150))
def test_a_gzip_file(tmp_path, start, splinter, dropped):
    packed = gzip.compress(TRACES["csv"].encode(), mtime=0)
    (path := tmp_path / "log").write_bytes(packed[:start] + splinter + packed[start + dropped :])
    with only(BadInput):
        assert len(read_trace(path).jobs) == 3


@cases(80)
@given(mutated(WORKFLOW))
def test_a_workflow_for_the_solvers(tmp_path, content):
    (path := tmp_path / "run.json").write_bytes(content)
    with only(BadInput):
        workflow = read_workflow(path)
        case = contest.Case(workflow, lenders(load_federation("unlike"), workflow, None), True)
        for solver in ("heft", "milp"):
            assert contest.attempt(case, solver, Effort(300, 10, 0)).answer.schedule


@cases(120)
@given(mutated(DAG) | st.just(DAG), mutated(SUBMIT))
def test_a_dag_and_its_submit_file(tmp_path, dag, submit):
    try:
        with only():
            assert graphs.parents(graphs.read(tmp_path, dag, {"s.dag": PAIR, "x.sub": submit}))
    except Unreadable as refusal:
        assert "secret" not in str(refusal) and str(tmp_path) not in str(refusal)


@cases(80)
@given(mutated(SERIES))
def test_a_signal_file(tmp_path_factory, content):
    (path := tmp_path_factory.mktemp("series") / "grid.csv").write_bytes(content)
    with only(BadInput):
        assert np.isfinite(read_series(path, "north").integral([0], [2e9])).all()


@cases(50)
@given(mutated(json.dumps({"version": 1, "weights": [0.5] * SIZE})))
def test_weights(content):
    try:
        with only():
            assert np.isfinite(Network(parse_weights(content.decode(errors="replace")))([[1.0] * INPUTS])).all()
    except ValueError as error:
        assert str(error).startswith("these are no weights")


@cases(50)
@given(mutated(SNAPSHOT))
@example(SNAPSHOT.replace('"memory"', f'"{"a" * 5000}"').encode())
@example(SNAPSHOT.replace('"stale":null', '"stale":"\\ud800"').encode())
def test_a_snapshot(tmp_path, content):
    with only(BadInput):
        assert msgspec.json.encode(read_snapshot(io.BytesIO(content)))
    (path := tmp_path / "record").write_bytes(content)
    with only(BadInput):
        assert list(read_snapshots(path))
