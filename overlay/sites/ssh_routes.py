"""The ways to a site's login nodes, from its `ssh` keys and from the OpenSSH configuration that they may name."""

import os
import re
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import urlsplit

import asyncssh
from msgspec import Struct

from overlay.config.ssh import SshConfig, SshHost

MOST_HOPS = 8
MOST_BYTES = 1_000_000
COMMENT = re.compile(r'^((?:[^"#\n]|"[^"\n]*"|(?<=\S)#)*+)#.*', re.MULTILINE)
USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")


class Hop(Struct, frozen=True, kw_only=True):
    """One login, with nothing left to inherit or look up."""

    host: str
    port: int
    user: str
    key_files: tuple[Path, ...]  # if there is none, the usual ones in ~/.ssh
    certificate_files: tuple[Path, ...]
    totp_file: Path | None
    known_hosts: tuple[Path, ...]
    host_key_alias: str | None
    agent: str | None
    identities_only: bool
    proxy_command: str | None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def identity_files(self) -> list[Path]:
        return list(self.key_files) or [Path.home() / ".ssh" / name for name in USUAL_KEYS]

    @property
    def certificates(self) -> list[Path]:
        """As in OpenSSH, one beside its key need not be named."""
        beside = (Path(f"{key}-cert.pub") for key in self.identity_files)
        return list(dict.fromkeys([*self.certificate_files, *filter(os.path.isfile, beside)]))


Route = tuple[Hop, ...]  # any jump hosts, and then the login node


def routes(config: SshConfig) -> list[Route]:
    """One for each login node. Reads files, and raises `ValueError` with cause and cure."""
    return [_route(config, config, host, ()) for host in dict.fromkeys((config.host, *config.other_hosts))]


def _route(config: SshConfig, given: SshHost, host: str, behind: tuple[str, ...], before: Route | None = None) -> Route:
    """Our own keys win over the file's. `before` is the way to this host, if that is settled."""
    if len(behind) >= MOST_HOPS:
        cause = f"ProxyJump leads through more than {MOST_HOPS} hosts, or in a circle"
        raise ValueError(f"{config.config_file}: {cause}. Give {host} the line ProxyJump none")
    found = _look_up(config.config_file, host, given)
    if given is config and config.jump:
        before = _route(config, config.jump, config.jump.host, (host,))
    elif before is None and found.get("ProxyJump"):
        for text in found.get("ProxyJump").split(","):
            url = urlsplit(f"ssh://{text.removeprefix('ssh://')}")
            alias = url.netloc.rpartition("@")[2].removesuffix(f":{url.port}").strip("[]")  # in its own letter case
            jump = SshHost(host=alias, port=url.port, user=url.username)
            before = _route(config, jump, jump.host, (*behind, host), before)
    # A jump host has the login node's key and known hosts unless it has its own; our own `jump` its user too.
    identities = _files(given.key_file, found.get("IdentityFile"))
    certificates = _files(given.certificate_file, found.get("CertificateFile"))
    known_hosts = _files(given.known_hosts, found.get("UserKnownHostsFile")) or _files(config.known_hosts, None)
    agent = config.agent or found.get("IdentityAgent", "SSH_AUTH_SOCK")
    hop = Hop(
        host=found.get("Hostname", host),
        port=given.port or found.get("Port", 22),
        user=given.user or found.get("User") or (given is config.jump and config.user) or _own_name(),
        key_files=identities or _files(config.key_file, None),
        certificate_files=certificates or (() if identities else _files(config.certificate_file, None)),
        totp_file=given.totp_file,
        known_hosts=known_hosts or (Path.home() / ".ssh/known_hosts",),
        host_key_alias=found.get("HostKeyAlias"),
        agent=os.environ.get(agent.lstrip("$")) if agent and re.match(r"\$|SSH_AUTH_SOCK$", agent) else agent,
        identities_only=bool(found.get("IdentitiesOnly")),
        proxy_command=None if before else found.get("ProxyCommand"),
    )
    return (*(before or ()), hop)


def _files(own: Path | None, listed: list[str] | None) -> tuple[Path, ...]:
    """OpenSSH passes over files that are not there."""
    return (own,) if own else tuple(filter(os.path.isfile, (Path(name).expanduser() for name in listed or ())))


def _own_name() -> str:
    return str(asyncssh.SSHClientConnectionOptions(config=None, client_keys=None).username)


def _look_up(path: Path | None, host: str, given: SshHost) -> Any:
    """What the file says of a host. Only some of it is used: a daemon wants no terminal, and forwards no agent."""
    if path is None:
        return {}
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MOST_BYTES + 1)
        if len(text) > MOST_BYTES:
            raise ValueError(f"{path} is larger than {MOST_BYTES} bytes")
        # asyncssh takes no comment at the end of a line, and would take a BOM for a part of the first word.
        with NamedTemporaryFile("w", encoding="utf-8") as copy:
            copy.write(COMMENT.sub(r"\1", text))
            copy.flush()
            try:
                return asyncssh.SSHClientConnectionOptions(
                    config=[copy.name],
                    host=host,
                    port=given.port or (),
                    username=given.user or (),
                    client_keys=None,
                    client_certs=[],
                    agent_identities=None,
                ).config
            except ValueError as error:
                raise ValueError(str(error).replace(copy.name, str(path))) from None
    except (OSError, ValueError, RecursionError) as error:
        cause = f"the Include lines of {path} go in a circle" if isinstance(error, RecursionError) else error
        raise ValueError(f"{cause}. Correct it, and try it with ssh -G {host}") from None
