import asyncio
import io
import logging
import os
import socket
import ssl
import time
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import aiohttp
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from multidict import CIMultiDict

from overlay.config.reader import ConfigError
from overlay.config.web import WebConfig
from overlay.daemon.loop import Daemon
from overlay.model.errors import Failure
from overlay.web import connection, local, rates, server
from overlay.web.peers import client_address
from overlay.web.route import Refusal
from tests.web.rig import reserved_port


def certify(folder, stem="host"):
    """Writes a certificate and its key, and returns what a client needs to trust only that."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    (folder / f"{stem}.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{stem}.key").write_bytes(private)
    return ssl.create_default_context(cafile=folder / f"{stem}.pem")


async def test_check_refuses_what_would_send_tokens_in_the_clear(unstarted_api):
    api, tls = unstarted_api, {"cert_file": "host.pem", "key_file": "host.key"}
    certify(api.folder), certify(api.folder, "other")
    issuer = {"url": "https://iam.example.org", "audience": "x"}
    for api.config["web"], listen in [
        ({}, "127.0.0.1:8642"),
        ({"listen": 9000}, "127.0.0.1:9000"),
        ({"listen": "LocalHost:9000"}, "127.0.0.1:9000"),
        ({"listen": "[::1]:9000"}, "[::1]:9000"),
        ({"listen": "0.0.0.0:9000", "tls": tls}, "0.0.0.0:9000"),
        ({"listen": "[::]:9000", "proxy": "192.0.2.0/24", "issuers": {"a": issuer}}, "[::]:9000"),
    ]:
        assert api.load().config.web.listen == listen
    for api.config["web"], cause in [
        ({"listen": "0.0.0.0:9000"}, r"web.listen: tokens would cross the network in the clear. Add web.tls"),
        ({"listen": "[::]:9000"}, "in the clear"),
        ({"listen": "example.org:80"}, "not an address and a port"),
        ({"listen": "127.0.0.1:0"}, "not an address and a port"),
        ({"listen": "127.1:80"}, "not an IP address"),
        ({"proxy": True}, "not the proxy's IP address"),
        ({"proxy": "0.0.0.0/0"}, "anyone pass for the proxy"),
        ({"url": "http://example.org"}, "in the clear"),
        ({"tls": tls | {"key_file": "other.key"}}, "do not belong together"),
        ({"tls": tls | {"key_file": "host.pem"}}, "cannot be read"),
        ({"issuers": {"a": issuer | {"url": "http://iam.example.org"}}}, "swap its keys"),
        ({"issuers": {"a": issuer, "b": dict(issuer)}}, '"a" has the same'),
        ({"issuers": {"a": issuer | {"ca_file": "host.key"}}}, "no certificate"),
        ({"issuers": {"a": {"url": issuer["url"]}}}, '"audience" is missing'),
        ({"issuers": {"a": issuer | {"owners": {"s": "alice@example.org"}}}}, "without @domain"),
    ]:
        with pytest.raises(ConfigError):
            api.load()
        assert cause in await api.command("check", status=2)


async def test_a_reload_changes_the_certificate_and_the_port_or_else_nothing(api):
    admin, first = await api.token(), certify(api.folder)
    api.web["tls"] = {"cert_file": "host.pem", "key_file": "host.key"}
    await api.reload()
    api.url = api.url.replace("http:", "https:")
    await api.get("me", admin, ssl=first)
    assert (await api.json("token", "--admin"))["link"].startswith(f"{api.url}/#")

    renewed = certify(api.folder)
    await api.reload()
    await api.get("me", admin, ssl=renewed)

    holder, port = reserved_port()
    api.web["listen"] = f"127.0.0.1:{port}"
    with holder:
        with socket.create_server(("127.0.0.1", port)), pytest.raises(ConfigError, match="cannot listen on"):
            await api.reload()
        await api.get("me", admin, ssl=ssl.create_default_context(cafile=api.folder / "host.pem"))
        await api.reload()
        with pytest.raises(aiohttp.ClientConnectionError):
            await api.get("me", admin, ssl=renewed)
        api.url = f"https://127.0.0.1:{port}"
        await api.get("me", admin, ssl=renewed)

        api.web["listen"] = f"127.0.0.2:{port}"
        with socket.create_server(("127.0.0.2", port)), pytest.raises(ConfigError, match="cannot listen on"):
            await api.reload()
        await api.get("me", admin, ssl=ssl.create_default_context(cafile=api.folder / "host.pem"))


async def test_a_port_that_is_taken_stops_the_start(unstarted_api):
    with socket.create_server(("127.0.0.1", unstarted_api.port)), pytest.raises(Failure, match="another daemon"):
        await unstarted_api.start()


async def test_a_port_that_is_taken_does_not_stop_a_takeover(unstarted_api, lab):
    api = unstarted_api
    api.config |= lab.config(state=api.config["state"])
    await api.start(active=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        api.web["listen"] = f"127.0.0.1:{taken.getsockname()[1]}"
        daemon = Daemon(api.load(), api.fleet)
        daemon.live = api.live
        leading = asyncio.create_task(daemon.run())
        while not (api.live.cycle or leading.done()):
            await asyncio.sleep(0.05)
    try:
        assert "cannot listen on" in api.live.active.warnings["reload"]
        assert (await api.get("sites/hpc", await api.token()))["name"] == "hpc"
    finally:
        leading.cancel()
        await asyncio.wait([leading])


async def test_a_stop_just_after_an_admins_verb_is_not_lost(api, monkeypatch):
    daemon = Daemon(api.live.setup, api.fleet)
    monkeypatch.setattr(daemon, "_cycle", lambda: asyncio.sleep(0))
    for steps in range(4):
        turn = asyncio.create_task(daemon._turn())
        for _ in range(5):
            await asyncio.sleep(0)
        daemon._wake.set()
        for _ in range(steps):
            await asyncio.sleep(0)
        was_running = turn.cancel()
        await asyncio.wait([turn])
        assert turn.cancelled() == was_running


def test_only_a_declared_proxy_is_let_in_and_believed():
    def address(remote, *forwarded, **config):
        headers = CIMultiDict(("X-Forwarded-For", value) for value in forwarded)
        return client_address(SimpleNamespace(remote=remote, headers=headers, secure=False), WebConfig(**config))

    proxy = {"proxy": ("192.0.2.0/24",)}
    assert address("192.0.2.1", "203.0.113.1", "203.0.113.2, 203.0.113.3", **proxy) == "203.0.113.3"
    assert address("192.0.2.1", "made up", **proxy) == "192.0.2.1"
    assert address("127.0.0.1", "203.0.113.1", **proxy) == "127.0.0.1"
    with pytest.raises(Refusal, match="only for the proxy"):
        address("203.0.113.1", "192.0.2.1", **proxy)


async def test_the_socket_is_private_needs_no_web_section_and_replaces_a_stale_one(unstarted_api, monkeypatch):
    api, folder = unstarted_api, unstarted_api.folder / ("long" * 40)
    api.config["state"] = f"sqlite:///{folder}/{'name' * 40}.db"
    del api.config["web"]
    path = local.socket_file(api.load().state_file)
    assert "No daemon of lab listens" in await api.command("pause", "hpc", status=1)
    folder.mkdir()
    local.listen(path)[0].close()
    assert "No daemon of lab listens" in await api.command("drain", "hpc", "uni", status=1)

    monkeypatch.setattr(type(path), "chmod", lambda *_: None)  # it must be private before that, too
    umask = os.umask(0)
    try:
        await api.start()
    finally:
        os.umask(umask)
    assert path.stat().st_mode & 0o777 == 0o600
    assert "Paused site hpc" in await api.command("pause", "hpc")

    path.unlink()
    await api.reload()
    assert "Resumed site hpc" in await api.command("resume", "hpc")
    await api.stop()
    assert not list(folder.glob("*.sock"))

    # A daemon that was deposed leaves its successor's alone.
    await api.start()
    with local.listen(path)[0]:
        await api.stop()
    assert path.exists()


async def test_each_caller_has_its_own_rate(api, monkeypatch):
    alice, bob = await api.token("alice"), await api.token("bob")
    api.web["rate"] = 1
    await api.reload()
    now = time.monotonic()
    monkeypatch.setattr(rates, "time", SimpleNamespace(monotonic=lambda: now))
    for token, status in ((alice, 200), ("wrong", 401)):
        for _ in range(rates.BURST_S):
            await api.get("me", token, expect=status)
        await api.get("me", token, expect=429)
        assert api.reply.headers["Retry-After"] == "1"
    await api.get("me", bob)
    await api.get("/openapi.json")
    await api.command("pause", "hpc")


async def test_requests_wait_while_the_daemon_plans_but_the_socket_does_not(api, monkeypatch):
    monkeypatch.setattr(rates, "LONGEST_HOLD_S", 1000)
    admin = await api.token()
    await api.get("me", admin)
    api.live.at_ease.clear()
    held = asyncio.create_task(api.get("me", admin))
    for _ in range(5):
        assert (await api.locally("GET", "me"))["role"] == "admin"
    assert not held.done()
    api.live.at_ease.set()
    await held


async def test_the_state_is_not_read_during_a_cycle_but_one_that_never_ends_shuts_nobody_out(api, monkeypatch):
    admin, drone = await api.token(), api.add_drone(1)
    await api.turn()
    api.live.at_ease.clear()
    with monkeypatch.context() as patch:
        patch.setattr(rates, "LONGEST_HOLD_S", 1000)
        held = asyncio.create_task(api.locally("GET", f"drones/{drone}"))
        for _ in range(20):
            await api.locally("GET", "me")
        assert not held.done()
        api.live.at_ease.set()
        assert (await held)["drone"]["name"] == drone

    monkeypatch.setattr(rates, "LONGEST_HOLD_S", 0.05)
    api.live.at_ease.clear()
    for path in ("sites", "snapshot", f"drones/{drone}", "/healthz"):
        await api.get(path, admin)


async def test_idle_connections_lock_nobody_out_and_garbage_stays_out_of_the_log(api, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 4)
    admin = await api.token()
    idle = [await asyncio.open_connection("127.0.0.1", api.port) for _ in range(6)]
    await api.get("me", admin)
    assert await idle[0][0].read() == b""
    for _, writer in idle:
        writer.close()

    for line in (f"Authorization : Bearer {admin}", f"Authorization: Bearer {admin}{'x' * 17000}"):
        reader, writer = await asyncio.open_connection("127.0.0.1", api.port)
        writer.write(f"GET /api/v1/me HTTP/1.1\r\nHost: x\r\n{line}\r\n\r\n".encode())
        reply = (await reader.readuntil(b"}")).decode()
        writer.close()
        assert " 400 " in reply and "application/json" in reply and admin[:40] not in reply + caplog.text


async def test_a_strangers_upload_is_cut_off(api, monkeypatch):
    monkeypatch.setattr(connection, "LINGER_S", 1000)
    _, writer = await asyncio.open_connection("127.0.0.1", api.port)
    writer.write(f"POST /api/v1/plan HTTP/1.1\r\nHost: x\r\nContent-Length: {2**26}\r\n\r\n".encode())
    with pytest.raises(ConnectionError):
        for _ in range(2**6):
            writer.write(bytes(2**20))
            await writer.drain()
    writer.close()
    admins = await api.ask("POST", "plan", await api.token(), data=io.BytesIO(b" " * 2**23), expect=400)
    assert f"(char {2**23})" in admins["error"]
