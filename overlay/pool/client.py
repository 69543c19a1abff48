"""The daemon's handle on the pool: a worker process that is killed at a deadline and started again."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self, TypeVar, cast

import msgspec

from overlay.config.schema import PoolConfig
from overlay.config.token import redact
from overlay.model.errors import Failure
from overlay.model.history import JobRun
from overlay.model.wording import one_line, span
from overlay.pool.messages import (
    AskLacks,
    CheckRights,
    History,
    Inspect,
    Interest,
    JobRead,
    JobReport,
    ListSchedds,
    Observe,
    PoolView,
    ReadHistory,
    Request,
    Right,
    Steer,
    Visit,
)

T = TypeVar("T")


class PoolError(Failure):
    pass


class Pool:
    def __init__(self, config: PoolConfig) -> None:
        self.config = config
        self._worker: asyncio.subprocess.Process | None = None
        self._token_dir = ""

    async def observe(self, interest: Interest, storage_token_file: str = "", *, once: bool = False) -> PoolView:
        request = Observe(interest, self.config.timeout_s / 2, storage_token_file, once)
        return await asyncio.to_thread(_view, await self._call(request, msgspec.Raw))

    async def steer(self, request: Steer) -> list[str]:
        """Returns what could not be done."""
        return await self._call(request, list[str])

    async def inspect(self, schedd: str | None, cluster: int, proc: int | None) -> list[JobReport]:
        return await self._call(Inspect(schedd, cluster, proc), list[JobReport])

    async def rights(self, *, as_drone: bool) -> list[Right]:
        return await self._call(CheckRights(as_drone), list[Right])

    async def visit(self, drone: str, *, drain: bool = False) -> int:
        return await self._call(Visit(drone, drain), int)

    async def lacks(self, drone: str) -> list[str]:
        return await self._call(AskLacks(drone), list[str])

    async def schedds(self) -> list[str]:
        return await self._call(ListSchedds(), list[str])

    async def history(
        self, request: ReadHistory, on_reads: Callable[[Sequence[JobRead]], object] = len
    ) -> tuple[list[JobRun], str]:
        """The runs that have ended since the cursor, and the next cursor."""
        found = await self._call(request, History)
        on_reads(found.reads)
        return await asyncio.to_thread(_runs, found.runs), found.cursor

    async def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            with suppress(ProcessLookupError):
                worker.kill()
            await worker.communicate()
        if self._token_dir:
            shutil.rmtree(self._token_dir, ignore_errors=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, request: Request, kind: type[T]) -> T:
        place = f"pool {self.config.collector}"
        try:
            async with asyncio.timeout(self.config.timeout_s):
                worker = self._worker = self._worker or await self._start()
                assert worker.stdin and worker.stdout
                worker.stdin.write(msgspec.json.encode(request) + b"\n")
                line = await worker.stdout.readuntil()
        except (OSError, asyncio.IncompleteReadError) as error:
            await self.close()
            cause = f"no answer in {span(self.config.timeout_s)}"
            if not isinstance(error, TimeoutError):
                cause = f"the process that reads it has failed ({error})"
            raise PoolError(f"{place}: {cause}") from None
        failure, result = msgspec.json.decode(line, type=tuple[str | None, msgspec.Raw])
        if failure is not None:
            raise PoolError(f"{place}: {one_line(redact(failure))}")
        return cast(T, result) if kind is msgspec.Raw else msgspec.json.decode(result, type=kind)

    async def _start(self) -> asyncio.subprocess.Process:
        self._token_dir = tempfile.mkdtemp(prefix="overlay-token-")
        environment = {key: value for key, value in os.environ.items() if key != "NOTIFY_SOCKET"}
        settings = {"DEAD_COLLECTOR_MAX_AVOIDANCE_TIME": "60", "QUERY_TIMEOUT": "20"}
        if self.config.token_file:
            # With a token, nothing of this machine's own HTCondor configuration is needed.
            environment["CONDOR_CONFIG"] = "ONLY_ENV"
            settings |= {
                "SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
                "SEC_TOKEN_DIRECTORY": self._token_dir,
                "SEC_TOKEN_SYSTEM_DIRECTORY": self._token_dir,
            }
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "overlay.pool.worker"),
            *(self.config.collector, self._token_dir, self.config.token_file or ""),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=environment | {f"_CONDOR_{key}": value for key, value in settings.items()},
            limit=2**30,
            start_new_session=True,
        )


def _view(reply: msgspec.Raw) -> PoolView:
    parts = msgspec.json.decode(reply, type=dict[str, msgspec.Raw])
    running = _runs(msgspec.json.decode(parts.pop("running"), type=list[msgspec.Raw]))
    return msgspec.structs.replace(
        msgspec.json.decode(msgspec.json.encode(parts), type=PoolView), running=tuple(running)
    )


def _runs(encoded: list[msgspec.Raw]) -> list[JobRun]:
    """One by one: the decoder holds the GIL, and the event loop needs its turns."""
    decode = msgspec.json.Decoder(JobRun).decode
    return [decode(run) for run in encoded]
