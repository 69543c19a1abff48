import multiprocessing
import time
from functools import partial

import pytest

from overlay.twin.bench.workers import run_all


def test_results_keep_the_order_of_the_tasks():
    assert run_all([partial(abs, -n) for n in range(5)], 2, lambda _: None) == [0, 1, 2, 3, 4]


def test_an_interrupt_ends_the_workers_at_once():
    def interrupt(_):
        raise KeyboardInterrupt

    began, others = time.monotonic(), set(multiprocessing.active_children())
    with pytest.raises(KeyboardInterrupt):
        run_all([partial(time.sleep, seconds) for seconds in (0, 100, 100, 100)], 2, interrupt)
    assert time.monotonic() - began < 50
    assert set(multiprocessing.active_children()) <= others
