"""Listening: on the Unix socket always, and on `web.listen` if there is one."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

from overlay.config.reader import ConfigError
from overlay.config.web import WebConfig, tls_context
from overlay.daemon import loop
from overlay.daemon.live import Live
from overlay.model.errors import Failure
from overlay.setup import Setup
from overlay.web import local
from overlay.web.app import Application
from overlay.web.connection import Connection

log = logging.getLogger(__name__)

# The daemon needs its other descriptors for sites and the state.
MOST_CONNECTIONS = 256
HANDSHAKE_S = 10


class _Door:
    """One listening socket, with its connections."""

    def __init__(self, listener: socket.socket, server: web.Server, application: Application) -> None:
        self.tls: ssl.SSLContext | None = None
        self._listener, self._server, self._pace = listener, server, application.pace
        self._connections: dict[asyncio.Task[None], None] = {}  # the oldest first
        listener.setblocking(False)
        self._accepting = asyncio.create_task(self._accept())

    async def close(self) -> None:
        for task in (tasks := [self._accepting, *self._connections]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._listener.close()

    async def _accept(self) -> None:
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # out of descriptors, or the client has gone
                await asyncio.sleep(0.1)
                continue
            # The oldest makes way, so that connections which are merely held open lock nobody out.
            if len(self._connections) >= MOST_CONNECTIONS:
                del self._connections[oldest := next(iter(self._connections))]
                oldest.cancel()
            self._connections[task := asyncio.create_task(self._attend(accepted))] = None
            task.add_done_callback(lambda done: self._connections.pop(done, None))
            await (asyncio.sleep(0) if accepted.family == socket.AF_UNIX else self._pace.turn())

    async def _attend(self, accepted: socket.socket) -> None:
        connection = Connection(self._server, self._pace)
        with suppress(OSError):
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection, accepted, ssl=self.tls, ssl_handshake_timeout=HANDSHAKE_S if self.tls else None
            )
            try:
                await connection.lost.wait()
            finally:
                if not connection.lost.is_set():
                    transport.abort()


class _Doors:
    def __init__(self, live: Live, server: web.Server, application: Application) -> None:
        self._live, self._server, self._application = live, server, application
        self._socket_made: os.stat_result | None = None
        self._local: _Door | None = None
        self._port: _Door | None = None
        self._config: WebConfig | None = None

    async def follow(self, setup: Setup) -> None:
        """If this raises, the port is as it was."""
        if self._live.active:
            await self._open_socket(local.socket_file(setup.state_file))
        config = setup.config.web
        try:
            tls = await asyncio.to_thread(tls_context, config.tls) if config and config.tls else None
        except ValueError as error:
            raise ConfigError(setup.source.locate(("web", "tls"), str(error))) from None
        if (config and config.listen) != (self._config and self._config.listen):
            try:
                await self._move(config, tls)
            except OSError as error:
                cause = f"cannot listen on {config and config.listen}: {(error.strerror or '').partition(' (')[0]}"
                cure = "If another daemon is running there, stop it. Else give another address"
                raise ConfigError(setup.source.locate(("web", "listen"), f"{cause}. {cure}")) from None
        if self._port:
            self._port.tls = tls
        self._config = config

    async def close(self) -> None:
        for door in filter(None, (self._port, self._local)):
            await door.close()
        if local.is_same(path := local.socket_file(self._live.setup.state_file), self._socket_made):
            with suppress(OSError):
                path.unlink()

    async def _move(self, config: WebConfig | None, tls: ssl.SSLContext | None) -> None:
        old, before = self._port, self._config
        # With the same port, the new address may overlap the old, which must then go first.
        if old and before and config and config.address[1] == before.address[1]:
            self._port = None
            await old.close()
            try:
                self._port = self._open_port(config, tls)
            except OSError:
                self._port = self._open_port(before, old.tls)
                raise
        else:
            self._port = self._open_port(config, tls) if config else None
            if old:
                await old.close()

    def _open_port(self, config: WebConfig, tls: ssl.SSLContext | None) -> _Door:
        family = socket.AF_INET6 if ":" in config.address[0] else socket.AF_INET
        door = _Door(socket.create_server(config.address, family=family), self._server, self._application)
        door.tls = tls
        log.info("listening on %s://%s", "https" if tls else "http", config.listen)
        return door

    async def _open_socket(self, path: Path) -> None:
        """Again, if it has been removed, or a daemon that was active meanwhile has replaced it."""
        if self._local and local.is_same(path, self._socket_made):
            return
        if self._local:
            await self._local.close()
        try:
            listener, self._socket_made = local.listen(path)
            self._local = _Door(listener, self._server, self._application)
        except OSError as error:  # some file systems hold no sockets, which is no reason to launch no drones
            log.warning("cannot make %s: %s. `overlay pause` and its like will not work", path, error.strerror)


@asynccontextmanager
async def serving(live: Live) -> AsyncIterator[Application]:
    """The port opens at once, and the socket when the daemon becomes active."""
    application = Application(live)
    runner = web.AppRunner(application.app, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    assert runner.server
    doors = _Doors(live, runner.server, application)
    try:
        try:
            await doors.follow(live.setup)
        except ConfigError as error:  # the port may be free at the next try, so systemd is to make one
            raise Failure(str(error)) from None
        live.on_setup.append(doors.follow)
        yield application
    finally:
        await doors.close()
        await runner.cleanup()
        await application.close()


async def serve(setup: Setup, record_to: Path | None) -> None:
    """The daemon with its web, which also answers while the daemon stands by."""
    async with serving(live := Live(setup)):
        await loop.serve(live, record_to)
