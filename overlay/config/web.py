"""The `web:` section: where the daemon listens, and whose tokens it believes."""

import re
import ssl
from collections.abc import Iterator
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import field

from overlay.config.reader import Keys
from overlay.config.values import Endpoint, Name, Positive, Section, like

USUAL_PORT = 8642
OWNER = r"\w[\w.+-]{0,63}"


def _listen(text: str) -> str:
    """As HOST:PORT, with the host as a number."""
    cure = f'Write it like "127.0.0.1:{USUAL_PORT}" or "[::]:{USUAL_PORT}", with a number for the host'
    found = re.fullmatch(r"(?:(localhost|[0-9.]+|\[[0-9a-f:.]+\]):)?([0-9]{1,5})", text.strip().lower())
    if not found or not 1 <= int(found[2]) <= 65535:
        raise ValueError(f"not an address and a port. {cure}")
    try:
        host = ip_address("127.0.0.1" if found[1] in (None, "localhost") else found[1].strip("[]"))
    except ValueError:
        raise ValueError(f"{found[1]} is not an IP address. {cure}") from None
    return f"[{host}]:{int(found[2])}" if host.version == 6 else f"{host}:{int(found[2])}"


def _network(text: str) -> str:
    try:
        network = ip_network(text.strip(), strict=False)
    except ValueError:
        raise ValueError("not the proxy's IP address. Write it like 10.0.0.5 or 10.0.0.0/24") from None
    if network.prefixlen == 0:
        raise ValueError("this would let anyone pass for the proxy. Give its own address or network")
    return str(network)


Claim = Annotated[str, like(r"[!-~]{1,255}", "the value of a claim", "Leave out blanks, and list several like [a, b]")]
Owner = Annotated[str, like(OWNER, "an owner", "Give the account's name as condor_q shows it, without @domain")]


class TlsConfig(Section, frozen=True, kw_only=True):
    cert_file: Path
    key_file: Path


class Holders(Section, frozen=True, kw_only=True):
    """A token is among them if it has any one of these."""

    subjects: tuple[Claim, ...] = ()
    groups: tuple[Claim, ...] = ()
    scopes: tuple[Claim, ...] = ()


class IssuerConfig(Section, frozen=True, kw_only=True):
    url: Endpoint
    audience: tuple[Claim, ...]
    ca_file: Path | None = None
    admins: Holders = Holders()
    users: Holders = Holders(scopes=("compute.read",))
    owners: dict[Claim, Owner] = field(default_factory=dict)  # by subject
    owner_claim: Claim | None = None


class WebConfig(Section, frozen=True, kw_only=True):
    listen: Annotated[str, _listen] = f"127.0.0.1:{USUAL_PORT}"
    url: Endpoint | None = None
    tls: TlsConfig | None = None
    proxy: tuple[Annotated[str, _network], ...] = ()
    rate: Positive = 20
    issuers: dict[Name, IssuerConfig] = field(default_factory=dict)

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_private_channel(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))


def tls_context(tls: TlsConfig) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # With no password at all, OpenSSL would ask the terminal for one.
        context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        cause = "they do not belong together" if "MISMATCH" in str(error) else "one of them cannot be read"
        raise ValueError(f"{cause}. Give a PEM certificate chain, and its PEM key without a passphrase") from None
    return context


def web_problems(web: WebConfig, *, read_files: bool) -> Iterator[tuple[Keys, str]]:
    if not (is_loopback(web.address[0]) or web.tls or web.proxy):
        cure = "Add web.tls, name the proxy that does TLS in web.proxy, or listen on 127.0.0.1"
        yield ("listen",), f"tokens would cross the network in the clear. {cure}"
    if web.url and not is_private_channel(web.url):
        yield ("url",), "tokens would cross the network in the clear. Start it with https://"
    try:
        if web.tls and read_files:
            tls_context(web.tls)
    except ValueError as error:
        yield ("tls",), f"cert_file and key_file: {error}"
    first: dict[str, str] = {}
    for name, issuer in web.issuers.items():
        if not is_private_channel(issuer.url):
            yield ("issuers", name, "url"), "anyone on the way could swap its keys. Start it with https://"
        if (other := first.setdefault(issuer.url.rstrip("/"), name)) != name:
            yield ("issuers", name, "url"), f'"{other}" has the same. Keep one'
        if not issuer.audience:
            yield ("issuers", name, "audience"), "no token would be accepted. Give what tokens hold in `aud`"
        try:
            if issuer.ca_file and read_files:
                ssl.create_default_context(cafile=issuer.ca_file)
        except OSError:
            yield ("issuers", name, "ca_file"), "it holds no certificate. Give a PEM file"
