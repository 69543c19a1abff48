"""Wall time, and beside it CPU time, which other work on the machine disturbs less."""

import os
import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

RUNS = 3


class Took(NamedTuple):
    wall_s: float
    cpu_s: float


def once(call: Callable[[], object]) -> Took:
    wall_s, cpu_s = time.perf_counter(), _cpu_s()
    call()
    return Took(time.perf_counter() - wall_s, _cpu_s() - cpu_s)


def median_of(call: Callable[[], object], runs: int = RUNS) -> Took:
    return Took(*map(median, zip(*(once(call) for _ in range(runs)), strict=True)))


def _cpu_s() -> float:
    """With that of the children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
