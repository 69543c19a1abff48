"""What a shape promises its jobs beyond cores and memory, and the slot attributes by which jobs ask for it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Struct

from overlay.config import units
from overlay.config.values import like

# By the drone's check that decides it. The names in capitals are the Open Science Pool's.
CONTAINER_ATTRIBUTES = {
    **dict.fromkeys(("HasContainer", "HasSingularity", "HAS_SINGULARITY", "HasSandboxImage"), "APPTAINER"),
    **dict.fromkeys(("HasSIF", "SINGULARITY_CAN_USE_SIF"), "SIF"),
    "HasDockerURL": "PULL",
}
REPOSITORIES = "OverlayCvmfs"
LACKS = "OverlayLacks"  # a drone's own words on what its checks did not find

_PATH = r"~?/[^\x00-\x1f\x7f$]+"
_BOUND = r"/[^\x00-\x20\x7f$,:*?[]*"
_path = like(_PATH, "a program", "Give true to look on the worker's PATH, false, or a path that starts with / or ~/")
_image = like(
    rf"(docker|oras)://[!-~]+|{_PATH}", "an image", "Give docker://NAME, a path that starts with / or ~/, or false"
)
_repository = like(r"[a-z0-9][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*)+", "a repository", "Write it like sft.cern.ch")


def _program(text: str) -> str:
    with suppress(ValueError):
        return "apptainer" if units.switch(text) else ""
    return "apptainer" if text == "apptainer" else _path(text)


def _container(text: str) -> str:
    with suppress(ValueError):
        if not units.switch(text):
            return ""
    return _image(text)


Program = Annotated[str, _program]
Image = Annotated[str, _container]
Repository = Annotated[str, lambda text: _repository(text.lower().removeprefix("/cvmfs/").rstrip("/"))]
Bind = Annotated[
    str,
    like(rf"{_BOUND}(:{_BOUND}(:r[ow])?)?", "a bind", "Write it like /data or /data:/data:ro, with no space or comma"),
]


# Its repr is part of a design's digest, which must not change when this grows.
class Software(Struct, frozen=True, kw_only=True, repr_omit_defaults=True):
    """The keys of these names under `drone`."""

    apptainer: str = ""
    image_cache: str = "~/.cache/overlay-images"
    image_refresh_s: int = 86400
    binds: tuple[str, ...] = ()
    cvmfs: tuple[str, ...] = ()
    cvmfsexec: str = ""
    container: str = ""
    container_binds: tuple[str, ...] = ()
    check_timeout_s: int = 60

    @property
    def checks(self) -> dict[str, str]:
        """By attribute. drones/software.sh sets OVERLAY_HAS_<check> to true or false."""
        checks = dict(CONTAINER_ATTRIBUTES) if self.apptainer else {}
        checks |= {"HasCVMFS": "CVMFS"} if self.cvmfs else {}
        return checks | {f"HAS_CVMFS_{word}": f"CVMFS_{word}" for word in (re.sub("[.-]", "_", n) for n in self.cvmfs)}

    def promises(self, given: dict[str, Any]) -> dict[str, Any]:
        """A shape withdraws one by giving it as false among its `attributes`."""
        withdrawn = {name.lower() for name, value in given.items() if value is False}
        promised: dict[str, Any] = {name: name.lower() not in withdrawn for name in self.checks}
        return promised | {REPOSITORIES: ",".join(self.cvmfs)} if promised else {}


def software_problems(software: Software | None, boot_timeout_s: int) -> Iterator[str]:
    if software is None:
        return
    if software.cvmfsexec and not software.cvmfs:
        yield "drone.cvmfsexec has nothing to mount. List the repositories in drone.cvmfs"
    if software.cvmfs and software.check_timeout_s >= boot_timeout_s:
        yield "a hung mount would fail the whole drone. Make drone.check_timeout shorter than drone.boot_timeout"
