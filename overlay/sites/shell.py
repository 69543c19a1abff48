"""Running a site's commands. A command is a list of words, never a line for a shell."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from msgspec import Struct

from overlay.config.token import redact
from overlay.model.wording import one_line
from overlay.sites.backend import Refused, Unsure


class Reply(Struct, frozen=True):
    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        return one_line(redact(self.stderr or self.stdout)) or f"exit status {self.status}"


class Shell(Protocol):
    async def run(self, words: Sequence[str], stdin: str | bytes = "") -> Reply:
        """Run it in the account's home. Raise `Refused` if it did not start, `Unsure` if it gave no exit status."""

    async def close(self) -> None: ...


def site_environment() -> dict[str, str]:
    """Ours, without what systemd meant for the daemon alone."""
    private = ("NOTIFY_SOCKET", "WATCHDOG_", "CREDENTIALS_DIRECTORY", "JOURNAL_STREAM")
    return {key: value for key, value in os.environ.items() if not key.startswith(private)}


class LocalShell:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s

    async def run(self, words: Sequence[str], stdin: str | bytes = "") -> Reply:
        pipe, data = asyncio.subprocess.PIPE, stdin.encode() if isinstance(stdin, str) else stdin
        try:
            process = await asyncio.create_subprocess_exec(
                *words, stdin=pipe, stdout=pipe, stderr=pipe, env=site_environment(), start_new_session=True
            )
        except OSError as error:
            raise Refused(f"cannot run {words[0]}: {error.strerror}") from None
        try:
            async with asyncio.timeout(self._timeout_s):
                stdout, stderr = await process.communicate(data)
        except TimeoutError:
            raise Unsure(f"no answer in {self._timeout_s:g}s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if (status := await process.wait()) < 0:
            raise Unsure(f"the command was killed by signal {-status}")
        return Reply(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    async def close(self) -> None:
        """Nothing stays open."""
