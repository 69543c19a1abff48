"""The keys under `data`: the federation's, and a site's."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import field

from overlay.config.values import Duration, Folder, Number, Section
from overlay.model.data import Link

USUAL_PORT = 1094
PREFIXES = {"k": 1e3, "m": 1e6, "g": 1e9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_PORT = r"(?::([0-9]{1,5}))?"


def _server(text: str) -> str:
    """With its port, and in lower case."""
    match = re.fullmatch(rf"(?:(roots?)://)?(\w[\w.-]*|\[[0-9a-f:.]+\]){_PORT}/{{0,2}}", text.strip().lower(), re.ASCII)
    if not match or not 0 < int(match[3] or USUAL_PORT) < 2**16:
        raise ValueError("not an XRootD server. Write it like root://xrootd.example.org:1094, with no path or token")
    return f"{match[1] or 'root'}://{match[2]}:{int(match[3] or USUAL_PORT)}"


def _storage(text: str) -> str:
    if "://" in text:
        return _server(text)
    match = re.fullmatch(rf"(?:[\w*][\w.*-]*|\[[0-9a-f:.*]+\]){_PORT}", text.strip().lower(), re.ASCII)
    if not match or not 0 < int(match[1] or USUAL_PORT) < 2**16:
        raise ValueError('not a server. Write it like root://se.example.org:1094, se.example.org or "*.example.org"')
    return match[0]


def _rate(text: str) -> float:
    """In bytes a second. Only a capital tells bytes from bits."""
    if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *([kKMG]i?)(B|bit)/s", text)):
        raise ValueError(f'"{text}" is not a rate. Write it like 50MB/s or 1Gbit/s')
    if (rate := float(match[1]) * PREFIXES[match[2].lower()] / (8 if match[3] == "bit" else 1)) < 1000:
        raise ValueError(f"{text} is too slow for any job. Give at least 1kB/s")
    return rate


Server = Annotated[str, _server]
Rate = Annotated[float, _rate]


class DataConfig(Section, frozen=True, kw_only=True):
    redirectors: tuple[Server, ...] = ()
    token_file: Path | None = None
    timeout_s: Duration = field(default=20, name="timeout")
    remember_s: Duration = field(default=3600, name="remember")


class SiteDataConfig(Section, frozen=True, kw_only=True):
    storage: tuple[Annotated[str, _storage], ...] = ()
    caches: tuple[Server, ...] = ()
    near: Rate = Link().near
    far: Rate = Link().far
    price: Number = 0.0
    xrdcp: Folder = "xrdcp"

    @property
    def link(self) -> Link:
        return Link(near=self.near, far=self.far, price=self.price)


class Mover(Section, frozen=True, kw_only=True):
    """What a drone's transfer plug-in is told."""

    xrdcp: str
    redirectors: tuple[str, ...]
    nearby: tuple[str, ...]  # servers that are tried in turn for a file of the federation, before its own URL


def mover(federation: DataConfig, site: SiteDataConfig | None) -> Mover | None:
    if site is None:
        return None
    doors = (server for server in site.storage if "://" in server)
    return Mover(xrdcp=site.xrdcp, redirectors=federation.redirectors, nearby=(*site.caches, *doors))
