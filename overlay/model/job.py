"""Waiting work, as a policy sees it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from overlay.model.resources import Resources

RuntimeBasis = Literal["declared", "assumed", "restarted"]


class JobClass(Struct, frozen=True, kw_only=True):
    """Idle jobs that are alike in everything that decides where they can run."""

    id: str
    count: Annotated[int, Meta(ge=0)]
    need: Resources  # of one job
    runtime_s: Annotated[float, Meta(gt=0, le=2**52)]  # the time that a drone must have left to take one
    basis: RuntimeBasis = "assumed"
    waiting_since: float  # of the oldest
    owner: str = ""
    shapes: tuple[str, ...] = ()  # keys of the shapes whose new drones would match them and are worth launching
    kinds: tuple[str, ...] = ()  # of the slots in the pool that match them
    stale: bool = False  # their schedd is silent: they keep the drones on their way, but start none
