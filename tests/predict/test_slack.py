import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from overlay.model.history import Submission
from overlay.model.workflow import Node, Standing
from overlay.predict.slack import latest_start, standings
from overlay.predict.stages import next_stages
from tests.builders import about


def node(time_s, *parents, **rest):
    return Node(name="", parents=parents, submission=Submission(declared_s=time_s), **rest)


def test_slack_and_the_critical_path_of_a_diamond():
    found = standings((node(10), node(100, 0), node(30, 0), node(5, 1, 2)), {}, 1)
    assert [s.critical for s in found] == [True, True, False, True]
    assert [(s.slack_s, s.tail_s, s.stages) for s in found] == [(0, 115, 3), (0, 105, 2), (70, 35, 2), (0, 5, 1)]


def test_predictions_go_before_declared_times_and_a_done_node_takes_none():
    graph = (node(100), node(30), node(999, done=True), Node(name="unknown"))
    found = standings(graph, {graph[0].submission: about(10)}, 20)
    assert [(s.critical, s.tail_s) for s in found] == [(False, 10), (True, 30), (False, 0), (False, 20)]


def test_a_node_that_may_be_retried_has_time_for_a_second_try():
    (found,) = standings((node(100, retries=3),), {}, 1)
    assert (found.tail_s, found.tail_bound_s) == (100, 200)


def test_only_one_node_of_a_wide_stage_is_critical():
    found = standings((node(1), *[node(50, 0)] * 20, node(1, *range(1, 21))), {}, 1)
    assert [n for n, s in enumerate(found) if s.critical] == [0, 1, 21]


def test_a_declared_time_is_no_promise_that_a_workflow_takes_that_long():
    graph = (node(9000), node(10))
    assert standings(graph, {}, 1)[1].lead_s == 0
    assert standings(graph, {graph[0].submission: replace(about(1000), source="model")}, 1)[1].lead_s == 830


@pytest.mark.parametrize(
    ("delay_s", "deadline", "start_by"),
    [(None, None, None), (0, None, 1000), (7200, None, 7100), (None, 9000, 5800), (7200, 9000, 5800), (None, 9, -1991)],
)
def test_the_latest_start(delay_s, deadline, start_by):
    standing = Standing(tail_bound_s=2000, lead_s=100, stages=3)
    assert latest_start(standing, began_at=1000, max_delay_s=delay_s, deadline=deadline) == start_by


@given(st.lists(st.tuples(st.integers(100, 9000), st.sets(st.integers(0, 20), max_size=3)), min_size=1, max_size=20))
def test_the_allowance_is_spent_once_even_if_every_node_waits_as_long_as_it_may(rows):
    graph = tuple(node(time_s, *(p for p in parents if p < n)) for n, (time_s, parents) in enumerate(rows))
    estimates = {n.submission: replace(about(n.submission.declared_s), source="model") for n in graph}
    ends, paths = [], []
    for (time_s, _), own, standing in zip(rows, graph, standings(graph, estimates, 1), strict=True):
        start_by = latest_start(standing, began_at=0, max_delay_s=5000, deadline=None)
        ends.append(max([start_by, *(ends[p] for p in own.parents)]) + time_s)
        paths.append(max([0, *(paths[p] for p in own.parents)]) + time_s)
    assert max(ends) <= max(paths) + 5000


def test_a_wide_stage_is_expected_once_all_its_parents_run():
    graph = (node(1), node(2), *[node(50, 0, 1)] * 8, node(3, 0))
    assert next_stages(graph, {0, 1}, {0: 100, 1: math.inf}) == {}
    assert next_stages(graph, {0, 1}, {0: 100, 1: 70}) == {graph[2].submission: (100, list(range(2, 10)))}
    assert next_stages(graph, set(range(10)), {}) == {}
