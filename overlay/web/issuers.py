"""An issuer's public keys: found by discovery, renewed every hour, and kept through an outage."""

import asyncio
import logging
import math
import ssl
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import jwt
import msgspec
from yarl import URL

from overlay.config.web import IssuerConfig, WebConfig, is_private_channel
from overlay.model.wording import one_line
from overlay.pool.messages import Right
from overlay.signals.web import proxy_for
from overlay.web.route import Refusal

log = logging.getLogger(__name__)

ALGORITHMS = ("RS256", "ES256")
FRESH_S = 3600
STALE_S = 6 * 3600  # older keys are used only once the issuer has failed to answer
KEPT_S = 2 * 86400
LEAST_GAP_S = 60  # between two fetches, however many unknown keys are named
TIMEOUT_S = 10
MOST_BYTES = 2**18
LEAST_RSA_BITS = 2048


class _Metadata(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class Issuer:
    def __init__(self, name: str, config: IssuerConfig) -> None:
        self.name, self.config = name, config
        self._keys: dict[str, jwt.PyJWK] = {}
        self._fetched_at = self._tried_at = -math.inf
        self._trouble: str | None = None
        self._fetching: asyncio.Task[None] | None = None

    async def key(self, kid: str) -> jwt.PyJWK:
        """A request waits for the issuer only if no key at hand can decide it."""
        if (age_s := time.monotonic() - self._fetched_at) > KEPT_S:
            self._keys = {}
        if kid not in self._keys or age_s > FRESH_S:
            if time.monotonic() - self._tried_at >= LEAST_GAP_S and not (self._fetching and not self._fetching.done()):
                self._tried_at, self._fetching = time.monotonic(), asyncio.create_task(self._renew_and_tell())
            if self._fetching and (kid not in self._keys or (age_s > STALE_S and not self._trouble)):
                await asyncio.shield(self._fetching)
        if kid in self._keys:
            return self._keys[kid]
        if self._trouble:
            cause = "The keys of the token's issuer cannot be fetched, so it cannot be verified. Try again later."
            raise Refusal(401, cause, retry_s=LEAST_GAP_S)
        raise Refusal(401, "The token's issuer has no such key. Get a new token.")

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    async def renew(self) -> str | None:
        """What went wrong, if anything."""
        try:
            async with asyncio.timeout(TIMEOUT_S):
                self._keys, self._fetched_at = await self._fetch(), time.monotonic()
        except (OSError, aiohttp.ClientError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            return f"{one_line(str(error)) or f'no answer in {TIMEOUT_S}s'}. Check its url and ca_file"
        return None

    async def _renew_and_tell(self) -> None:
        before, self._trouble = self._trouble, await self.renew()
        if self._trouble and self._trouble != before:
            log.warning("cannot fetch the keys of issuer %s: %s", self.name, self._trouble)
        elif before and not self._trouble:
            log.info("the trouble with issuer %s is over", self.name)

    async def _fetch(self) -> dict[str, jwt.PyJWK]:
        url = self.config.url.rstrip("/")
        trusted = await asyncio.to_thread(ssl.create_default_context, cafile=self.config.ca_file)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trusted)) as session:
            found = msgspec.json.decode(await _get(session, f"{url}/.well-known/openid-configuration"), type=_Metadata)
            if found.issuer.rstrip("/") != url:
                raise ValueError(f"it calls itself {found.issuer}")
            if not is_private_channel(found.jwks_uri) or urlsplit(found.jwks_uri).scheme < urlsplit(url).scheme:
                raise ValueError("its jwks_uri is not https")
            listed = msgspec.json.decode(await _get(session, found.jwks_uri), type=_KeySet).keys
        keys = {}
        for entry in listed:
            # One key of a kind that we do not know must not spoil the others.
            with suppress(jwt.PyJWTError, ValueError, TypeError, KeyError):
                if "d" not in entry and entry.get("use", "sig") == "sig" and _is_strong(key := jwt.PyJWK(entry)):
                    keys[str(entry["kid"])] = key
        if not keys:
            raise ValueError(f"it lists no key for {' or '.join(ALGORITHMS)}")
        return keys


async def rehearse_issuers(web: WebConfig | None) -> list[Right]:
    issuers = web.issuers.items() if web else ()
    return [Right(f"fetch the keys of issuer {name}", await Issuer(name, its).renew()) for name, its in issuers]


def _is_strong(key: jwt.PyJWK) -> bool:
    return key.algorithm_name in ALGORITHMS and (key.key_type != "RSA" or key.key.key_size >= LEAST_RSA_BITS)


async def _get(session: aiohttp.ClientSession, url: str) -> bytearray:
    async with session.get(url, allow_redirects=False, proxy=proxy_for(URL(url))) as reply:
        if reply.status != 200:
            raise ValueError(f"{url} answers with HTTP status {reply.status}")
        body = bytearray()
        async for chunk in reply.content.iter_chunked(2**16):
            body += chunk
            if len(body) > MOST_BYTES:
                raise ValueError(f"{url} is larger than {MOST_BYTES} bytes")
        return body
