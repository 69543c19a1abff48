"""Whether the daemon lives, and whether it is at work. Anyone may ask, so the answers name nothing."""

import time
from typing import Literal

from msgspec import Struct

from overlay.daemon.live import Cycle, Live
from overlay.setup import Setup
from overlay.web.route import Call, Refusal, Role, Routes


class Liveness(Struct, frozen=True):
    status: Literal["active", "standby"]


class Readiness(Struct, frozen=True):
    status: Literal["ready"] = "ready"


class Pulse:
    def __init__(self, live: Live) -> None:
        self._live, self._beat_at = live, time.monotonic()
        live.on_setup.append(self._begin)
        live.on_cycle.append(self._beat)

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - self._beat_at > self._live.setup.config.longest_cycle_s

    def hindrance(self) -> str | None:
        """Why the daemon is not ready, if so."""
        active, cycle = self._live.active, self._live.cycle
        if active is None:
            return "This daemon stands by."
        if "cycle" in active.warnings:
            return "Planning fails. See the daemon's log."
        if cycle is None:
            return "The first cycle has not finished."
        if self.is_stuck:
            return "Planning has stopped. Restart the daemon."
        return "The pool cannot be seen. See `overlay status`." if cycle.snapshot.stale else None

    async def _begin(self, _: Setup) -> None:
        self._beat_at = time.monotonic()

    def _beat(self, _: Cycle) -> None:
        self._beat_at = time.monotonic()


routes = Routes(Pulse)


@routes.add("GET", "/healthz", Role.ANYONE, refusals={503: "Planning has stopped, and a restart may help."})
async def get_health(call: Call) -> Liveness:
    """Whether the daemon lives. Trouble with the pool, a site or the state does not count: no restart mends that."""
    if (active := call.live.active) and call.kept(Pulse).is_stuck and "cycle" not in active.warnings:
        raise Refusal(503, "Planning has stopped. Restart the daemon.")
    return Liveness("active" if active else "standby")


@routes.add("GET", "/readyz", Role.ANYONE, refusals={503: "It stands by, cannot plan, or cannot see the pool."})
async def get_readiness(call: Call) -> Readiness:
    """Whether this daemon is the active one, and plans from a current view of the pool."""
    if hindrance := call.kept(Pulse).hindrance():
        raise Refusal(503, hindrance, retry_s=10)
    return Readiness()
