"""From real DAG files and a view of the queue to classes and stages."""

import getpass
import threading
import zlib

import msgspec
import pytest
from msgspec.structs import replace

from overlay.daemon import graphs
from overlay.daemon.predictions import Forecast
from overlay.daemon.workflows import Workflows
from overlay.model.history import Submission
from overlay.pool.messages import Leeway, NodeJobs, PoolView, WorkflowView
from tests.builders import HOUR, NOW, jobs
from tests.config.files import VALID, loaded

HALF_A_DAY = Leeway(max_delay_s=12 * HOUR)
WIDE = [f"secret{n}" for n in range(1000)]


def node(name, *, runs=False, parents=(), within=(), leeway=HALF_A_DAY, declared_s=600):
    return NodeJobs(
        cluster=zlib.crc32(name.encode()),
        within=within,
        name=name,
        parents=parents,
        leeway=leeway,
        submission=Submission(declared_s=declared_s),
        since=NOW - 100,
        count=1,
        job_class="" if runs else "alike",
        shape="hpc/node" if runs else "",
    )


class Queue:
    def __init__(self, folder):
        self.folder, self.setup, self.workflows = folder, loaded(folder, VALID), Workflows()
        (folder / "a.sub").write_text("executable = /bin/true\n+MaxRuntime = 600\nqueue\n")

    def write(self, names, *lines, file="secret.dag"):
        (self.folder / file).write_text("\n".join([*(f"JOB {name} a.sub" for name in names), *lines]))

    def workflow(self, nodes, **more):
        facts = {"owner": getpass.getuser(), "group": "", "user": "", "leeway": HALF_A_DAY, "to_come": 0} | more
        return WorkflowView(
            began_at=NOW - HOUR, iwd=str(self.folder), arguments="-Dag secret.dag", nodes=nodes, **facts
        )

    async def sort(self, *nodes, now=NOW, defers=True, patience_s=60, **more):
        views = {"w": self.workflow(list(nodes), **more)}
        view = PoolView(jobs=(jobs(id="alike", workflow="w", shapes=("hpc/node",)),), workflows=views)
        await self.workflows.follow(views, patience_s, now)
        made = self.workflows.sort(self.setup, view, Forecast(), now, defers=defers, last=False)
        assert b"secret" not in msgspec.json.encode([made.jobs, made.stages, list(made.unread.values())])
        return made

    @staticmethod
    def class_of(made, name):
        return next(job for job in made.jobs if job.id == made.parts["alike"][node(name).cluster])


@pytest.fixture
def queue(tmp_path):
    return Queue(tmp_path)


async def test_a_wide_stage_is_few_classes_and_spends_the_allowance_of_its_workflow(queue):
    queue.write([*WIDE, "lone", "b", "c", "d"], f"PARENT {' '.join(WIDE)} CHILD b", "PARENT b CHILD c")
    nodes = [*map(node, [*WIDE, "lone"]), node("d", leeway=Leeway(max_delay_s=0))]
    made = await queue.sort(*nodes)
    assert sorted((job.count, job.standing.critical) for job in made.jobs) == [(1, False)] * 2 + [
        (1, True),
        (999, False),
    ]
    lone, never, wide = (queue.class_of(made, name) for name in ("lone", "d", WIDE[-1]))
    assert (lone.start_by, lone.standing.slack_s, never.start_by) == (NOW + 11 * HOUR, 1200, None)
    assert NOW + 10 * HOUR < wide.start_by < lone.start_by
    later = await queue.sort(*nodes[500:], now=NOW + HOUR)
    assert queue.class_of(later, WIDE[-1]) == replace(wide, count=500)


async def test_a_workflow_that_dagman_throttles_keeps_more_time_before_its_deadline(queue):
    queue.write("ab")
    nodes = [node(name, leeway=Leeway(deadline=NOW + 23 * HOUR)) for name in "ab"]
    limits = [queue.class_of(await queue.sort(*nodes, throttled=seen), "b").start_by for seen in (False, True, False)]
    assert limits == [NOW + hours * HOUR - 600 for hours in (23, 11, 11)]


async def test_no_node_that_serves_the_others_is_put_off(queue):
    queue.write("a", "SERVICE x a.sub", "PROVISIONER y a.sub", "SUBDAG EXTERNAL s missing.dag")
    made = await queue.sort(node("x"), node("y"), node("u", within=("s",)), node("v", within=("s",)))
    assert [queue.class_of(made, name).standing.critical for name in "xy"] == [True, True]
    assert made.unread.keys() == {("w", node(name).cluster) for name in "uv"}


async def test_a_subdag_that_is_written_later_is_read_when_its_nodes_come(queue):
    queue.write(["a"], "SUBDAG EXTERNAL s inner.dag", "PARENT a CHILD s")
    await queue.sort(node("a"))
    queue.write(["x", "y", "z"], "PARENT y CHILD z", file="inner.dag")
    made = await queue.sort(node("x", within=("s",)), node("y", within=("s",)))
    assert [queue.class_of(made, name).standing.critical for name in "xy"] == [False, True]
    assert not made.unread


async def test_without_the_file_the_queue_gives_a_path_and_a_deadline_is_treated_with_caution(queue):
    due = Leeway(deadline=NOW + 23 * HOUR)
    first = await queue.sort(node("a", leeway=due), node("b", leeway=due, declared_s=900), to_come=2)
    assert [queue.class_of(first, name).standing.critical for name in "ab"] == [False, True]
    assert NOW < queue.class_of(first, "a").start_by < NOW + 11 * HOUR
    assert all("missing" in cause for cause in first.unread.values())
    second = await queue.sort(node("a"), node("c", parents=("x",)), node("d", parents=("x", "b")))
    assert [queue.class_of(second, name).standing.critical for name in "acd"] == [False, False, True]
    assert {job.start_by for job in second.jobs} == {NOW + 11 * HOUR}
    alone = await queue.sort(node("a"))
    assert not alone.jobs[0].standing.critical


async def test_a_file_system_that_hangs_holds_a_few_threads_and_nodes_only_for_a_while(queue, monkeypatch):
    mended, calls = threading.Event(), []

    def hang(**asked):
        calls.append(asked["owner"])
        mended.wait()
        raise KeyError("secret")

    monkeypatch.setattr(graphs, "read_workflow", hang)
    nodes = node("a"), node("b", leeway=None)
    try:
        made = await queue.sort(*nodes, patience_s=0.01)
        assert (made.unjudged, len(made.jobs)) == ([("alike", nodes[0].cluster)], 1)
        monkeypatch.setattr(graphs, "AWAITED_S", 0)
        made = await queue.sort(*nodes, patience_s=0.01)
        assert (made.unjudged, len(made.jobs), len(calls)) == ([], 2, 1)
        many = {f"w{n}": queue.workflow([node("a")], owner=f"user{n // 3}") for n in range(90)}
        await queue.workflows.follow(many, 0.2, NOW)
        assert len(calls) == len(set(calls)) <= graphs.MOST_READERS
    finally:
        mended.set()
    assert "KeyError" in str((await Queue(queue.folder).sort(*nodes)).unread)


@pytest.mark.parametrize("through", ["PARENT a CHILD {}", "JOB j a.sub NOOP\nPARENT a CHILD j\nPARENT j CHILD {}"])
async def test_a_wide_stage_is_announced_unless_it_can_wait(queue, through):
    queue.write(["a", *WIDE[:20]], through.format(" ".join(WIDE[:20])))
    assert not (await queue.sort(node("a", leeway=None), leeway=None)).stages
    running = node("a", runs=True, leeway=None)
    (stage,) = (await queue.sort(running, leeway=None)).stages
    assert (stage.count, stage.ready_at, stage.runtime_s, stage.shapes) == (20, NOW + 500, 600, ("hpc/node",))
    assert [s.id for s in (await queue.sort(leeway=None, now=NOW + 5)).stages] == [
        stage.id
    ]  # DAGMan is about to submit
    assert not (await queue.sort(leeway=None, now=NOW + 100)).stages
    assert not (await queue.sort(node("a", runs=True))).stages
    assert (await queue.sort(node("a", runs=True), defers=False)).stages
    assert (await queue.sort(node("a", runs=True, leeway=Leeway(max_delay_s=HOUR)))).stages
    assert not (await queue.sort(*(node(name, leeway=None) for name in WIDE[:20]))).stages


async def test_a_stage_is_no_wider_than_dagman_will_submit(queue):
    queue.write(["a", *WIDE], f"PARENT a CHILD {' '.join(WIDE)}")
    running = node("a", runs=True, leeway=None)
    counts = [
        [stage.count for stage in (await queue.sort(running, leeway=None, most_jobs=most)).stages]
        for most in (None, 20, 2)
    ]
    assert counts == [[1000], [20], []]
