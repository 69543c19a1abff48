"""Trying the pool, every site and every signal for real, launching nothing."""

import asyncio
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from overlay.config.drone import SigningKey
from overlay.config.minting import mint
from overlay.config.schema import PoolConfig, Signal
from overlay.config.signals import signal_notes, signals_of, sources, stale_s
from overlay.config.state import Postgres
from overlay.daemon.data import rehearse_redirectors
from overlay.model.wording import moment
from overlay.pool.client import Pool, PoolError
from overlay.pool.messages import Right
from overlay.setup import Setup
from overlay.signals.cache import Cache
from overlay.signals.track import Track, source_of
from overlay.sites.backend import SiteError
from overlay.sites.registry import open_backend


async def rehearse(setup: Setup) -> list[Right]:
    pool = setup.config.pool
    drone_tokens = sorted({design.token_file for design in setup.designs.values() if design.token_file})
    found = await asyncio.gather(
        _pool(pool, as_drone=False),
        *(_pool(replace(pool, token_file=token), as_drone=True) for token in drone_tokens),
        *(_signed(pool, key) for key in dict.fromkeys(d.signing_key for d in setup.designs.values()) if key),
        *(_site(setup, name) for name in setup.config.sites),
        _signals(setup),
        asyncio.to_thread(rehearse_redirectors, setup.config),
        asyncio.to_thread(_database, setup),
        _auditor(setup),
    )
    return [right for rights in found for right in rights]


def tokenless_shapes(setup: Setup) -> list[str]:
    return [
        key for key, design in setup.designs.items() if not (design.token_file or design.signing_key or design.command)
    ]


def signal_remarks(setup: Setup) -> list[str]:
    """What the daemon would put up with, and the admin should know. No feed is called."""
    remarks = list(signal_notes(setup.config))
    for name, site in setup.config.sites.items():
        for kind, given in signals_of(site).items():
            if isinstance(given, Signal) and given.file:
                (track := Track(kind, given)).read(Cache(setup.state_file))
                if warning := track.reading(time.time()).warning:
                    remarks.append(f"sites.{name}.{kind}: {warning}.")
    return remarks


def _database(setup: Setup) -> list[Right]:
    if not isinstance(setup.state, Postgres):
        return []
    from overlay.store.store import Store, StoreError

    try:
        with Store(setup.state, write=False):
            return [Right("read the state")]
    except StoreError as error:
        return [Right("read the state", str(error))]


async def _auditor(setup: Setup) -> list[Right]:
    if not (auditor := setup.config.accounting.auditor):
        return []
    from overlay.daemon.auditor import AuditorError, try_auditor

    try:
        await try_auditor(auditor)
    except AuditorError as error:
        return [Right("reach AUDITOR", f"{str(error).rstrip('.')}. Check the server and accounting.auditor")]
    return [Right("reach AUDITOR")]


async def _signals(setup: Setup) -> list[Right]:
    from overlay.signals.polling import try_feeds  # needs aiohttp, which other commands can do without

    tried = await try_feeds([source for source in sources(setup.config) if source[1].feed], Cache(setup.state_file))
    found = []
    for name, site in setup.config.sites.items():
        for kind, given in signals_of(site).items():
            if isinstance(given, Signal) and given.feed:
                what, outcome = f"site {name}: {kind} from {source_of(given)}", tried[kind, given]
                if isinstance(outcome, float) and time.time() - outcome > stale_s(given):
                    outcome = f"it has had no fresh value since {moment(outcome)}"
                found.append(Right(what, outcome) if isinstance(outcome, str) else Right(what))
    return found


async def _pool(config: PoolConfig, *, as_drone: bool) -> list[Right]:
    whose = f"{config.token_file.name}: " if config.token_file else ""
    async with Pool(config) as pool:
        try:
            return [Right(whose + right.what, right.problem) for right in await pool.rights(as_drone=as_drone)]
        except PoolError as error:
            return [Right(f"{whose}the pool", str(error))]


async def _signed(config: PoolConfig, key: SigningKey) -> list[Right]:
    with TemporaryDirectory() as folder:
        token = Path(folder, f"a token signed with {key.file.name}")
        token.write_text(mint(key, "overlay-check", time.time(), 600))
        return await _pool(replace(config, token_file=token), as_drone=True)


async def _site(setup: Setup, name: str) -> list[Right]:
    backend = open_backend(setup.place(name, setup.config.sites[name]))
    what, found = f"site {name}: listing drones", []
    try:
        await backend.survey([])
        found.append(Right(what))
        for key, design in setup.designs.items():
            if design.shape.site == name:
                try:
                    await backend.rehearse(design)
                    found.append(Right(f"shape {key}: a dry run"))
                except SiteError as error:
                    found.append(Right(f"shape {key}: a dry run", str(error)))
    except SiteError as error:
        found.append(Right(what, str(error)))
    finally:
        await backend.close()
    return found
