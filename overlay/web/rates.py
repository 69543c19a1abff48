"""What keeps requests from taking the daemon's time: a rate for each caller, and a pace for all of them together."""

import asyncio
import time
from contextlib import suppress

from overlay.daemon.live import Live
from overlay.web.route import Refusal

BURST_S = 10  # a caller may save up the requests of so long
MOST_CALLERS = 10_000
TURN_S = 1 / 200
TURNS_AT_ONCE = 10
BYTES_PER_TURN = 50_000
MOST_TURNS = 200  # for one answer
REST_PER_S = 3  # of work. By the clock, so that the web slows down on a machine that is short of processors
LONGEST_HOLD_S = 2


class Rates:
    def __init__(self) -> None:
        self._paid_until: dict[str, float] = {}  # by caller, the most recent last

    def charge(self, caller: str, per_s: int) -> None:
        now = time.monotonic()
        before = max(now, self._paid_until.pop(caller, now))
        refused = before + 1 / per_s > now + BURST_S + 1e-6
        self._paid_until[caller] = before if refused else before + 1 / per_s
        if len(self._paid_until) > MOST_CALLERS:
            del self._paid_until[next(iter(self._paid_until))]
        if refused:
            raise Refusal(429, f"More than {per_s} requests a second. Ask less often.", retry_s=1)


class Pace:
    """Even a refusal costs time, so every request and connection waits for its turn before it is looked at."""

    def __init__(self, live: Live) -> None:
        self._at_ease = live.at_ease
        self._line = asyncio.Lock()
        self._next_at = self._free_until = 0.0
        self._hold: asyncio.Task[None] | None = None

    async def turn(self) -> None:
        """One after another, so that each waits for what the one before has turned out to cost."""
        async with self._line:
            await asyncio.sleep(self._next_at - time.monotonic())
            await self.give_way()
            self._take(1)
            asyncio.get_running_loop().call_soon(self._held_the_loop, time.monotonic())

    async def give_way(self) -> None:
        """To a cycle. Also for between the pieces of a long piece of work."""
        await asyncio.sleep(0)
        if not self._at_ease.is_set() and time.monotonic() >= self._free_until:
            self._hold = self._hold or asyncio.create_task(self._keep_still())
            await asyncio.shield(self._hold)

    def moved(self, size: int) -> None:
        self._take(min(size / BYTES_PER_TURN, MOST_TURNS))

    async def _keep_still(self) -> None:
        """At most half of the time: a pool may hang, and cycles may follow each other without a gap."""
        began_at = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_HOLD_S):
                await self._at_ease.wait()
        self._hold, self._free_until = None, 2 * time.monotonic() - began_at

    def _held_the_loop(self, since: float) -> None:
        self._take(min(REST_PER_S * (time.monotonic() - since) / TURN_S, MOST_TURNS))

    def _take(self, turns: float) -> None:
        self._next_at = max(self._next_at, time.monotonic() - TURNS_AT_ONCE * TURN_S) + turns * TURN_S
