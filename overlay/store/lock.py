"""One daemon to a state. The kernel drops the lock when its holder dies, however it dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from overlay.config.state import Postgres
from overlay.store.lease import LEADER
from overlay.store.store import Store, StoreError


@contextmanager
def sole_daemon(state: Path) -> Iterator[None]:
    try:
        state.parent.mkdir(parents=True, exist_ok=True)
        file = _lock_file(state).open("ab+", buffering=0)
    except OSError as error:
        raise StoreError(
            f"cannot write {error.filename}: {error.strerror}. Make it writable, or change `state`"
        ) from None
    with file:
        # `daemon_runs` holds the lock for an instant.
        for _ in range(20):
            if _try(file.fileno(), fcntl.LOCK_EX):
                break
            time.sleep(0.05)
        else:
            file.seek(0)
            holder = file.read().decode(errors="replace").strip()
            raise StoreError(
                f"another daemon ({holder}) is running on {state}. Stop it, or give this one its own state"
            )
        with suppress(OSError):  # the lock holds without it, and the store says that the disk is full
            file.truncate(0)
            file.write(f"process {os.getpid()} on {os.uname().nodename}\n".encode())
        yield


def daemon_runs(state: Path | Postgres) -> bool:
    if isinstance(state, Postgres):
        with Store(state, write=False) as store, store.transaction() as connection:
            # A database that no daemon has seen is read as an empty one in memory.
            return connection.dialect.name == "postgresql" and connection.scalar(LEADER) is not None
    try:
        with _lock_file(state).open() as file:
            return not _try(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _lock_file(state: Path) -> Path:
    return Path(f"{state.resolve()}.lock")


def _try(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
