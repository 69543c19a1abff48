"""A constraint that picks jobs by their ids, and costs a schedd a few comparisons per job however many it picks."""

from collections.abc import Iterable, Sequence
from itertools import groupby


def selecting(ids: Iterable[tuple[int, int]]) -> str:
    """At least one id."""
    spans: list[tuple[int, int, str]] = []
    for cluster, jobs in groupby(sorted(ids), key=lambda job: job[0]):
        procs: list[tuple[int, int, str]] = []
        for _, proc in jobs:
            _extend(procs, proc, "")
        _extend(spans, cluster, _search("ProcId", procs))
    return _search("ClusterId", spans)


def _extend(spans: list[tuple[int, int, str]], number: int, test: str) -> None:
    if spans and spans[-1][1:] == (number - 1, test):
        spans[-1] = spans[-1][0], number, test
    else:
        spans.append((number, number, test))


def _search(name: str, spans: Sequence[tuple[int, int, str]]) -> str:
    if len(spans) > 1:
        half = len(spans) // 2
        return f"({name} < {spans[half][0]} ? {_search(name, spans[:half])} : {_search(name, spans[half:])})"
    first, last, test = spans[0]
    within = f"{name} == {first}" if first == last else f"{name} >= {first} && {name} <= {last}"
    return f"({within} && {test})" if test else f"({within})"
