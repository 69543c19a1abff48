"""What must be remembered of an account at a site, so that no code is used twice and no rejection locks it.

It is kept in small files beside the state, which every site, every command and the next daemon share.
They hold times and digests, and no secret.
"""

import asyncio
import fcntl
import hashlib
import os
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from overlay.model.backoff import Backoff, back_off

FOLDER = "ssh-logins"
FIRST_PAUSE_S = 6 * 3600
LONGEST_PAUSE_S = 7 * 86400
# Credentials that a program renews every minute must not be tried every minute.
MOST_IN_A_ROW = 3


class Record(Struct):
    rejected: dict[str, Backoff] = field(default_factory=dict)  # by the digest of the credentials
    in_a_row: list[Backoff] = field(default_factory=list)  # the last rejections since a login was accepted
    accepted: str = ""  # the digest of the credentials that last worked
    coded_until: float = 0.0  # the end of the last TOTP code that was given away


class Account:
    """An account goes by several marks, and is the same as any other that shares one of them."""

    def __init__(self, folder: Path, files: dict[str, int]) -> None:
        self.folder = folder
        self._records = {mark: (file, _read(file)) for mark, file in files.items()}

    def pause(self, credentials: str) -> Backoff | None:
        """Why these credentials may not be tried now."""
        pauses = []
        for _, record in self._records.values():
            pauses += [record.rejected[credentials]] if credentials in record.rejected else []
            if len(record.in_a_row) == MOST_IN_A_ROW and credentials != record.accepted:
                pauses.append(record.in_a_row[-1])
        since = _forgiven_at(self.folder)
        holding = (pause for pause in pauses if pause.failed_at > since and time.time() < pause.until)
        return max(holding, key=lambda pause: pause.until, default=None)

    def reject(self, credentials: str, cause: str) -> None:
        now = time.time()
        for _, record in self._records.values():
            last = record.rejected.get(credentials)
            pause = back_off(last, cause, now, first_s=FIRST_PAUSE_S, longest_s=LONGEST_PAUSE_S)
            kept = {key: old for key, old in record.rejected.items() if old.until > now - LONGEST_PAUSE_S}
            record.rejected = kept | {credentials: pause}
            record.in_a_row = [*record.in_a_row, pause][-MOST_IN_A_ROW:]
        self._save()

    def accept(self, credentials: str) -> None:
        for _, record in self._records.values():
            record.rejected.pop(credentials, None)
            record.accepted, record.in_a_row = credentials, []
        self._save()

    def coded_until(self, mark: str) -> float:
        return self._records[mark][1].coded_until

    def spend_code(self, mark: str, until: float) -> None:
        self._records[mark][1].coded_until = until
        self._save()

    def _save(self) -> None:
        for file, record in self._records.values():
            # Padded instead of cut, so that one write does it all, and a full disk stops only a file's first.
            os.pwrite(file, msgspec.json.encode(record).ljust(max(4096, os.fstat(file).st_size)), 0)


@asynccontextmanager
async def held_account(state_dir: Path, marks: Iterable[str]) -> AsyncIterator[Account]:
    """One login at a time, so that sites which start together cause one rejection and not one each."""
    folder = state_dir / FOLDER
    folder.mkdir(0o700, parents=True, exist_ok=True)
    _hand_over(folder, state_dir)
    with ExitStack() as stack:
        files = {}
        for mark in sorted(set(marks)):
            path = folder / f"{hashlib.sha256(mark.encode()).hexdigest()[:16]}.json"
            files[mark] = file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            stack.callback(os.close, file)
            _hand_over(path, state_dir)
            while not _try_to_lock(file):
                await asyncio.sleep(0.05)
        yield Account(folder, files)


def forgive(state_dir: Path) -> None:
    """Allow each account one more try."""
    with suppress(OSError):  # without the folder, there is nothing to forgive
        (state_dir / FOLDER / "reloaded").write_text(repr(time.time()))


def _forgiven_at(folder: Path) -> float:
    try:
        return float((folder / "reloaded").read_text())
    except (OSError, ValueError):
        return 0.0


def _hand_over(path: Path, state_dir: Path) -> None:
    """`sudo overlay check --connect` must leave nothing that the daemon cannot write."""
    if os.geteuid() == 0:
        owner = state_dir.stat()
        os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _try_to_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(file: int) -> Record:
    try:
        return msgspec.json.decode(os.pread(file, 1_000_000, 0), type=Record)
    except msgspec.DecodeError:  # it is new
        return Record()
