"""A shape with all that it inherits: the one description from which both a drone and its expected ad are made."""

import hashlib
import re
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from overlay.config.data import Mover, mover
from overlay.config.drone import DroneConfig, Relay, SigningKey, Tarball
from overlay.config.schema import Config, ShapeConfig, SiteConfig
from overlay.config.software import Software
from overlay.model.resources import ANY_DISK_MB, Resources
from overlay.model.site import Shape

# HTCondor finds these out for itself. A shape may promise them, but a drone never claims them unchecked.
DETECTED = re.compile(
    r"Microarch|has_\w+|Cpu(Family|Model\w*|CacheSize)|Utsname\w+|Condor(Version|Platform)|GPUs_\w+|CUDA\w+"
    r"|Has(Singularity|Container|Docker\w*|SIF|SandboxImage|UserNamespaces|Java|Sshd|FileTransfer\w*)|OpSys\w+",
    re.IGNORECASE,
)
# A shape's keys, and their fields in `Resources`.
SIZES = {"cores": "cores", "memory": "memory_mb", "disk": "disk_mb", "gpus": "gpus"}
# Pauses and live drones are stored by digest, so the text that is hashed must stay as it is when `Shape` grows.
DIGESTED_SHAPE = (
    "Shape(site={0.site!r}, name={0.name!r}, size={0.size!r}, walltime_s={0.walltime_s}, usable_s={0.usable_s}, "
    "price=0, idle_exit_s={0.idle_exit_s}, paused=None, probing=False){1}"
)
OPTIONAL = ("signing_key", "relay", "command", "software", "mover", "staged_at")
OS_PATTERN = re.compile(r"([A-Za-z]+)([0-9]*)")


class Design(Struct, frozen=True, kw_only=True):
    shape: Shape
    collector: str
    detected: dict[str, Any]  # what the drone should find out about its machine
    advertised: dict[str, Any]  # what it is told to say
    groups: tuple[str, ...]
    options: dict[str, str]
    token_file: Path | None
    condor_dir: str | None
    condor_tarball: Tarball | None
    scratch_dir: str | None
    setup: tuple[str, ...]
    boot_timeout_s: int
    exit_margin_s: int
    condor_config: dict[str, str]
    # Those below count for the digest only when they are given.
    signing_key: SigningKey | None = None
    relay: Relay | None = None
    command: str | None = None
    software: Software | None = None
    mover: Mover | None = None
    staged_at: str | None = None  # the tarball's path on the workers, once the daemon has brought it there

    @property
    def digest(self) -> str:
        """Changes with anything that could make a drone behave differently."""
        shape = DIGESTED_SHAPE.format(self.shape, self.shape.least_walltime_s or "")
        shape += f" on {self.shape.nodes}" if self.shape.nodes > 1 else ""
        unused = {"shape", *(key for key in OPTIONAL if getattr(self, key) is None)}
        rest = ", ".join(f"{key}={value!r}" for key, value in asdict(self).items() if key not in unused)
        return hashlib.sha256(f"Design(shape={shape}, {rest})".encode()).hexdigest()[:12]

    def lasting(self, walltime_s: int, least_walltime_s: int | None) -> "Design":
        """For one drone, whose walltime may be shorter than its shape's."""
        usable_s = self.shape.usable_s - self.shape.walltime_s + walltime_s
        least_s = least_walltime_s if least_walltime_s and least_walltime_s < walltime_s else None
        shape = replace(self.shape, walltime_s=walltime_s, usable_s=usable_s, least_walltime_s=least_s)
        return replace(self, shape=shape)


def designs(config: Config) -> dict[str, Design]:
    """By shape key."""
    made = (
        _design(config, site_name, site, shape_name, shape)
        for site_name, site in config.sites.items()
        for shape_name, shape in site.shapes.items()
    )
    return {design.shape.key: design for design in made}


def _design(config: Config, site_name: str, site: SiteConfig, name: str, shape: ShapeConfig) -> Design:
    drone = _inherit(_inherit(config.drone, site.drone), shape.drone)
    shortest_s = shape.least_walltime_s or shape.walltime_s
    exit_margin_s = min(30, shortest_s // 6)
    boot_s = drone.boot_s or min(120, shortest_s // 4)
    detected = {key: value for key, value in shape.attributes.items() if DETECTED.fullmatch(key)}
    software = _software(drone)
    detected |= {"OverlayHasXRootD": True} if site.data and not drone.command else {}
    return Design(
        shape=Shape(
            site=site_name,
            name=name,
            size=Resources(shape.cores, shape.memory_mb, shape.disk_mb or ANY_DISK_MB, shape.gpus),
            nodes=shape.nodes,
            walltime_s=shape.walltime_s,
            usable_s=shape.walltime_s - boot_s - exit_margin_s,
            price=shape.core_price,
            idle_exit_s=drone.idle_exit_s or 300,
            least_walltime_s=shape.least_walltime_s,
            idle_watts=shape.watts.idle if shape.watts else 0.0,
            busy_watts=shape.watts.busy if shape.watts else 0.0,
            fill_kwh=_fill_kwh(shape),
            speed=shape.speed or site.speed or 1.0,
            start_s=boot_s,
            boot_s=boot_s,
        ),
        collector=config.pool.collector,
        detected=_platform(shape) | detected | (software.promises(shape.attributes) if software else {}),
        advertised={key: value for key, value in shape.attributes.items() if key not in detected},
        groups=site.groups,
        options=site.options | shape.options,
        token_file=drone.token_file,
        condor_dir=drone.condor_dir,
        condor_tarball=drone.condor_tarball,
        scratch_dir=drone.scratch_dir,
        setup=drone.setup or (),
        boot_timeout_s=drone.boot_timeout_s or 600,
        exit_margin_s=exit_margin_s,
        condor_config=drone.condor_config,
        signing_key=drone.signing_key,
        relay=drone.relay,
        command=drone.command or None,
        software=software,
        mover=None if drone.command else mover(config.data, site.data),
    )


def _software(drone: DroneConfig) -> Software | None:
    given: dict[str, Any] = {key: value for key in Software.__struct_fields__ if (value := getattr(drone, key))}
    return replace(Software(**given), cvmfs=tuple(dict.fromkeys(drone.cvmfs or ()))) if given else None


def _fill_kwh(shape: ShapeConfig) -> float | None:
    if shape.fill_kwh is None and shape.watts and shape.watts.busy:
        return shape.nodes * shape.cores * shape.watts.busy / 1000 * shape.walltime_s / 3600 / 4
    return shape.fill_kwh


def _inherit(outer: DroneConfig, inner: DroneConfig) -> DroneConfig:
    given = {key: value for key, value in asdict(inner).items() if value is not None}
    if inner.condor_dir or inner.condor_tarball:
        given |= {"condor_dir": inner.condor_dir, "condor_tarball": inner.condor_tarball}
    if inner.token_file or inner.signing_key:
        given |= {"token_file": inner.token_file, "signing_key": inner.signing_key}
    # HTCondor ignores letter case, and takes the last line.
    replaced = {key.lower() for key in inner.condor_config}
    kept = {key: value for key, value in outer.condor_config.items() if key.lower() not in replaced}
    return replace(outer, **given | {"condor_config": kept | inner.condor_config})


def _platform(shape: ShapeConfig) -> dict[str, Any]:
    platform: dict[str, Any] = {"Arch": shape.arch, "OpSys": "LINUX"}
    if (match := OS_PATTERN.fullmatch(shape.os or "")) and match[0].lower() != "linux":
        platform["OpSysName"] = match[1]
        if match[2]:
            platform |= {"OpSysAndVer": match[0], "OpSysMajorVer": int(match[2])}
    return platform
