"""What a back end is. docs/backends.md says how to write one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from msgspec import Struct

from overlay.config.design import Design
from overlay.config.reader import Keys
from overlay.config.schema import SiteConfig
from overlay.config.token import redact
from overlay.model.lifecycle import Listed
from overlay.model.site import Downtime


class SiteError(Exception):
    """A call failed, and tells us nothing about any drone."""

    def __str__(self) -> str:
        """It goes into the state, snapshots and the API, and a site may quote the script that it was sent."""
        return redact(super().__str__())


class Refused(SiteError):
    """Nothing was started."""


class Full(Refused):
    """A quota or the site's capacity is used up. Nothing is broken, and waiting will cure it."""


class NotInstalled(Refused):
    """The back end needs a package that is missing."""


class Unsure(SiteError):
    """Something may have been started."""


class Place(Struct, frozen=True, kw_only=True):
    """A site as its back end sees it."""

    instance: str
    site: str
    config: SiteConfig
    state_dir: Path


class DroneSpec(Struct, frozen=True, kw_only=True):
    name: str
    design: Design  # its shape has this drone's own walltime, and the least that it would accept
    script: str  # holds the drone's token: keep it off command lines and out of logs
    avoid: tuple[str, ...] = ()  # nodes, as the site calls them, that it is to be kept from if the site can do that


class Backend(Protocol):
    """A place that can run drones. Creating one does no I/O."""

    def __init__(self, place: Place) -> None: ...

    def problems(self) -> Iterable[tuple[Keys, str]]:
        """What is wrong with the site's configuration, by key under the site. Touches only local files."""

    async def launch(self, drone: DroneSpec) -> str:
        """Return the site's id for it. Raise `Refused` or `Full` if nothing started, `Unsure` if that is unknown."""

    async def survey(self, known_ids: Collection[str]) -> Mapping[str, Listed]:
        """Report all of this instance's drones at this site, by name, in one call."""

    async def cancel(self, remote_ids: Sequence[str], *, only_pending: bool) -> None: ...

    async def collect_logs(self, names: Sequence[str]) -> Mapping[str, str]:
        """Return the end of what these ended drones wrote, and remove what they left behind."""

    async def rehearse(self, design: Design) -> None:
        """Raise `SiteError` if the site would not take such a drone. Launches nothing."""

    async def close(self) -> None: ...


@runtime_checkable
class Accounting(Protocol):
    """What a back end may offer besides."""

    async def measure_energy(self, remote_ids: Mapping[str, str]) -> Mapping[str, float]:
        """Return the joules that these ended drones drew, by name as given. Leave out those without a figure."""


@runtime_checkable
class Machines(Protocol):
    """A back end whose drones have machines of their own, which are cancelled if the pool does not show them."""

    # A pod may be pending for as long as its cluster is full, and leaves no trace when it is evicted.
    machine: Literal["vm", "pod"]


@runtime_checkable
class Calendar(Protocol):
    """Likewise optional."""

    async def downtimes(self) -> Mapping[str, Sequence[Downtime]]:
        """Return, by shape name, the times at which the site has said that it will run no such drone."""


LOG_TAIL_BYTES = 4000
