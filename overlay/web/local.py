"""The Unix socket, which only the daemon's account can open. Both ends go through /proc, so its path may be long."""

import asyncio
import os
import pwd
import secrets
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from overlay.web.route import Caller, Refusal, Role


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


def peer_of(transport: asyncio.BaseTransport | None) -> Caller | None:
    """None for a connection over TCP."""
    connection = transport.get_extra_info("socket") if transport else None
    if connection is None or connection.family != socket.AF_UNIX:
        return None
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if uid not in (0, os.geteuid()):
        raise Refusal(403, "This socket is only for the daemon's account.")
    name = f"{_account(uid)} on the socket (process {pid}"
    # Under sudo, the kernel still knows who logged in.
    with suppress(OSError, ValueError):
        if (login := int(Path(f"/proc/{pid}/loginuid").read_text())) not in (uid, 2**32 - 1):
            name += f", logged in as {_account(login)}"
    return Caller(name=f"{name})", role=Role.LOCAL)


def _account(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
