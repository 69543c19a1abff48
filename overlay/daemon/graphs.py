"""The graphs of the workflows in the queue, read in threads that may hang without holding anything up."""

import asyncio
import math
import threading
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

from overlay.dag.read import Unreadable, read_workflow
from overlay.model.workflow import Graph
from overlay.pool.messages import WorkflowView

# A thread that hangs cannot be ended. Each owner gets one, so that one dead mount does not take them all.
MOST_READERS = 8
MOST_NODES = 2_000_000  # of all workflows together
RETRY_S = 600
# After this long, a workflow's nodes no longer wait for its graph.
AWAITED_S = 20


@dataclass
class Reading:
    graph: Graph = ()
    cause: str = "it has not been read yet"  # why there is none
    wanted_at: float | None = None  # since when it is to be read
    read_at: float = 0.0
    subdags: set[tuple[str, ...]] = field(default_factory=set)  # that had been seen by then

    @property
    def is_awaited(self) -> bool:
        return self.wanted_at is not None and time.monotonic() - self.wanted_at < AWAITED_S


class Graphs:
    def __init__(self) -> None:
        self.readings: dict[str, Reading] = {}  # by workflow
        self._readers: dict[str, tuple[str, Future[Graph | str]]] = {}  # by owner, with the workflow

    async def refresh(self, views: Mapping[str, WorkflowView], patience_s: float) -> None:
        """Waits only for what it starts to read."""
        now = time.monotonic()
        self.readings = {
            key: self.readings.get(key) or Reading()
            for key, view in views.items()
            if view.nodes or key in self.readings
        }
        self._collect()
        for key, reading in self.readings.items():
            # A SUBDAG's file is often written by an earlier node.
            subdags = {node.within for node in views[key].nodes}
            if reading.wanted_at is None and not subdags <= reading.subdags:
                reading.wanted_at, reading.subdags = now, reading.subdags | subdags
            elif reading.wanted_at is None and not reading.graph and now - reading.read_at > RETRY_S:
                reading.wanted_at = -math.inf  # no node waits for a second try
        started: set[Future[Graph | str]] = set()
        while (left_s := now + patience_s - time.monotonic()) > 0 and (started := started | self._start(views)):
            started = (await asyncio.to_thread(wait, started, left_s, FIRST_COMPLETED)).not_done
            self._collect()

    def _start(self, views: Mapping[str, WorkflowView]) -> set[Future[Graph | str]]:
        started = set()
        for key, reading in self.readings.items():
            owner = views[key].owner
            if reading.wanted_at is not None and owner not in self._readers and len(self._readers) < MOST_READERS:
                result: Future[Graph | str] = Future()
                # Not in an executor, whose threads the interpreter waits for as it exits.
                threading.Thread(target=_read, args=(views[key], result), daemon=True).start()
                self._readers[owner] = key, result
                started.add(result)
        return started

    def _collect(self) -> None:
        for owner, (key, result) in list(self._readers.items()):
            if not result.done():
                continue
            del self._readers[owner]
            if reading := self.readings.get(key):
                reading.wanted_at, reading.read_at = None, time.monotonic()
                others = sum(len(other.graph) for other in self.readings.values() if other is not reading)
                if isinstance(found := result.result(), str):
                    reading.cause = found
                elif others + len(found) > MOST_NODES:
                    reading.cause = f"the workflows in the queue have more than {MOST_NODES:,} nodes"
                else:
                    reading.graph, reading.cause = found, "the file of its SUBDAG cannot be read"


def _read(view: WorkflowView, result: Future[Graph | str]) -> None:
    try:
        result.set_result(
            read_workflow(iwd=view.iwd, arguments=view.arguments, owner=view.owner, group=view.group, user=view.user)
        )
    except Unreadable as error:
        result.set_result(str(error))
    except Exception as error:  # whose text could quote the file
        result.set_result(f"reading it failed ({type(error).__name__})")
