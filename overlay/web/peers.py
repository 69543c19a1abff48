"""Who is at the other end of a connection."""

import asyncio
import os
import pwd
import socket
import struct
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path

from aiohttp import web

from overlay.config.web import WebConfig, is_loopback
from overlay.web.route import Caller, Refusal, Role


def local_caller(transport: asyncio.BaseTransport | None) -> Caller | None:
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


def client_address(request: web.Request, config: WebConfig) -> str:
    """Only a declared proxy is believed about whom it speaks for."""
    address = request.remote or "0.0.0.0"
    if any(ip_address(address) in ip_network(network) for network in config.proxy):
        try:
            forwarded = ",".join(request.headers.getall("X-Forwarded-For", ())).rpartition(",")[2]
            return str(ip_address(forwarded.strip().partition("%")[0]))
        except ValueError:
            return address
    if not (request.secure or is_loopback(address)):
        raise Refusal(403, "This port is only for the proxy. Go through that.")
    return address


def _account(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
