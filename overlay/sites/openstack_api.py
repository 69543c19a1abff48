"""Calls to OpenStack's services, logged in with an application credential from a clouds.yaml."""

import asyncio
import re
import ssl
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import aiohttp
import msgspec
import yaml
from msgspec import Meta, Struct

from overlay.config.clouds import OpenStackConfig
from overlay.model.wording import one_line
from overlay.sites.backend import Refused, Unsure
from overlay.sites.credentials import credentials_text, parsed

# The first that takes tags for a new server: Pike's, of 2017.
VERSION = {"X-OpenStack-Nova-API-Version": "2.52", "OpenStack-API-Version": "compute 2.52"}
MOST_REPLY_BYTES = 64 * 2**20
# Keystone can lock the credential's user out after a few failures.
REJECTED_FOR_S = 3600

T = TypeVar("T")


class Denied(Refused):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Auth(Struct, frozen=True):
    auth_url: str
    application_credential_id: Annotated[str, Meta(min_length=1)]
    application_credential_secret: Annotated[str, Meta(min_length=1)]


class Cloud(Struct, frozen=True):
    auth: _Auth
    region_name: str = ""
    interface: str = "public"
    cacert: str = ""


class _Endpoint(Struct):
    interface: str
    url: str
    region_id: str | None = None


class _Service(Struct):
    type: str
    endpoints: list[_Endpoint]


class _Token(Struct):
    catalog: list[_Service]


class _Login(Struct):
    token: _Token


def read_cloud(config: OpenStackConfig) -> Cloud:
    path = config.clouds_file
    clouds = parsed(credentials_text(path), path, yaml.BaseLoader).get("clouds")
    cure = "Download the clouds.yaml of an application credential"
    if not isinstance(clouds, dict) or not clouds:
        raise Refused(f'{path} has no "clouds". {cure}')
    name = config.cloud or (next(iter(clouds)) if len(clouds) == 1 else None)
    if name not in clouds:
        raise Refused(f"{path} does not say which cloud to use. Set openstack.cloud to one of: {', '.join(clouds)}")
    try:
        cloud = msgspec.convert(clouds[name], Cloud)
    except msgspec.ValidationError as error:
        raise Refused(f"{path}: {error}. {cure}") from None
    if not re.fullmatch(r"https?://[^\s@]+", cloud.auth.auth_url):
        raise Refused(f"{path}: auth_url is not a URL. Write it like https://keystone.example.org:5000/v3")
    return cloud


class Api:
    def __init__(self, config: OpenStackConfig, timeout_s: float) -> None:
        self._config, self._timeout_s = config, timeout_s
        self._session: aiohttp.ClientSession | None = None
        self._cloud: Cloud | None = None
        self._tls: ssl.SSLContext | bool = True
        self._token, self._catalog = "", list[_Service]()
        self._rejected: tuple[float, str] | None = None  # until when, and why
        self._turn = asyncio.Lock()

    async def call(
        self, method: str, service: str, path: str, into: type[T], *, query: Mapping[str, str] = {}, body: Any = None
    ) -> T:
        token = await self._logged_in()
        try:
            _, data = await self._send(method, self._url(service, path), token, query, body)
        except Denied as error:
            if error.status != 401:
                raise
            # The token has expired. Nothing was done, so this repeats nothing.
            token = await self._logged_in(expired=token)
            _, data = await self._send(method, self._url(service, path), token, query, body)
        return _decoded(data or b"null", into, service)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        self._session = None

    async def _logged_in(self, expired: str = "") -> str:
        async with self._turn:
            if (cloud := read_cloud(self._config)) != self._cloud:
                self._tls = (
                    _tls(self._config.clouds_file.parent / Path(cloud.cacert).expanduser()) if cloud.cacert else True
                )
                self._cloud, self._token, self._rejected = cloud, "", None
            if self._token in ("", expired):
                await self._log_in(cloud.auth)
            return self._token

    async def _log_in(self, auth: _Auth) -> None:
        if self._rejected and time.monotonic() < self._rejected[0]:
            raise Refused(self._rejected[1])
        credential = {"id": auth.application_credential_id, "secret": auth.application_credential_secret}
        body = {"auth": {"identity": {"methods": ["application_credential"], "application_credential": credential}}}
        url = f"{auth.auth_url.rstrip('/').removesuffix('/v3')}/v3/auth/tokens"
        self._token = ""
        try:
            headers, data = await self._send("POST", url, "", {}, body)
        except Denied as error:
            cause = f"Keystone refuses the application credential (HTTP {error.status})"
            message = f"{cause}. Check auth_url and the credential's expiry, and renew {self._config.clouds_file}"
            if error.status == 401:
                self._rejected = time.monotonic() + REJECTED_FOR_S, message
            raise Refused(message) from None
        self._catalog = _decoded(data, _Login, "identity").token.catalog
        self._token = headers.get("X-Subject-Token", "")

    def _url(self, service: str, path: str) -> str:
        assert self._cloud
        interface, region = self._cloud.interface.removesuffix("URL"), self._cloud.region_name
        endpoints = [endpoint for found in self._catalog if found.type == service for endpoint in found.endpoints]
        urls = {e.url.rstrip("/") for e in endpoints if e.interface == interface and region in ("", e.region_id)}
        if len(urls) != 1:
            self._token = ""
            regions = ", ".join(sorted({endpoint.region_id or "" for endpoint in endpoints})) or "none"
            cause = f"the catalogue has {len(urls)} {interface} endpoints for {service}"
            raise Refused(f"{cause}. Set interface and region_name in {self._config.clouds_file}; regions: {regions}")
        # Some catalogues include the version that the path begins with.
        return urls.pop().removesuffix("/" + path.split("/")[1]) + path

    async def _send(
        self, method: str, url: str, token: str, query: Mapping[str, str], body: Any
    ) -> tuple[Mapping[str, str], bytes]:
        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=self._timeout_s), trust_env=True
        )
        headers, data = VERSION | ({"X-Auth-Token": token} if token else {}), bytearray()
        try:
            # A redirect would take the token along.
            async with self._session.request(
                method, url, params=query, json=body, headers=headers, ssl=self._tls, allow_redirects=False
            ) as reply:
                async for chunk in reply.content.iter_any():
                    data += chunk
                    if len(data) > MOST_REPLY_BYTES:
                        raise Unsure(f"{url}: the answer is longer than {MOST_REPLY_BYTES >> 20} MiB")
        except (aiohttp.ClientError, OSError) as error:
            raise Unsure(one_line(f"{url}: {str(error) or f'no answer in {self._timeout_s:g}s'}")) from None
        if reply.status >= 300:
            message = one_line(f"OpenStack: HTTP {reply.status}: {_complaint(bytes(data)) or reply.reason}")
            raise Denied(reply.status, message) if reply.status < 500 else Unsure(message)
        return reply.headers, bytes(data)


def _tls(cacert: Path) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=cacert)
    except OSError as error:
        raise Refused(f"cannot use {cacert}: {error.strerror}. Correct cacert") from None


def _decoded(data: bytes, into: type[T], service: str) -> T:
    try:
        return msgspec.json.decode(data, type=into)
    except msgspec.DecodeError as error:
        raise Unsure(f"OpenStack: the {service} service's answer cannot be read: {error}") from None


class _Fault(Struct):
    message: str = ""


def _complaint(data: bytes) -> str:
    """Its key varies: forbidden, badRequest, overLimit and others."""
    try:
        return " ".join(fault.message for fault in msgspec.json.decode(data, type=dict[str, _Fault]).values())
    except msgspec.DecodeError:
        return ""
