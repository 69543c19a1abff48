"""Runs spread over processes, none of which outlives the command."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import TypeVar

from overlay.model.errors import Failure

T = TypeVar("T")
Progress = Callable[[int], object]  # gets the number of tasks that are done


def run_all(tasks: Sequence[Callable[[], T]], processes: int | None, progress: Progress) -> list[T]:
    """The results, in the order of the tasks. Without `processes`, every core is used."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (processes := min(processes or cores, len(tasks))) <= 1:
        results = []
        for task in tasks:
            results.append(task())
            progress(len(results))
        return results
    # Not forked: the progress bar has a thread, and the workers must not inherit the lifeline's near end.
    context = multiprocessing.get_context("spawn")
    far_end, lifeline = context.Pipe(duplex=False)
    with far_end, lifeline, ProcessPoolExecutor(processes, context, _hold, (far_end,)) as pool:
        try:
            # Workers inherit the mask, so Ctrl-C reaches only this process, even while they start.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                futures = [pool.submit(task) for task in tasks]
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                progress(done)
        except BrokenProcessPool:
            raise Failure("A worker process was killed, perhaps for lack of memory. Try fewer --processes") from None
        except BaseException:
            lifeline.close()
            raise
    return [future.result() for future in futures]


def _hold(lifeline: Connection) -> None:
    """Exit as soon as the command lets go of the other end, or dies."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
