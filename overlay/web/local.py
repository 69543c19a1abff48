"""The Unix socket, which only the daemon's account can open. Both ends go through /proc, so its path may be long."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def socket_file(state_file: Path) -> Path:
    return Path(f"{state_file.resolve()}.sock")


@contextmanager
def short_name(path: Path) -> Iterator[str]:
    """A socket's address holds 107 bytes."""
    descriptor = os.open(path, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def listen(path: Path) -> tuple[socket.socket, os.stat_result]:
    """Only the active daemon calls this, so a socket that is already there is a dead or deposed daemon's."""
    fresh, listener = path.with_name(f".{secrets.token_hex(8)}.sock"), socket.socket(socket.AF_UNIX)
    try:
        # The file is born with the socket's mode.
        os.fchmod(listener.fileno(), 0o600)
        with short_name(path.parent) as folder:
            listener.bind(f"{folder}/{fresh.name}")
        fresh.chmod(0o600)
        listener.listen()
        return listener, fresh.replace(path).stat()
    except OSError:
        listener.close()
        fresh.unlink(missing_ok=True)
        raise


def is_same(path: Path, made: os.stat_result | None) -> bool:
    try:
        return made is not None and os.path.samestat(made, path.stat())
    except OSError:
        return False
