"""A job of the parallel universe, whose members start together or not at all."""

import re
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from overlay.model.job import RuntimeBasis
from overlay.model.resources import Resources

PARALLEL = 11  # its JobUniverse
# A drone that is launched for a gang has the gang's id as its `job_class`, so the state knows whose it is.
PREFIX = "gang:"
# The schedd's name goes into drones' configuration.
_ID = re.compile(rf"{PREFIX}([\w.@+:-]{{1,255}})#([0-9]{{1,10}})", re.ASCII)
# In a gang's drone, a gap for so many cores takes no further job. One for 0 cores takes fillers.
SHUT = 1


class Gang(Struct, frozen=True, kw_only=True):
    id: Annotated[str, Meta(pattern=f"^{PREFIX}")]
    count: Annotated[int, Meta(gt=0)]  # of members
    need: Resources  # of one member
    runtime_s: Annotated[float, Meta(gt=0, le=2**52)]
    basis: RuntimeBasis = "assumed"
    waiting_since: float
    shapes: tuple[str, ...] = ()  # keys of those that match every member
    stale: bool = False  # its schedd is silent
    runs_on: tuple[str, ...] | None = None  # if it runs: those of its machines that are our drones


class GangSettings(Struct, frozen=True, kw_only=True):
    deadline_s: Annotated[int, Meta(gt=0)] = 3600  # for the rest, once one of its drones has started
    backfill_s: Annotated[int, Meta(ge=0)] = 900  # the most by which fillers delay it


class Address(NamedTuple):
    schedd: str
    cluster: int

    def __str__(self) -> str:
        return f"{PREFIX}{self.schedd}#{self.cluster}"


def address_in(job_class: str) -> Address | None:
    return Address(match[1], int(match[2])) if (match := _ID.fullmatch(job_class)) else None
