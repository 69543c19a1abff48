"""The keys under `drone`."""

from pathlib import Path

from msgspec import field

from overlay.config.values import Duration, Knob, Line, Script, Section, Sha256, SharedFolder, Url


class Tarball(Section, frozen=True, kw_only=True):
    url: Url
    sha256: Sha256


class DroneConfig(Section, frozen=True, kw_only=True):
    """None stands for "as the level above says"."""

    token_file: Path | None = None
    condor_dir: SharedFolder | None = None
    condor_tarball: Tarball | None = None
    scratch_dir: SharedFolder | None = None
    setup: tuple[Script, ...] | None = None
    idle_exit_s: Duration | None = field(default=None, name="idle_exit")
    boot_s: Duration | None = field(default=None, name="boot")
    boot_timeout_s: Duration | None = field(default=None, name="boot_timeout")
    condor_config: dict[Knob, Line] = field(default_factory=dict)
