"""The web's own way into the state: one connection and one thread, so that the daemon never queues behind a request."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from overlay.daemon.live import Live
from overlay.store.store import Store
from overlay.web.rates import REST_PER_S, Pace

T = TypeVar("T")

# The thread competes with the daemon for the GIL, so it starts nothing during a cycle, and rests between questions.
LONGEST_REST_S = 2


class Reader:
    def __init__(self, live: Live) -> None:
        self._live, self._pace = live, Pace(live)
        self._line, self._thread = asyncio.Lock(), ThreadPoolExecutor(1, "web")
        self._rested_at = 0.0
        self._store: Store | None = None

    async def read(self, question: Callable[[Store], T]) -> T:
        """Only for an active daemon: a state that does not exist yet would stay empty."""
        loop = asyncio.get_running_loop()
        async with self._line:
            # Asked of the thread, which may still be at a question whose caller has gone.
            await asyncio.sleep(await loop.run_in_executor(self._thread, lambda: self._rested_at - time.monotonic()))
            await self._pace.give_way()
            return await loop.run_in_executor(self._thread, self._answer, question)

    async def close(self) -> None:
        if self._store:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._store.__exit__)
        self._thread.shutdown(wait=False)

    def _answer(self, question: Callable[[Store], T]) -> T:
        self._store = self._store or Store(self._live.setup.state, write=False)
        began_at = time.monotonic()
        try:
            return question(self._store)
        finally:
            self._rested_at = time.monotonic() + min(REST_PER_S * (time.monotonic() - began_at), LONGEST_REST_S)
