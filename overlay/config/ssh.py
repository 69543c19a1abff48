"""The keys under a site's `ssh`."""

from pathlib import Path

from overlay.config.values import Host, Line, Port, Section


class SshHost(Section, frozen=True, kw_only=True):
    host: Host
    port: Port = 22
    user: Line | None = None
    key_file: Path | None = None
    known_hosts: Path | None = None


class SshConfig(SshHost, frozen=True, kw_only=True):
    jump: SshHost | None = None
