"""A drone's life as one pure function. Any report may follow any state."""

from enum import StrEnum
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from overlay.model.drone import NOT_STARTED, Drone, Outcome, State

# How long a site must keep leaving a drone out of its listings before we believe it.
VANISH_S = 20.0
# The same for a drone that the pool still shows: long enough for it to miss two updates to the collector.
VANISH_ADVERTISED_S = 150.0
# Coarse, so that a drone which stays pending need not be stored again after every survey.
PENDING_STEP_S = 300
# Likewise, a start is corrected only by more than this.
START_SLACK_S = 2
# Ends that we may have inferred, and that the site's own word on a run therefore overrules.
INFERRED = (Outcome.LOST, Outcome.REFUSED, Outcome.FULL)


class Phase(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    LEAVING = "leaving"  # over, but the site has not freed its cores
    ENDED = "ended"
    UNKNOWN = "unknown"  # listed in a state that we cannot read


class Submitting(Struct, frozen=True):
    """The site is about to be asked."""


class Accepted(Struct, frozen=True):
    remote_id: str


class Rejected(Struct, frozen=True):
    """The site certainly started nothing."""

    cause: str
    full: bool = False


class Unanswered(Struct, frozen=True):
    """The site may have started it."""

    cause: str


class Listed(Struct, frozen=True):
    """One row of a site's survey."""

    remote_id: str
    phase: Phase
    elapsed_s: float | None = None  # since it started, which spares us the site's clock and time zone
    cores: int = 0  # as allocated, which may be more than was asked for
    outcome: Outcome | None = None
    detail: str = ""
    hopeless: bool = False  # pending, for a reason that waiting does not cure
    suspended: bool = False
    remains: bool = False  # it is over, and stays at its site until it is cancelled


class Unlisted(Struct, frozen=True):
    """A survey that succeeded did not show it."""

    grace_s: float  # how long a submission may take to be listed
    advertised: bool = False
    evicted: bool = False  # its site removes what it pre-empts without a trace
    missing_s: float = 0.0  # for how long surveys have not shown it, by a clock that cannot be set
    new: bool = False  # its site may deny it even after having listed it
    never_came: bool = False  # else it may have run while nobody looked


class Advertised(Struct, frozen=True):
    """The collector has heard from it since we last looked."""

    ends_at: float | None
    worked: bool = False


class Retire(Struct, frozen=True):
    reason: str


Report = Submitting | Accepted | Rejected | Unanswered | Listed | Unlisted | Advertised | Retire


def advance(drone: Drone, report: Report, now: float) -> Drone:
    if drone.state is State.ENDED:
        # Only the site can overrule an end: the collector keeps ads of the dead.
        if isinstance(report, Listed) and overrules(report, drone.outcome):
            return _listed(replace(drone, state=State.SUBMITTED, ended_at=None, outcome=None), report, now)
        return drone
    match report:
        case Submitting():
            return replace(drone, state=State.SUBMITTED, submitted_at=now) if drone.state is State.PLANNED else drone
        case Accepted():
            return replace(drone, remote_id=report.remote_id)
        case Rejected():
            outcome = Outcome.FULL if report.full else Outcome.REFUSED
            return _end(drone, outcome, report.cause, now) if drone.state in NOT_STARTED else drone
        case Unanswered():
            return replace(drone, detail=report.cause)
        case Listed():
            return _listed(drone, report, now)
        case Unlisted():
            return _unlisted(drone, report, now)
        case Advertised():
            return _running(
                replace(
                    _started(drone, now, now),
                    joined_at=now if drone.joined_at is None else drone.joined_at,
                    ends_at=report.ends_at or drone.ends_at,
                    worked=drone.worked or report.worked,
                    missing_since=None,
                )
            )
        case Retire():
            drone = replace(drone, retiring=drone.retiring or report.reason)
            if drone.state is State.PLANNED:
                return _end(drone, Outcome.CANCELLED, "never submitted", now)
            return drone if drone.state in NOT_STARTED else _running(_started(drone, now, now))
        case _:
            assert_never(report)


def overrules(row: Listed, outcome: Outcome | None) -> bool:
    """Whether this row is news of a drone that has ended in this way."""
    ran = bool(row.elapsed_s) and row.outcome not in INFERRED
    return row.phase is not Phase.ENDED or (ran and outcome in INFERRED)


def _listed(drone: Drone, row: Listed, now: float) -> Drone:
    drone = replace(drone, remote_id=row.remote_id, missing_since=None, detail=row.detail)
    if row.phase is Phase.PENDING:
        if drone.state is not State.PENDING:
            # After a requeue, what it has run is still charged for.
            ran_s = 0.0 if drone.started_at is None else _latest_end(drone, now) - drone.started_at
            drone = replace(drone, ran_before_s=max(drone.ran_before_s, ran_s))
        return replace(drone, state=State.PENDING, joined_at=None, ends_at=None, pending_at=now - now % PENDING_STEP_S)
    if row.phase is Phase.UNKNOWN:
        return replace(drone, state=State.SUBMITTED) if drone.state is State.PLANNED else drone
    drone = replace(drone, held_cores=max(drone.held_cores, row.cores))
    if row.phase is Phase.ENDED:
        outcome = row.outcome or Outcome.DONE
        if row.elapsed_s:
            drone = _started(drone, now - row.elapsed_s, now, slack_s=0)
        if drone.started_at is not None and (row.elapsed_s or drone.state is State.PENDING):
            return _end(drone, outcome, row.detail, drone.started_at + drone.ran_before_s + (row.elapsed_s or 0))
        return _end(drone, outcome, row.detail, _latest_end(drone, now) if now < (drone.started_at or 0) else now)
    if row.outcome is Outcome.PREEMPTED:
        # However the rest of its end is seen, neither its shape nor its jobs are to blame.
        drone = replace(drone, retiring=drone.retiring or "its site has pre-empted it")
    drone = _running(_started(drone, now - (row.elapsed_s or 0), now))
    return replace(drone, state=State.DRAINING) if row.phase is Phase.LEAVING else drone


def _unlisted(drone: Drone, report: Unlisted, now: float) -> Drone:
    if drone.state is State.PLANNED:
        return drone
    if drone.missing_since is None:
        return replace(drone, missing_since=now)
    is_new = report.new or drone.state is State.SUBMITTED or drone.remote_id is None
    if report.missing_s < max(report.grace_s if is_new else VANISH_S, VANISH_ADVERTISED_S if report.advertised else 0):
        return drone
    unknown = drone.remote_id is None and drone.started_at is None
    detail = (drone.detail or "the site never listed it") if unknown else "the site no longer lists it"
    if unknown and report.never_came:
        return _end(drone, Outcome.LOST, detail, now)
    # Nobody saw how long it ran, so the budget is charged the most that it can have.
    if drone.started_at is None:
        drone = replace(drone, started_at=max(drone.pending_at or 0, drone.requested_at, now - drone.walltime_s))
    outcome = Outcome.PREEMPTED if report.evicted and not (drone.retiring or unknown) else Outcome.LOST
    return _end(drone, outcome, detail, _latest_end(drone, now))


def _started(drone: Drone, run_began_at: float, now: float, slack_s: float = START_SLACK_S) -> Drone:
    """Its start is dated so that all it has run lies between then and now."""
    at = run_began_at - drone.ran_before_s
    if now < drone.requested_at:  # the clock has been set back, perhaps to before the start of its budget
        at = drone.requested_at if drone.started_at is None else drone.started_at
    keep = drone.started_at is not None and drone.state is not State.PENDING and at >= drone.started_at - slack_s
    return drone if keep else replace(drone, started_at=at)


def _latest_end(drone: Drone, now: float) -> float:
    """The present is no bound if the clock has been set back to before its start."""
    assert drone.started_at is not None
    at = drone.started_at + drone.ran_before_s + drone.walltime_s
    return at if now < drone.started_at else min(at, now)


def _running(drone: Drone) -> Drone:
    state = State.DRAINING if drone.retiring else State.BOOTING if drone.joined_at is None else State.SERVING
    return replace(drone, state=state)


def _end(drone: Drone, outcome: Outcome, detail: str, at: float) -> Drone:
    return replace(drone, state=State.ENDED, outcome=outcome, detail=detail, ended_at=max(at, drone.started_at or at))
