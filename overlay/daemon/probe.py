"""One real drone, followed from its submission to its end.

It belongs to an instance of its own and takes no job, so a daemon that is running takes it for a closed foreign slot.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from msgspec import Struct, field
from msgspec.structs import replace

from overlay.config.design import Design
from overlay.config.token import redact
from overlay.model.drone import Outcome, drone_name
from overlay.model.lifecycle import VANISH_S, Listed, Phase
from overlay.model.wording import counted, one_line, span
from overlay.policy.downtimes import before_downtime
from overlay.pool.client import Pool, PoolError
from overlay.setup import Setup
from overlay.sites.backend import Calendar, DroneSpec, Refused, SiteError
from overlay.sites.registry import open_backend
from overlay.sites.script import drone_script
from overlay.sites.software import promised
from overlay.sites.staging import Stager

# By when it must have followed an order, and have ended after that.
LEAVE_WITHIN_S = 120
# If the probe is killed outright, its drone leaves after this long.
IDLE_EXIT_S = 300
CANCELLED_WITHIN_S = 60
RAN = (Outcome.DONE, Outcome.FAILED)


class Stage(Struct):
    stage: str
    ok: bool
    seconds: float
    detail: str


class Findings(Struct, kw_only=True):
    site: str
    shape: str
    drone: str
    remote_id: str | None = None
    ok: bool = False
    stages: list[Stage] = field(default_factory=list)  # up to the first that failed
    log: str = ""
    left_behind: str | None = None  # why the drone may still be at its site


class _Failed(Exception):
    pass


class Probe:
    def __init__(self, setup: Setup, design: Design, wait_s: float, tell: Callable[[Stage], object]) -> None:
        shape, instance = design.shape, f"probe-{secrets.token_hex(4)}"
        self._name = drone_name(instance, shape.site, shape.name, secrets.token_hex(5))
        self._found = Findings(site=shape.site, shape=shape.name, drone=self._name)
        self._place = replace(setup.place(shape.site, setup.config.sites[shape.site]), instance=instance)
        self._backend, self._pool = open_backend(self._place), Pool(setup.config.pool)
        self._design, self._cycle_s, self._wait_s, self._tell = design, setup.config.cycle_s, wait_s, tell
        self._launch: asyncio.Task[str] | None = None
        self._row: Listed | None = None
        self._listed_at = 0.0

    async def run(self) -> Findings:
        """Cancelling it ends the stage as failed. It cleans up in any case."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._backend.close)
            stack.push_async_callback(self._pool.close)
            self._found.ok = await self._stages()
            try:
                await self._clean_up()
            except (Exception, asyncio.CancelledError) as error:
                self._found.ok, self._found.left_behind = False, one_line(str(error)) or "interrupted"
        return self._found

    async def _stages(self) -> bool:
        steps = self._connect, self._submit, self._pending, self._started, self._joined, self._drained, self._ended
        for step in steps:
            began, ok = time.monotonic(), False
            try:
                detail, ok = await step(), True
            except Exception as error:  # a back end may be anyone's code, and the drone must still be cleaned up
                detail = str(error) or repr(error)
            except asyncio.CancelledError:
                detail = "interrupted"
            stage = Stage(step.__name__.strip("_"), ok, round(time.monotonic() - began, 1), one_line(redact(detail)))
            self._found.stages.append(stage)
            self._tell(stage)
            if not ok:
                return False
        return True

    async def _connect(self) -> str:
        await self._backend.survey([])
        await self._pool.visit(self._name)
        return "the site and the collector answer"

    async def _submit(self) -> str:
        design = self._design
        downtimes = [each.downtime for each in self._place.config.downtimes]
        if isinstance(self._backend, Calendar):
            with suppress(SiteError):
                downtimes += (await self._backend.downtimes()).get(design.shape.name, ())
        if (shape := before_downtime(design.shape, downtimes, time.time(), self._cycle_s)).paused:
            raise _Failed(shape.paused)
        # A short drone finds a gap sooner. With a short idle_exit in its shape, it looks for its order often.
        design = design.lasting(min(shape.walltime_s, design.boot_timeout_s + 2 * IDLE_EXIT_S), None)
        design = replace(
            design,
            shape=replace(design.shape, idle_exit_s=4),
            setup=(*design.setup, "export _CONDOR_START=false"),
        )
        stager = Stager(self._place)
        try:
            design = await stager.prepared(design)
        finally:
            await stager.close()
        # A site's own command follows no order, and is left to find itself idle.
        script = drone_script(
            self._name, design, idle_exit_s=30 if design.command else IDLE_EXIT_S, default_runtime_s=1
        )
        self._launch = asyncio.create_task(
            self._backend.launch(DroneSpec(name=self._name, design=design, script=script))
        )
        self._found.remote_id = await asyncio.shield(self._launch)
        return f"{self._name} is job {self._found.remote_id}"

    async def _pending(self) -> str:
        await self._until(self._is_listed, 2.5 * self._place.config.timeout_s, "the site does not list it")
        return f"the site lists it as {self._said}"

    async def _started(self) -> str:
        async def has_started() -> bool:
            await self._look()
            if (row := self._row) and row.hopeless:
                raise _Failed(f"it can never start: {self._said}")
            if row and row.phase is Phase.ENDED and not row.elapsed_s and row.outcome not in RAN:
                raise _Failed(f"it ended without starting: {self._said}")
            return row is not None and row.phase not in (Phase.PENDING, Phase.UNKNOWN)

        await self._until(has_started, self._wait_s, "it is still pending; a longer --wait may help")
        return self._said

    async def _joined(self) -> str:
        async def has_joined() -> bool:
            if await self._pool.visit(self._name) >= self._design.shape.nodes:
                return True
            if await self._has_ended():
                raise _Failed(f"it ended first: {self._said}")
            return False

        await self._until(has_joined, 1.5 * self._design.boot_timeout_s, "the collector does not list all its nodes")
        if lacks := await self._pool.lacks(self._name):
            raise _Failed(f"it is in the pool, but lacks {'; '.join(lacks)}")
        checked = "" if self._design.command else ", ".join(promised(self._design))
        return f"the collector lists {counted(self._design.shape.nodes, 'startd')}{checked and f', with {checked}'}"

    async def _drained(self) -> str:
        async def has_left() -> bool:
            return not await self._pool.visit(self._name, drain=True)

        await self._until(has_left, LEAVE_WITHIN_S, "it ignores its order; run `overlay check --connect`")
        return "it has left the pool"

    async def _ended(self) -> str:
        await self._until(self._has_ended, LEAVE_WITHIN_S, "the site has not freed it")
        if self._row and self._row.outcome not in (None, Outcome.DONE):
            raise _Failed(self._said)
        return self._said

    async def _clean_up(self) -> None:
        if self._launch is None:
            return
        try:
            self._found.remote_id = await self._launch
        except Refused:
            return
        except SiteError:  # the reply was lost
            await self._until(self._is_listed, 2.5 * self._place.config.timeout_s, "the site may yet accept it")
        await self._look()
        if self._found.remote_id and not (self._row and self._row.phase is Phase.ENDED):
            await self._backend.cancel([self._found.remote_id], only_pending=False)
            self._listed_at = time.monotonic()
            await self._until(self._has_ended, CANCELLED_WITHIN_S, "it is cancelled, but has not ended")
        text = (await self._backend.collect_logs([self._name])).get(self._name, "")
        self._found.log = "\n".join(one_line(line, 1000) for line in redact(text).splitlines())

    async def _until(self, condition: Callable[[], Awaitable[bool]], most_s: float, otherwise: str) -> None:
        """Ever less often, down to once a cycle. A site or collector that misses a call is asked again."""
        began = time.monotonic()
        while True:
            try:
                if await condition():
                    return
                last = f"The site says {self._said}"
            except (SiteError, PoolError) as error:
                last = str(error)
            if (waited_s := time.monotonic() - began) > most_s:
                raise _Failed(f"after {span(waited_s)}, {otherwise}. {last}")
            await asyncio.sleep(min(self._cycle_s, 1 + waited_s / 10))

    async def _look(self) -> None:
        known = [self._found.remote_id] if self._found.remote_id else []
        if row := (await self._backend.survey(known)).get(self._name):
            self._row, self._found.remote_id, self._listed_at = row, row.remote_id, time.monotonic()
            if row.remains and row.phase is not Phase.ENDED:
                await self._backend.cancel([row.remote_id], only_pending=False)
        elif self._listed_at and time.monotonic() - self._listed_at > VANISH_S:
            self._row = Listed(self._found.remote_id or "", Phase.ENDED, detail="no longer listed")

    async def _is_listed(self) -> bool:
        await self._look()
        return self._row is not None

    async def _has_ended(self) -> bool:
        await self._look()
        return self._row is not None and self._row.phase is Phase.ENDED

    @property
    def _said(self) -> str:
        return (self._row.detail or self._row.phase) if self._row else "nothing"
