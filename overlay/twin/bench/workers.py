"""Runs spread over processes, none of which outlives the command."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from typing import Protocol, TypeVar

from overlay.model.errors import Failure

T = TypeVar("T")
Progress = Callable[[int], object]  # gets the number of tasks that are done


class Run(Protocol):
    def __call__(self, tasks: Sequence[Callable[[], T]], progress: Progress) -> list[T]:
        """The results, in the order of the tasks."""


def run_all(tasks: Sequence[Callable[[], T]], processes: int | None, progress: Progress) -> list[T]:
    with workers(min(processes or _cores(), len(tasks)) or 1) as run:
        return run(tasks, progress)


@contextmanager
def workers(processes: int | None) -> Iterator[Run]:
    """Without `processes`, every core is used."""
    if (processes := processes or _cores()) <= 1:
        yield _run_here
        return
    # Not forked: the progress bar has a thread, and the workers must not inherit the lifeline's near end.
    context = multiprocessing.get_context("spawn")
    far_end, lifeline = context.Pipe(duplex=False)
    with far_end, lifeline, ProcessPoolExecutor(processes, context, _hold, (far_end,)) as pool:
        try:
            yield partial(_run_in, pool)
        except BrokenProcessPool:
            raise Failure("A worker process was killed, perhaps for lack of memory. Try fewer --processes") from None
        except BaseException:
            lifeline.close()
            raise


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run_here(tasks: Sequence[Callable[[], T]], progress: Progress) -> list[T]:
    results = []
    for task in tasks:
        results.append(task())
        progress(len(results))
    return results


def _run_in(pool: ProcessPoolExecutor, tasks: Sequence[Callable[[], T]], progress: Progress) -> list[T]:
    # Workers inherit the mask, so Ctrl-C reaches only this process, even while they start.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        futures = [pool.submit(task) for task in tasks]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    for done, future in enumerate(as_completed(futures), 1):
        future.result()
        progress(done)
    return [future.result() for future in futures]


def _hold(lifeline: Connection) -> None:
    """Exit as soon as the command lets go of the other end, or dies."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
