"""The keys under `drone`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec import field

from overlay.config.reader import Keys
from overlay.config.software import Bind, Image, Program, Repository
from overlay.config.values import Duration, Folder, Knob, Line, Script, Section, Sha256, SharedFolder, Switch, Url, like

Identity = Annotated[str, like(r"[\w.+-]+@[\w.:-]+", "an identity", "Write it like drone@example.org")]
KeyName = Annotated[str, like(r"[\w.+@-]+", "a key's name", "Give its file name in the collector's passwords.d")]


def _relay_url(text: str) -> str:
    match = re.fullmatch(r"(socks5|http)://(\w[\w.-]*):([0-9]{1,5})/?", text.lower(), re.ASCII)
    if not match or not 0 < int(match[3]) < 2**16:
        raise ValueError("not a relay. Write it like socks5://gateway:1080 or http://proxy:3128, with no password")
    return match[0].rstrip("/")


# Its repr is part of a design's digest, which must not change when this grows.
class Tarball(Section, frozen=True, kw_only=True, repr_omit_defaults=True):
    url: Url | None = None
    file: Path | None = None
    sha256: Sha256
    stage: Switch | None = None

    @property
    def is_staged(self) -> bool:
        """The daemon brings it to the site."""
        return bool(self.file or self.stage)


class Relay(Section, frozen=True, kw_only=True):
    url: Annotated[str, _relay_url]
    library: Folder | None = None


class SigningKey(Section, frozen=True, kw_only=True):
    file: Path
    identity: Identity
    name: KeyName | None = None
    trust_domain: Line | None = None
    queue_wait_s: Duration = field(default=86400, name="queue_wait")


class DroneConfig(Section, frozen=True, kw_only=True):
    """None stands for "as the level above says"."""

    token_file: Path | None = None
    signing_key: SigningKey | None = None
    condor_dir: SharedFolder | None = None
    condor_tarball: Tarball | None = None
    relay: Relay | None = None
    scratch_dir: SharedFolder | None = None
    setup: tuple[Script, ...] | None = None
    command: Script | None = None
    idle_exit_s: Duration | None = field(default=None, name="idle_exit")
    boot_s: Duration | None = field(default=None, name="boot")
    boot_timeout_s: Duration | None = field(default=None, name="boot_timeout")
    apptainer: Program | None = None
    image_cache: SharedFolder | None = None
    image_refresh_s: Duration | None = field(default=None, name="image_refresh")
    binds: tuple[Bind, ...] | None = None
    cvmfs: tuple[Repository, ...] | None = None
    cvmfsexec: SharedFolder | None = None
    container: Image | None = None
    container_binds: tuple[Bind, ...] | None = None
    check_timeout_s: Duration | None = field(default=None, name="check_timeout")
    condor_config: dict[Knob, Line] = field(default_factory=dict)


def drone_problems(drone: DroneConfig) -> Iterator[tuple[Keys, str]]:
    if drone.token_file and drone.signing_key:
        yield ("signing_key",), "token_file is given too. Keep one"
    if tarball := drone.condor_tarball:
        if (tarball.url is None) == (tarball.file is None):
            yield ("condor_tarball",), 'HTCondor comes from one place. Give one of "url" and "file"'
        elif tarball.file and tarball.stage is False:
            yield (
                ("condor_tarball", "stage"),
                "a file is always staged. For one that is on the workers, use a file:// url",
            )
