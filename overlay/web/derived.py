"""What is worked out from a cycle: only if someone asks, and then once for all who do."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, cast

from overlay.daemon.live import Live
from overlay.web.route import Call

T = TypeVar("T")


class Derived:
    def __init__(self, live: Live) -> None:
        self._tasks: dict[object, asyncio.Task[Any]] = {}
        live.on_cycle.append(lambda _: self.forget())

    async def get(self, work: Callable[[Call], Coroutine[Any, Any, T]], call: Call) -> T:
        """The result goes to other callers too, so `work` must not look at who asks."""
        _ = call.cycle  # refuses if there is none, or none any more
        if work not in self._tasks:
            self._tasks[work] = asyncio.create_task(work(call))
        return cast(T, await asyncio.shield(self._tasks[work]))

    def forget(self) -> None:
        self._tasks.clear()
