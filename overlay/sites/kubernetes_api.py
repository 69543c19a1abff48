"""Calls to a Kubernetes API server, with credentials that are read again when they change."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import msgspec
import yaml
from kubernetes_asyncio.client import ApiClient, Configuration, CoreV1Api
from kubernetes_asyncio.config import ConfigException, load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader
from msgspec import Struct

from overlay.config.clouds import KubernetesConfig
from overlay.model.wording import one_line
from overlay.sites.backend import Refused, Unsure
from overlay.sites.credentials import credentials_text, parsed

# The token that a plugin prints may last only a quarter of an hour.
RENEW_S = 600

T = TypeVar("T")


class Denied(Refused):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Status(Struct):
    message: str = ""


def read_kubeconfig(path: Path, context: str | None) -> tuple[KubeConfigLoader, object]:
    """Also returns something that differs whenever the file, or one that it names, has changed."""
    content = parsed(text := credentials_text(path), path, yaml.SafeLoader)
    try:
        loader = KubeConfigLoader(content, context, config_base_path=str(path.parent))
        entries = [entry.get(kind) or {} for kind in ("user", "cluster") for entry in content.get(f"{kind}s") or ()]
        keys = ("tokenFile", "client-certificate", "client-key", "certificate-authority")
        files = [path.parent / entry[key] for entry in entries for key in keys if key in entry]
        return loader, (text, [file.stat().st_mtime_ns for file in files if file.exists()])
    except ConfigException as error:
        raise Refused(f"{path}: {error}. Correct the file, or kubernetes.context") from None
    except (AssertionError, AttributeError, TypeError, ValueError, OSError):  # the library checks little
        raise Refused(f"{path} is no kubeconfig. Save what `kubectl config view --minify --flatten` prints") from None


class Api:
    def __init__(self, config: KubernetesConfig, timeout_s: float) -> None:
        self._config, self._timeout_s = config, timeout_s
        self._client: ApiClient | None = None
        self._source: object = None
        self._renew_at = 0.0
        self._turn = asyncio.Lock()

    async def call(self, operation: str, into: type[T], **parameters: Any) -> T:
        try:
            return msgspec.json.decode(await self.raw(operation, **parameters), type=into)
        except msgspec.DecodeError as error:
            raise Unsure(f"Kubernetes: its answer cannot be read: {error}") from None

    async def raw(self, operation: str, **parameters: Any) -> bytes:
        """`operation` is a method of CoreV1Api, whose models are too slow for a thousand pods a cycle."""
        try:
            async with asyncio.timeout(self._timeout_s):
                method = getattr(CoreV1Api(await self._connected()), operation)
                async with await method(
                    namespace=self._config.namespace, _preload_content=False, **parameters
                ) as reply:
                    data: bytes = await reply.read()
        except (aiohttp.ClientError, OSError) as error:
            raise Unsure(one_line(f"Kubernetes: {str(error) or f'no answer in {self._timeout_s:g}s'}")) from None
        if reply.status < 300:
            return data
        complaint = reply.reason
        with suppress(msgspec.DecodeError):
            complaint = msgspec.json.decode(data, type=_Status).message
        if reply.status == 401:
            self._renew_at, complaint = 0.0, "the credentials are refused. Renew those in kubernetes.kubeconfig"
        message = one_line(f"Kubernetes: HTTP {reply.status}: {complaint}", 600)
        raise Denied(reply.status, message) if reply.status < 500 else Unsure(message)

    async def close(self) -> None:
        if self._client:
            await self._client.close()
        self._client = None

    async def _connected(self) -> ApiClient:
        async with self._turn:
            path = self._config.kubeconfig
            loader, source = read_kubeconfig(path, self._config.context) if path else (None, None)
            if self._client is None or source != self._source or time.monotonic() >= self._renew_at:
                await self.close()
                self._client = await self._connect(loader)
                self._source, self._renew_at = source, time.monotonic() + RENEW_S
            return self._client

    async def _connect(self, loader: KubeConfigLoader | None) -> ApiClient:
        settings = Configuration()
        try:
            if loader:
                await loader.load_and_set(settings)
            else:
                load_incluster_config(settings)
            # A token's file usually ends with a line break.
            settings.api_key = {key: value.strip() for key, value in settings.api_key.items()}
            if not settings.host or settings.host == Configuration().host:
                raise ConfigException("it names no server")
            return ApiClient(settings)
        except (ConfigException, OSError, ValueError, TypeError) as error:
            cure = "Correct kubernetes.kubeconfig" if loader else "Outside a pod, set kubernetes.kubeconfig"
            raise Refused(one_line(f"Kubernetes: no credentials: {str(error).rstrip('.')}. {cure}")) from None
