"""The web's own way into the state: one connection and one thread, so that the daemon never queues behind a request."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from overlay.daemon.live import Live
from overlay.store.store import Store

T = TypeVar("T")


class Reader:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._thread = ThreadPoolExecutor(1, "web")
        self._store: Store | None = None

    async def read(self, question: Callable[[Store], T]) -> T:
        """Only for an active daemon: a state that does not exist yet would stay empty."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._answer, question)

    async def close(self) -> None:
        if self._store:
            await self.read(Store.__exit__)
        self._thread.shutdown(wait=False)

    def _answer(self, question: Callable[[Store], T]) -> T:
        self._store = self._store or Store(self._live.setup.state, write=False)
        return question(self._store)
