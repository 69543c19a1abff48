"""From the ads of a DAGMan job and its nodes to the view of their workflow."""

from types import SimpleNamespace

import pytest
from classad2 import ClassAd

from overlay.pool import watcher
from overlay.pool.messages import Interest, Leeway
from overlay.pool.queue import Queue

QUEUED_AT = 1_700_000_000


@pytest.fixture
def workflow(monkeypatch):
    def view(of_dagman, *of_procs):
        both = f'Owner = "ann"; QDate = {QUEUED_AT}'
        dagman = ClassAd(f"[ClusterId = 1; {both}; {of_dagman}]")
        node = f'ClusterId = 2; JobStatus = 1; DAGManJobId = 1; DAGNodeName = "a"; RequestCpus = 1; {both}'
        procs = [f"[{node}; ProcId = {n}; {own}]" for n, own in enumerate(of_procs)]
        schedd = SimpleNamespace(
            query=lambda asked, *_, **__: [*map(ClassAd, procs)] if "JobStatus" in asked else [dagman]
        )
        slots = SimpleNamespace(asked_of_jobs=set, kinds={}, drones={}, busy={}, foreign=[], dead_nodes=[])
        monkeypatch.setattr(Queue, "schedd", schedd)
        monkeypatch.setattr(watcher, "Slots", lambda *_: slots)
        monkeypatch.setattr(watcher.Watcher, "collector", SimpleNamespace(locateAll=lambda _: [ClassAd({"Name": "s"})]))
        interest = Interest(instance="lab", offers={}, default_runtime_s=60)
        (found,) = watcher.Watcher("").observe(interest, 60).workflows.values()
        return found

    return view


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("of_dagman", "own", "expected"),
    [
        ("OverlayMaxDelay = 7200", "OverlayMaxDelay = 0", Leeway(max_delay_s=0)),
        ("OverlayMaxDelay = 7200", "OverlayMaxDelay = 60", Leeway(max_delay_s=60)),
        ("OverlayMaxDelay = 7200", "OverlayDeadline = QDate + 60", Leeway(max_delay_s=7200, deadline=QUEUED_AT + 60)),
        ("", "OverlayMaxDelay = 7200", None),
    ],
)
def test_no_job_of_a_node_waits_for_longer_than_it_allows(workflow, order, of_dagman, own, expected):
    (node,) = workflow(of_dagman, *["", own][::order]).nodes
    assert (node.count, node.leeway) == (2, expected)


def test_a_workflow_has_the_limit_that_maxjobs_sets(workflow):
    assert workflow("DAGMan_MaxJobs = 2", "").most_jobs == 2
    assert workflow("DAGMan_MaxJobs = 0", "").most_jobs is None
