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
LONGEST_HOLD_S = 1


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
        self._next_at = 0.0

    async def turn(self) -> None:
        if (wait_s := self._take(1)) > 0:
            await asyncio.sleep(wait_s)
        if not self._at_ease.is_set():
            await self.give_way()
            # Those that were held must not all go at once.
            await asyncio.sleep(self._take(1))

    async def give_way(self) -> None:
        """Between the pieces of a long piece of work."""
        await asyncio.sleep(0)
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_HOLD_S):
                await self._at_ease.wait()

    def moved(self, size: int) -> None:
        self._take(min(size / BYTES_PER_TURN, LONGEST_HOLD_S / TURN_S))

    def _take(self, turns: float) -> float:
        now = time.monotonic()
        at = max(self._next_at, now - TURNS_AT_ONCE * TURN_S)
        self._next_at = at + turns * TURN_S
        return at - now
