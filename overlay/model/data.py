"""A job's files in storage, and what it takes to bring them to a site."""

import math
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

GB = 1e9
# Opening a file takes this long, whatever its size.
NEAR_OPEN_S, FAR_OPEN_S = 0.2, 1.0
# Inputs below this size are alike. Above it, those within a factor of 4 are.
SMALL_BYTES = 64 * 2**20
LOCATING = "the storage is being asked where their inputs are"
Amount = Annotated[float, Meta(ge=0)]


class Inputs(Struct, frozen=True, kw_only=True, gc=False):
    """The `root://` files that one job reads; in a class, the mean."""

    files: Amount = 1
    size: Amount = 0  # in bytes
    held: tuple[tuple[str, Annotated[float, Meta(ge=0, le=1)]], ...] = ()  # by site: the share of the bytes, if any
    located: bool = True  # else where some are is not known, and their size is assumed
    awaited: bool = False  # a redirector is about to say, and the job is not planned for until then

    def share_at(self, site: str) -> float:
        return next((share for name, share in self.held if name == site), 0.0)

    @property
    def sort(self) -> tuple[object, ...]:
        """Equal for jobs that may share a class. It takes few values."""
        if self.awaited:
            return ("awaited",)
        band = math.ceil(math.log(max(1.0, self.size / SMALL_BYTES), 4))
        return band, self.located, *((site, quarters) for site, share in self.held if (quarters := round(4 * share)))


def mean_of(alike: Sequence[Inputs]) -> Inputs:
    held: dict[str, float] = {}
    for inputs in alike:
        for site, share in inputs.held:
            held[site] = held.get(site, 0.0) + share
    return Inputs(
        files=sum(inputs.files for inputs in alike) / len(alike),
        size=sum(inputs.size for inputs in alike) / len(alike),
        held=tuple((site, round(total / len(alike), 2)) for site, total in sorted(held.items())),
        located=alike[0].located,
        awaited=alike[0].awaited,
    )


class Link(Struct, frozen=True, kw_only=True):
    """How a site's jobs get their inputs. Rates are in bytes a second, for one job."""

    near: Annotated[float, Meta(gt=0)] = 100e6  # from the site's own storage
    far: Annotated[float, Meta(gt=0)] = 10e6  # from anywhere else, through its caches or not
    price: Amount = 0.0  # per GB from anywhere else

    def seconds(self, inputs: Inputs, site: str) -> float:
        near_s = inputs.files * NEAR_OPEN_S + inputs.size / self.near
        far_s = inputs.files * FAR_OPEN_S + inputs.size / self.far
        return far_s + inputs.share_at(site) * (near_s - far_s)

    def money(self, inputs: Inputs, site: str) -> float:
        return (1 - inputs.share_at(site)) * inputs.size / GB * self.price


class Federation(Struct, frozen=True, kw_only=True):
    """Whom to ask where files are. It is published to the pool's users."""

    redirectors: tuple[str, ...]
    sites: dict[str, tuple[str, ...]]  # the storage and caches of each
    timeout_s: int = 20
    remember_s: int = 3600


class Read(Struct, frozen=True, kw_only=True, gc=False):
    """What one run fetched from one server, as its drone measured it."""

    server: str  # HOST:PORT
    files: int
    size: int
    seconds: float
