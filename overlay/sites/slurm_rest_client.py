"""Calls to slurmrestd, in the newest version that both sides know."""

import asyncio
import re
import ssl
from contextlib import suppress
from typing import Any, TypeVar

import aiohttp
import msgspec
from msgspec import Struct

from overlay.config.batch import OLDEST_API, RestConfig
from overlay.config.token import redact
from overlay.model.wording import one_line
from overlay.sites.backend import Refused, SiteError, Unsure
from overlay.sites.slurm_request import NOT_AUTHENTICATED
from overlay.sites.slurm_rest_token import Tokens

NEWEST_API = 44
# The list of jobs has neither pages nor filters, and takes about 5 kB for each job of the cluster.
MOST_BYTES = 512 * 2**20


class Fault(Struct, frozen=True):
    error_number: int = 0
    error: str = ""
    description: str = ""


class Answer(Struct, frozen=True, kw_only=True):
    errors: tuple[Fault, ...] = ()


A = TypeVar("A", bound=Answer)


class Rebuffed(SiteError):
    """An error with Slurm's own number."""

    def __init__(self, fault: Fault) -> None:
        words = ": ".join(filter(None, (fault.description, fault.error))) or f"error {fault.error_number}"
        super().__init__(one_line(redact(words)))
        self.number = fault.error_number


class NotOffered(Refused):
    """The service has no such path or method."""


class RestClient:
    def __init__(self, config: RestConfig, timeout_s: float) -> None:
        self.user = config.user  # or else the token's, once there has been a call
        self._config = config
        self._timeout_s = timeout_s
        self._tokens = Tokens(config, timeout_s)
        self._version = config.version

    async def call(self, method: str, path: str, kind: type[A], body: object = None) -> A:
        """Raise `Refused` if it had no effect. Nothing is sent twice, unless its token was turned away."""
        self._version = version = self._version or await self._ask_version()
        status, text = await self._authenticated(method, f"slurm/{version}/{path}", body)
        if status == 404:
            self._version = self._config.version  # an upgrade may have retired it
        with suppress(msgspec.DecodeError, RecursionError):
            if faults := msgspec.json.decode(text, type=Answer).errors:
                raise Rebuffed(faults[0])
        if status in (404, 405):
            raise NotOffered(f"slurmrestd does not offer {method} {path} in {version}. Check rest.url and rest.version")
        if status != 200:
            raise _failure(status, text)
        try:
            return msgspec.json.decode(text, type=kind)
        except (msgspec.DecodeError, RecursionError) as error:
            raise Unsure(f"slurmrestd's answer in {version} cannot be read: {error}") from None

    async def _ask_version(self) -> str:
        try:
            status, text = await self._authenticated("GET", "openapi/v3", None)
        except Unsure as error:
            raise Refused(str(error)) from None
        if status != 200:
            raise Refused(f"{_failure(status, text)}, when asked for its versions. Check rest.url, or set rest.version")
        offered = {int(number) for number in re.findall(r'"\\?/slurm\\?/v0\.0\.([0-9]{1,3})\\?/', text)}
        if not (usable := sorted(number for number in offered if number >= OLDEST_API)):
            raise Refused(f"{self._config.url} offers no version from v0.0.{OLDEST_API} on. It needs Slurm 23.11")
        return f"v0.0.{max((number for number in usable if number <= NEWEST_API), default=usable[0])}"

    async def _authenticated(self, method: str, path: str, body: object) -> tuple[int, str]:
        turned_away = None
        for _ in range(2):
            if (token := await self._tokens.get()) == turned_away:
                break
            self.user = self._config.user or token.user
            headers = {"X-SLURM-USER-TOKEN": token.text} | ({"X-SLURM-USER-NAME": self.user} if self.user else {})
            status, text = await self._exchange(method, path, headers, body)
            if status not in (401, 511) and not (status >= 500 and _is_unauthenticated(text)):
                return status, text
            self._tokens.forget(turned_away := token)
        key = "token_file" if self._config.token_file else "token_command"
        raise Refused(f"slurmrestd turns the token away. Check rest.{key} and rest.user")

    async def _exchange(self, method: str, path: str, headers: dict[str, str], body: Any) -> tuple[int, str]:
        """On a connection of its own: a kept one may have been closed, which would look like a lost reply."""
        url, sent = self._config.url.rstrip("/"), False

        async def sending(*_: object) -> None:
            nonlocal sent
            sent = True

        (trace := aiohttp.TraceConfig()).on_connection_create_end.append(sending)
        try:
            trusted = tls_context(self._config) if url.startswith("https") else True
            async with (
                asyncio.timeout(self._timeout_s),
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), trace_configs=[trace]) as session,
                # A redirect would take the token with it.
                session.request(
                    method, f"{url}/{path}", headers=headers, json=body, ssl=trusted, allow_redirects=False
                ) as reply,
            ):
                return reply.status, await _text(reply)
        except aiohttp.ClientSSLError:
            raise Refused(f"TLS with {url} failed. Check its certificate, and rest.ca_file") from None
        except aiohttp.ClientConnectorError as error:
            raise Refused(f"cannot reach {url}: {error.os_error.strerror or 'no connection'}") from None
        except (aiohttp.ClientError, OSError) as error:
            late = isinstance(error, TimeoutError)
            cause = f"no answer in {self._timeout_s:g}s" if late else f"the exchange broke off ({type(error).__name__})"
            raise (Unsure if sent else Refused)(f"{url}: {cause}") from None


def tls_context(config: RestConfig) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=config.ca_file)
    except OSError:
        raise Refused(f"{config.ca_file} holds no certificate. Name a file in PEM format") from None


async def _text(reply: aiohttp.ClientResponse) -> str:
    body = bytearray()
    async for chunk in reply.content.iter_any():
        body += chunk
        if len(body) > MOST_BYTES:
            raise Unsure(f"slurmrestd's answer is larger than {MOST_BYTES >> 20} MiB. Use the back end slurm")
    return body.decode(errors="replace")  # other users name their jobs as they like


def _is_unauthenticated(text: str) -> bool:
    return bool(re.search(rf'"error_number":\s*{NOT_AUTHENTICATED}\b', text))


def _failure(status: int, text: str) -> SiteError:
    """A gateway's 5xx may follow a call that got through."""
    words = "" if "<" in text else one_line(redact(text[:200]))
    return (Refused if 300 <= status < 500 else Unsure)(f"HTTP status {status} from slurmrestd {words}".strip())
