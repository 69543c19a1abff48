"""A job's reduced mode: a shorter run with a poorer result, for when the full one would be late."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from overlay.model.estimate import Estimate


class Mode(Struct, frozen=True, gc=False):
    """As its owner declares it. The full mode has a run time and a quality of 1."""

    runtime: float
    quality: float
    least_quality: float = 0.0

    @property
    def is_accepted(self) -> bool:
        return self.quality >= self.least_quality


class Reducible(Struct, frozen=True, kw_only=True, gc=False):
    """Of a class whose jobs all have a deadline, and accept their reduced mode."""

    runtime: Annotated[float, Meta(gt=0, lt=1)]
    first_deadline: float
    last_deadline: float
    estimate: Estimate | None = None  # of a full run, under a policy that is told none


class Reduction(Struct, frozen=True, kw_only=True):
    """It holds until a job starts, or a later plan replaces or omits it."""

    job_class: str
    due_before: float  # only jobs with an earlier deadline are reduced
    reason: str


def reducible_by(mode: Mode | None, deadline: float | None) -> Reducible | None:
    """Of one job."""
    if mode is None or deadline is None or not mode.is_accepted:
        return None
    return Reducible(runtime=mode.runtime, first_deadline=deadline, last_deadline=deadline)


def together(alike: Sequence[Reducible]) -> Reducible:
    first, last = min([each.first_deadline for each in alike]), max([each.last_deadline for each in alike])
    return Reducible(runtime=alike[0].runtime, first_deadline=first, last_deadline=last)


def checked_mode(values: tuple[float | None, float | None, float | None], names: tuple[str, str, str]) -> Mode:
    """Both in the order of `Mode`'s fields. Raises ValueError."""
    runtime, quality, least = values
    if runtime is None or quality is None:
        lacking = names[0] if runtime is None else names[1]
        raise ValueError(f"{lacking} is missing. A reduced mode needs {names[0]} and {names[1]}")
    if not 0 < runtime < 1:
        raise ValueError(f"{names[0]} is {runtime:g}. Give a share of the full run time, above 0 and below 1, like 0.4")
    for name, value in (names[1], quality), (names[2], least or 0):
        if not 0 <= value <= 1:
            raise ValueError(f"{name} is {value:g}. Give a share of the full quality, from 0 to 1, like 0.8")
    return Mode(runtime, quality, least or 0.0)
