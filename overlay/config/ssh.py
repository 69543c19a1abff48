"""The keys under a site's `ssh`."""

from pathlib import Path
from typing import Annotated, Literal

from overlay.config.values import Host, Line, Port, Section, Switch, like

Socket = Annotated[str, like(r"~?/[^\x00-\x1f]+", "the path of an agent's socket", "Start it with / or ~/")]


class SshHost(Section, frozen=True, kw_only=True):
    host: Host
    port: Port | None = None
    user: Line | None = None
    key_file: Path | None = None
    certificate_file: Path | None = None
    totp_file: Path | None = None
    known_hosts: Path | None = None


class SshConfig(SshHost, frozen=True, kw_only=True):
    other_hosts: tuple[Host, ...] = ()
    jump: SshHost | None = None
    config_file: Path | None = None
    agent: Socket | None = None
    command_on_stdin: Switch = False
    commands: Literal["marked", "unmarked", "bare"] = "marked"
