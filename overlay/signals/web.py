"""Asking a service: in turns, within limits of size and time, and with no key in what is said about it."""

import asyncio
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from importlib.metadata import version

import aiohttp
from yarl import URL

from overlay.model.wording import moment

MOST_BYTES = 16 * 2**20
TIMEOUT_S = 30
MOST_REDIRECTS = 3
LONGEST_PAUSE_S = 86400
GAP_S = 0.25  # between two requests to a public service. The strictest that states a limit allows 400 a minute


class FeedError(Exception):
    """A cause and its cure. It may quote a service, which may quote a key."""


class Refused(FeedError):
    """An HTTP status that is no success."""

    def __init__(self, status: int, body: bytes) -> None:
        cure = {
            401: "Check key_file",
            403: "Check key_file, and that the account's plan covers the zone",
            429: "Raise `every`, or ask less from this account",
        }.get(status, "Check `url` and the zone or query" if status < 500 else "The fault is the service's")
        super().__init__(f"it answers with HTTP status {status}. {cure}")
        self.status, self.body = status, body

    @property
    def is_final(self) -> bool:
        """Asking again would not help."""
        return self.status < 500 and self.status not in (408, 429)


class Web:
    """One endpoint, shared by all the feeds that use it."""

    def __init__(self, url: str, *, is_public: bool) -> None:
        self._url = URL(url)
        self.paused_until = 0.0
        self.logins: dict[tuple[str, str], tuple[float, str]] = {}  # by user and password: when it ends, and the token
        self.logging_in = asyncio.Lock()
        self._turn = asyncio.Semaphore(1 if is_public else 8)
        self._gap_s = GAP_S if is_public else 0.0
        self._free_at = 0.0

    def pause(self, until: float) -> None:
        self.paused_until = max(self.paused_until, min(until, time.time() + LONGEST_PAUSE_S))

    async def get(self, path: str, query: Mapping[str, str], headers: Mapping[str, str], pause_s: float) -> bytes:
        """`pause_s` is for a service that says "too many requests", and not for how long."""
        async with self._turn:
            await asyncio.sleep(self._free_at - time.monotonic())
            if time.time() < self.paused_until:
                raise FeedError(f"it has asked for a pause until {moment(self.paused_until)}")
            # aiohttp's own messages are left out: they hold the URL, and ENTSO-E's key is in it.
            try:
                async with asyncio.timeout(TIMEOUT_S):
                    return await self._get((self._url / path).with_query(query), headers, pause_s)
            except TimeoutError:
                raise FeedError(f"{self._url.host} gave no whole answer within {TIMEOUT_S}s") from None
            except aiohttp.ClientSSLError:
                raise FeedError(f"TLS with {self._url.host} failed. Check its certificate, or $SSL_CERT_FILE") from None
            except aiohttp.ClientConnectorError as error:
                cause = error.os_error.strerror or "no connection"
                raise FeedError(f"cannot reach {error.host}: {cause}. Check `url` and $https_proxy") from None
            except (aiohttp.ClientError, ValueError) as error:
                raise FeedError(f"the exchange with {self._url.host} broke off ({type(error).__name__})") from None
            finally:
                self._free_at = time.monotonic() + self._gap_s

    async def _get(self, url: URL, headers: Mapping[str, str], pause_s: float) -> bytes:
        async with aiohttp.ClientSession(headers={"User-Agent": f"overlay/{version('overlay')}", **headers}) as session:
            for _ in range(MOST_REDIRECTS + 1):
                async with session.get(url, allow_redirects=False, proxy=proxy_for(url)) as reply:
                    if reply.status in (301, 302, 303, 307, 308):
                        url = url.join(URL(reply.headers.get("Location", "")))
                        if (url.scheme, url.host, url.port) != (self._url.scheme, self._url.host, self._url.port):
                            raise FeedError("it redirects to another host, which is not followed. Put that in `url`")
                        continue
                    if reply.status >= 400:
                        asked_s = _retry_after_s(reply.headers.get("Retry-After", ""))
                        if asked_s or reply.status == 429:
                            self.pause(time.time() + (asked_s or pause_s))
                    body = await _body(reply)
                    if reply.status >= 300:
                        raise Refused(reply.status, body)
                    return body
        raise FeedError(f"it redirects more than {MOST_REDIRECTS} times. Check `url`")


async def _body(reply: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in reply.content.iter_chunked(2**16):
        body += chunk
        if len(body) > MOST_BYTES:
            raise FeedError(f"its reply is larger than {MOST_BYTES >> 20} MiB. Check `url` and the zone or query")
    return bytes(body)


def _retry_after_s(text: str) -> float:
    if text.isascii() and text.isdigit():
        return max(1.0, float(text))
    with suppress(ValueError, OverflowError):
        if (date := parsedate_tz(text)) and date[0] < 3000:
            return max(1.0, mktime_tz(date) - time.time())
    return 0.0


def proxy_for(url: URL) -> str | None:
    """aiohttp's own way to a proxy would also send passwords from ~/.netrc."""
    is_direct = url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.host or "")
    return None if is_direct else urllib.request.getproxies().get(url.scheme)
