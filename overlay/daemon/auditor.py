"""Sends each closed drone to AUDITOR. A drone is marked only once AUDITOR has it, and its name keeps it single."""

import asyncio
import math
import ssl
from datetime import UTC, datetime
from typing import Any

import aiohttp
import sqlalchemy as sa

from overlay.config.state import AuditorConfig
from overlay.model.drone import Drone
from overlay.model.errors import Failure
from overlay.model.wording import counted, one_line
from overlay.store.rollup import AWAITS_AUDITOR
from overlay.store.store import Store, drone_in
from overlay.store.tables import drones

BATCH = 100
TIMEOUT_S = 30
# What AUDITOR answers to one record that it cannot take, while it may take the next.
BAD_RECORD = (400, 413, 422)


class AuditorError(Failure):
    pass


class _Refused(AuditorError):
    pass


async def audit(store: Store, config: AuditorConfig, instance: str) -> None:
    """All that are due. Raises AuditorError if any is left."""
    if not (batch := await asyncio.to_thread(_due, store, "")):
        return
    refusals: list[str] = []
    async with await _session(config) as session:
        while batch:
            sent = []
            try:
                for drone in batch:
                    try:
                        await _send(session, config, record_of(drone, instance, config))
                        sent.append(drone)
                    except _Refused as error:
                        refusals.append(f"{drone.name}: {error}")
            finally:
                await asyncio.to_thread(_mark, store, sent)
            batch = await asyncio.to_thread(_due, store, batch[-1].name)
    if refusals:
        raise AuditorError(f"it refuses {counted(len(refusals), 'record')}, such as {refusals[0]}")


async def try_auditor(config: AuditorConfig) -> None:
    """Sends no record."""
    async with await _session(config) as session:
        status, text = await _ask(session, config, "GET", "health_check")
    # AUDITOR's roles may let a client write records and nothing else.
    if (status, text) not in ((200, ""), (403, "Insufficient permissions")):
        raise AuditorError(_reply(status, text))


def record_of(drone: Drone, instance: str, config: AuditorConfig) -> dict[str, Any]:
    """With the components that TARDIS would give, in its units."""
    assert drone.started_at is not None and drone.ended_at is not None
    meta = {"site_id": drone.site, "instance": instance, "shape": drone.shape, "outcome": drone.outcome} | config.meta
    size = drone.size
    amounts = {"Cores": drone.held_cores, "Memory": math.ceil(size.memory_mb / 1024), "GPUs": size.gpus}
    return {
        "record_id": drone.name,
        "start_time": _time(drone.started_at),
        "stop_time": _time(drone.ended_at),
        "meta": {key: [value] for key, value in meta.items() if value},
        "components": [{"name": name, "amount": amount, "scores": []} for name, amount in amounts.items()],
    }


async def _session(config: AuditorConfig) -> aiohttp.ClientSession:
    def context() -> ssl.SSLContext:
        made = ssl.create_default_context(cafile=config.ca_file)
        if config.cert_file:
            # Without a password of its own, OpenSSL would wait for one at the terminal.
            made.load_cert_chain(config.cert_file, config.key_file, password="")
        return made

    try:
        connector = aiohttp.TCPConnector(ssl=await asyncio.to_thread(context))
    except OSError as error:
        raise AuditorError(f"its ca_file, cert_file or key_file is not PEM without a password: {error}") from None
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(TIMEOUT_S))


async def _ask(
    session: aiohttp.ClientSession, config: AuditorConfig, method: str, route: str, body: object = None
) -> tuple[int, str]:
    url = f"{config.url.rstrip('/')}/{route}"
    try:
        async with session.request(method, url, json=body, allow_redirects=False) as reply:
            start = b""
            while len(start) < 1000 and (more := await reply.content.read(1000)):
                start += more
            return reply.status, start.decode(errors="replace")
    except (aiohttp.ClientError, OSError) as error:
        raise AuditorError(one_line(str(error)) or "no answer in time") from None


async def _send(session: aiohttp.ClientSession, config: AuditorConfig, record: dict[str, Any]) -> None:
    status, text = await _ask(session, config, "POST", "record", record)
    # The first reply was lost, or the drone has come back and ended again. The second is a server told not to mind.
    if "RECORD_EXISTS" in text or (status == 200 and "Record already exists" in text):
        status, text = await _ask(session, config, "PUT", "record", record)
    # A page with the status 200 comes from something in front of AUDITOR.
    if status != 200 or text:
        raise (_Refused if status in BAD_RECORD else AuditorError)(_reply(status, text))


def _reply(status: int, text: str) -> str:
    return f"HTTP {status} {one_line(text[:150])}".strip()


def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _due(store: Store, after: str) -> list[Drone]:
    query = sa.select(drones).where(AWAITS_AUDITOR, drones.c.name > after).order_by(drones.c.name).limit(BATCH)
    with store.transaction() as connection:
        return [drone_in(row) for row in connection.execute(query)]


def _mark(store: Store, sent: list[Drone]) -> None:
    """But for one that has come back meanwhile."""
    if sent:
        same = AWAITS_AUDITOR & (drones.c.name == sa.bindparam("sent")) & (drones.c.ended_at == sa.bindparam("end"))
        with store.transaction() as connection:
            rows = [{"sent": drone.name, "end": drone.ended_at} for drone in sent]
            connection.execute(sa.update(drones).where(same).values(audited=True), rows)
