"""Trying the pool and every site for real, launching nothing."""

import asyncio

from msgspec.structs import replace

from overlay.config.schema import PoolConfig
from overlay.pool.client import Pool, PoolError
from overlay.pool.messages import Right
from overlay.setup import Setup
from overlay.sites.backend import SiteError
from overlay.sites.registry import open_backend


async def rehearse(setup: Setup) -> list[Right]:
    pool = setup.config.pool
    drone_tokens = sorted({design.token_file for design in setup.designs.values() if design.token_file})
    found = await asyncio.gather(
        _pool(pool, as_drone=False),
        *(_pool(replace(pool, token_file=token), as_drone=True) for token in drone_tokens),
        *(_site(setup, name) for name in setup.config.sites),
    )
    return [right for rights in found for right in rights]


def tokenless_shapes(setup: Setup) -> list[str]:
    return [key for key, design in setup.designs.items() if design.token_file is None]


async def _pool(config: PoolConfig, *, as_drone: bool) -> list[Right]:
    whose = f"{config.token_file.name}: " if config.token_file else ""
    async with Pool(config) as pool:
        try:
            return [Right(whose + right.what, right.problem) for right in await pool.rights(as_drone=as_drone)]
        except PoolError as error:
            return [Right(f"{whose}the pool", str(error))]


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
