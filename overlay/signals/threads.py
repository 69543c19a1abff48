"""Threads of the signals' own, so that files which hang cannot use up those that write the state."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
# They start on demand, and each file or feed keeps only one busy.
_THREADS = ThreadPoolExecutor(512, "signals")


async def off_loop(work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)
