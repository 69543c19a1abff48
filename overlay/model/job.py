"""Waiting and running work, as a policy sees it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from overlay.model.data import Inputs
from overlay.model.estimate import Estimate
from overlay.model.mode import Reducible
from overlay.model.resources import Resources
from overlay.model.workflow import Standing

RuntimeBasis = Literal["declared", "assumed", "restarted"]


class JobClass(Struct, frozen=True, kw_only=True):
    """Idle jobs that are alike in everything that decides where they can run."""

    id: str
    count: Annotated[int, Meta(ge=0)]
    need: Resources  # of one job
    runtime_s: Annotated[float, Meta(gt=0, le=2**52)]  # what a drone must have left, if nothing is guessed
    basis: RuntimeBasis = "assumed"
    waiting_since: float  # of the oldest
    owner: str = ""
    shapes: tuple[str, ...] = ()  # keys of the shapes whose new drones would match them and are worth launching
    kinds: tuple[str, ...] = ()  # of the slots in the pool that match them
    stale: bool = False  # their schedd is silent: they keep the drones on their way, but start none
    estimate: Estimate | None = None
    routable: bool = True  # we may write their route: we have the right, and their owner has set none
    own_route: bool = False  # their owner, or another instance, has routed them
    may_guess: bool = True  # their owner has not forbidden a time below `runtime_s`
    # If an earlier run was cut short: twice the time that it was allowed or ran. Such a job is never a filler.
    least_s: int = 0
    # Only jobs with one of these two may be put off. Each is the earliest among the class.
    start_by: float | None = None
    deadline: float | None = None  # by which each should be done; in a workflow it is part of `start_by`
    workflow: str = ""
    standing: Standing | None = None  # in that workflow, of the node with the longest way to go
    inputs: Inputs | None = None
    reducible: Reducible | None = None

    @property
    def allows_delay(self) -> bool:
        return self.start_by is not None or self.deadline is not None


class RunningJob(Struct, frozen=True, gc=False):
    cores: int
    started_at: float
    ends_at: float  # as expected by now
    ends_by: float  # by its bound
