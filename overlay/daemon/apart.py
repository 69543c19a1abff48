"""Planning in a process of its own, for a policy that may hang or crash. It is sent snapshots, one on each line."""

import asyncio
import os
import signal
import sys
import threading
import time
from contextlib import suppress

import msgspec

from overlay.model.plan import Plan
from overlay.model.snapshot import MOST_BYTES, Snapshot
from overlay.model.wording import span
from overlay.policy.decide import decide, decide_instead
from overlay.policy.registry import open_policy

LOADING_S = 60  # for the process to start and import the policy, which does not count against the time limit


class Apart:
    def __init__(self) -> None:
        self._worker: asyncio.subprocess.Process | None = None
        self._ready: asyncio.Task[bytes] | None = None

    async def plan(self, snapshot: Snapshot) -> Plan:
        """The default's, if the policy gives none in time."""
        limit_s = snapshot.policy.time_limit_s or LOADING_S
        try:
            if not await self._is_ready(snapshot.policy.name, limit_s):
                return await asyncio.to_thread(decide_instead, snapshot, "is still being loaded")
            assert self._worker and self._worker.stdin and self._worker.stdout
            async with asyncio.timeout(limit_s):
                self._worker.stdin.write(msgspec.json.encode(snapshot) + b"\n")
                return msgspec.json.decode(await self._worker.stdout.readline(), type=Plan)
        except TimeoutError:
            cause = f"took more than its time limit of {span(limit_s)}"
        except (OSError, ValueError, msgspec.MsgspecError):
            cause = "ended its process"
        await self.close()
        return await asyncio.to_thread(decide_instead, snapshot, cause)

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        if self._ready:
            self._ready.cancel()
            await asyncio.wait([self._ready])
        if worker:
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            with suppress(TimeoutError):  # a child that has left its group may hold the pipes
                async with asyncio.timeout(2):
                    await worker.communicate()

    async def _is_ready(self, name: str, patience_s: float) -> bool:
        if self._worker is None or self._ready is None:
            self._worker = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__, name),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env={key: value for key, value in os.environ.items() if key != "NOTIFY_SOCKET"},
                limit=MOST_BYTES,
                start_new_session=True,  # Ctrl-C is for the daemon
            )
            assert self._worker.stdout
            self._ready = asyncio.create_task(asyncio.wait_for(self._worker.stdout.readline(), LOADING_S))
        done, _ = await asyncio.wait([self._ready], timeout=patience_s)
        if done:
            self._ready.result()
        return bool(done)


def _end_with(parent: int) -> None:
    """Also while the policy hangs."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main(name: str) -> None:
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    # What the policy prints goes to the log.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(Exception):  # `decide` says why
        open_policy(name)
    replies.write(b"ready\n")
    replies.flush()
    for line in sys.stdin.buffer:
        replies.write(msgspec.json.encode(decide(msgspec.json.decode(line, type=Snapshot))) + b"\n")
        replies.flush()


if __name__ == "__main__":
    main(sys.argv[1])
