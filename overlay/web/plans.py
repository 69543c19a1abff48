"""The routes about snapshots and plans."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from aiohttp import web

from overlay.daemon.live import Live
from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.model.wording import span
from overlay.web.rates import Pace
from overlay.web.route import Call, Refusal, Role, Routes
from overlay.web.whatif import HEADER, MOST_CPU_S

MOST_BYTES = 64 * 2**20
LONGEST_S = 300  # on a busy machine, the process gets little of the processor
IDLE_S = 60
PIECE = 200  # items
CHUNK = 2**18  # bytes


class WhatIf:
    """The process that plans for others: one at a time, ended when it takes too long or has been idle."""

    def __init__(self, _: Live) -> None:
        self.busy = False
        self._worker: asyncio.subprocess.Process | None = None
        self._ending: asyncio.Task[None] | None = None

    async def plan(self, policy: bytes, snapshot: bytearray) -> tuple[int, bytes]:
        """An HTTP status, with the plan or the complaint."""
        if self._ending:
            self._ending.cancel()
        try:
            async with asyncio.timeout(LONGEST_S):
                if (worker := self._worker) is None or worker.returncode is not None:
                    worker = self._worker = await _start()
                assert worker.stdin and worker.stdout
                worker.stdin.write(HEADER.pack(len(policy), len(snapshot)) + policy)
                for at in range(0, len(snapshot), CHUNK):
                    worker.stdin.write(snapshot[at : at + CHUNK])
                    await worker.stdin.drain()
                status, size = HEADER.unpack(await worker.stdout.readexactly(HEADER.size))
                reply = await worker.stdout.readexactly(size)
        except (OSError, asyncio.IncompleteReadError):
            await self.close()
            limits = f"{span(MOST_CPU_S)} of processor time, {span(LONGEST_S)} in all, and the memory allowed"
            raise Refusal(422, f"No plan was made within {limits}.") from None
        except asyncio.CancelledError:  # the caller has gone, and the next must not get this answer
            await self.close()
            raise
        self._ending = asyncio.create_task(self._end_when_idle())
        return status, reply

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        if self._ending and self._ending is not asyncio.current_task():
            self._ending.cancel()
        if worker:
            with suppress(ProcessLookupError):
                worker.kill()
            await worker.communicate()

    async def _end_when_idle(self) -> None:
        await asyncio.sleep(IDLE_S)
        await self.close()


async def _start() -> asyncio.subprocess.Process:
    environment = {key: value for key, value in os.environ.items() if key != "NOTIFY_SOCKET"}
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "overlay.web.whatif"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=environment | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )


routes = Routes(WhatIf)


@routes.add("GET", "/api/v1/snapshot", Role.ADMIN, reply=Snapshot)
async def get_snapshot(call: Call) -> web.StreamResponse:
    """All that the policy was told in the last cycle."""
    return await _send(call, _pieces(call.cycle.snapshot))


@routes.add("GET", "/api/v1/plan", Role.ADMIN, reply=Plan)
async def get_plan(call: Call) -> web.StreamResponse:
    """What the policy decided in the last cycle."""
    return await _send(call, _pieces(call.cycle.plan))


@routes.add(
    "POST",
    "/api/v1/plan",
    Role.ADMIN,
    body=Snapshot,
    reply=Plan,
    refusals={422: "The snapshot cannot be planned, or not within the limits of time and memory."},
)
async def post_plan(call: Call) -> web.StreamResponse:
    """What a policy would do with this snapshot. Nothing changes.

    The policy is the snapshot's own, or the daemon's if it has no `policy`.
    """
    if (what_if := call.kept(WhatIf)).busy:
        raise Refusal(429, "Another what-if plan is being made. Try again.", retry_s=2)
    what_if.busy = True
    try:
        snapshot = await call.body(MOST_BYTES)
        call.audit("asked for a what-if plan")
        status, reply = await what_if.plan(msgspec.json.encode(call.live.setup.policy), snapshot)
    finally:
        what_if.busy = False
    if status != 200:
        raise Refusal(status, reply.decode())
    return await _send(call, (reply[at : at + CHUNK] for at in range(0, len(reply), CHUNK)))


def _pieces(whole: msgspec.Struct) -> Iterator[bytes]:
    """Its JSON. The encoder holds the GIL, so a thread would not spare the loop."""
    for number, (name, value) in enumerate(msgspec.structs.asdict(whole).items()):
        opening = f'{"," if number else "{"}"{name}":'.encode()
        if not isinstance(value, tuple) or len(value) <= PIECE:
            yield opening + msgspec.json.encode(value)
            continue
        for at in range(0, len(value), PIECE):
            yield (b"," if at else opening + b"[") + msgspec.json.encode(value[at : at + PIECE])[1:-1]
        yield b"]"
    yield b"}"


async def _send(call: Call, pieces: Iterator[bytes]) -> web.StreamResponse:
    response, pace = web.StreamResponse(headers={"Content-Type": "application/json"}), call.kept(Pace)
    with suppress(ConnectionError):
        await response.prepare(call.request)
        for piece in pieces:
            await response.write(piece)
            pace.moved(len(piece))
            if len(piece) > 4096:
                await (pace.give_way() if call.caller.role is Role.LOCAL else pace.turn())
    return response
