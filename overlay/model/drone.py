"""What is known about one drone."""

import re
from enum import StrEnum

from msgspec import Struct

from overlay.model.history import EnergySource
from overlay.model.job import RunningJob
from overlay.model.resources import NOTHING, Resources
from overlay.model.site import shape_key


class State(StrEnum):
    PLANNED = "planned"  # stored; the site has not been asked
    SUBMITTED = "submitted"  # the site was asked, or was about to be; it is never asked again
    PENDING = "pending"
    BOOTING = "booting"
    SERVING = "serving"
    DRAINING = "draining"
    ENDED = "ended"


NOT_STARTED = frozenset({State.PLANNED, State.SUBMITTED, State.PENDING})


class Outcome(StrEnum):
    DONE = "done"
    WALLTIME = "walltime"
    PREEMPTED = "preempted"
    CANCELLED = "cancelled"
    FAILED = "failed"
    REFUSED = "refused"
    FULL = "full"  # its site had no room for it
    LOST = "lost"


class Drone(Struct, frozen=True, kw_only=True):
    name: str
    site: str
    shape: str
    size: Resources  # what jobs can use, on all its nodes
    held_cores: int  # what counts against limits and budgets: a site may allocate more than was asked for
    price: float = 0.0
    walltime_s: int
    idle_exit_s: int = 0
    requested_at: float
    reason: str = ""  # why it was launched
    job_class: str = ""  # the class that it was launched for, above all
    standing: bool = False  # part of a site's minimum: it does not exit when idle
    design: str = ""  # a digest of the settings that it was launched with

    state: State = State.PLANNED
    remote_id: str | None = None
    submitted_at: float | None = None
    started_at: float | None = None
    joined_at: float | None = None
    ends_at: float | None = None  # as the drone itself advertises
    ended_at: float | None = None
    pending_at: float | None = None  # about when it was last seen pending
    missing_since: float | None = None
    ran_before_s: float = 0.0  # before its site requeued it. It is part of `held_s`, and not of its present walltime
    retiring: str | None = None  # why it was told to go
    worked: bool = False
    outcome: Outcome | None = None
    detail: str = ""  # the site's last word on it
    joules: float | None = None  # what it drew in all, if its site measured that
    energy_source: EnergySource | None = None

    paused: bool = False  # an admin keeps it from every new job. Not stored
    least_walltime_s: int | None = None  # it may be granted as little as this, to start sooner. Not stored

    # What the pool shows now. Not stored.
    kind: str | None = None  # of its slot; None while the collector does not list it
    used: Resources = NOTHING
    free_by_node: tuple[Resources, ...] = ()  # only if its shape has several. A job needs its room on one
    jobs: tuple[RunningJob, ...] = ()  # only for a policy that plans by their ends

    @property
    def shape_key(self) -> str:
        return shape_key(self.site, self.shape)

    @property
    def died_young(self) -> bool:
        """It ended in a way that its successor would probably repeat."""
        if self.worked or self.retiring:
            return False
        if self.outcome in (Outcome.LOST, Outcome.CANCELLED):
            return self.joined_at is None
        return self.outcome in (Outcome.FAILED, Outcome.REFUSED)

    def was_passed_over(self, waiting_since: float | None) -> bool:
        """It ran nothing, although the jobs that it was launched for, waiting since then, were there all along."""
        unused = not (self.worked or self.retiring or self.standing)
        return unused and waiting_since is not None and self.joined_at is not None and waiting_since <= self.joined_at

    def holds(self, need: Resources) -> int:
        """How many more jobs with this need it has room for."""
        return sum(free.holds(need) for free in self.free_by_node or (self.size.plus(self.used, -1),))

    def sure_to_hold(self, cores: int) -> int:
        """With so many cores free in all, one of its nodes has `cores`."""
        return (cores - 1) * (len(self.free_by_node) or 1) + 1

    def held_s(self, since: float, now: float) -> float:
        """The time that its site has charged for since then."""
        if self.started_at is None:
            return 0.0
        until = now if self.ended_at is None else self.ended_at
        if self.state is State.PENDING:  # again, after a requeue
            until = self.started_at + self.ran_before_s
        return max(0.0, until - max(self.started_at, since))


def drone_name(instance: str, site: str, shape: str, serial: str) -> str:
    """No part may hold a dot, so a name alone says whose drone it is and lets a lost record be rebuilt."""
    return f"{instance}.{site}.{shape}.{serial}"


def shape_in_name(name: str, instance: str, site: str) -> str | None:
    """The shape of one of this instance's drones at this site; None for any other name."""
    match = re.fullmatch(rf"{re.escape(instance)}\.{re.escape(site)}\.([\w-]+)\.[0-9a-f]{{10}}", name, re.ASCII)
    return match[1] if match else None
