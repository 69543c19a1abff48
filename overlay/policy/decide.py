"""The one way in which drivers run a policy."""

import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path

import msgspec
from msgspec.structs import replace

from overlay.model.data import LOCATING
from overlay.model.gang import PREFIX
from overlay.model.plan import Plan
from overlay.model.snapshot import PolicySettings, Snapshot
from overlay.model.wording import one_line
from overlay.policy.guard import enforce
from overlay.policy.registry import DEFAULT, POLICIES, open_policy

# Our other policies go by declared times alone, and their drivers are spared the work.
BY_ESTIMATES = frozenset({DEFAULT, "exact", "heft", "p2eas", "spade", "quota"})
BY_ENDS = BY_ESTIMATES | {"easy"}
BY_GRAPHS = frozenset({"heft", "learned"})
DEFERRING = frozenset({DEFAULT, "exact", "spade", "quota"})
# Where no job allows a delay, these two are the default policy under other names.
WITHOUT_DELAYS = tuple(name for name in POLICIES if name not in ("spade", "quota"))


def predicts(settings: PolicySettings) -> bool:
    """Whether its snapshots need estimates and learnt speeds."""
    return settings.prediction and (settings.name in BY_ESTIMATES or settings.name not in POLICIES)


def defers(settings: PolicySettings) -> bool:
    """Whether its snapshots need the jobs' allowances and workflows."""
    return settings.name in DEFERRING


def plans_by_ends(settings: PolicySettings) -> bool:
    """Whether its snapshots need each drone's running jobs."""
    return settings.name in BY_ENDS or settings.name not in POLICIES


def plans_by_graphs(settings: PolicySettings) -> bool:
    """Whether its snapshots need the standing of every node of a workflow, also of those that allow no delay."""
    return settings.name in BY_GRAPHS or settings.name not in POLICIES


def goes_by_bills(settings: PolicySettings) -> bool:
    """Whether the default policy's bills explain its choice of sites."""
    return settings.name in (DEFAULT, "exact")


def may_be_slow(settings: PolicySettings) -> bool:
    return settings.name == "exact" or settings.name not in POLICIES


def decide(snapshot: Snapshot) -> Plan:
    if awaited := {job.id: LOCATING for job in snapshot.jobs if job.inputs and job.inputs.awaited}:
        plan = decide(replace(snapshot, jobs=tuple(job for job in snapshot.jobs if job.id not in awaited)))
        return replace(plan, waits=plan.waits | awaited)
    policy = _with_modes if any(job.reducible for job in snapshot.jobs) else _plan
    has_gangs = snapshot.gangs or snapshot.unheard_of or any(d.job_class.startswith(PREFIX) for d in snapshot.drones)
    if has_gangs or snapshot.stale:
        from overlay.policy.gangs.around import with_gangs

        return enforce(snapshot, with_gangs(snapshot, policy))
    return enforce(snapshot, policy(snapshot))


def decide_instead(snapshot: Snapshot, cause: str) -> Plan:
    """By the default policy, because the snapshot's own has failed."""
    return replace(decide(_by_default(snapshot)), failure=_failure(snapshot, cause))


def _with_modes(snapshot: Snapshot) -> Plan:
    from overlay.policy.modes import with_modes

    return with_modes(snapshot, _plan)


def _plan(snapshot: Snapshot) -> Plan:
    if (name := snapshot.policy.name) in POLICIES:
        return open_policy(name).plan(snapshot)
    try:
        with redirect_stdout(sys.stderr):  # stdout is for results
            return _checked(open_policy(name).plan(snapshot))
    except (Exception, SystemExit) as error:  # it is anyone's code
        cause = str(error) if isinstance(error, _NoPlan) else f"raised {error!r}{_place_of(error)}"
        return replace(_plan(_by_default(snapshot)), failure=_failure(snapshot, cause))


class _NoPlan(Exception):
    pass


def _checked(plan: object) -> Plan:
    """Nothing checks a Struct's fields when it is made, and its memory must come back from JSON."""
    if not isinstance(plan, Plan):
        raise _NoPlan(f"returned {type(plan).__name__}, not a Plan")
    try:
        return msgspec.json.decode(msgspec.json.encode(plan), type=Plan)
    except (TypeError, ValueError, msgspec.MsgspecError) as error:
        raise _NoPlan(f"returned a faulty plan: {error}") from None


def _place_of(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f" in {Path(frame.filename).name}, line {frame.lineno}"


def _by_default(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, policy=replace(snapshot.policy, name=DEFAULT, options={}))


def _failure(snapshot: Snapshot, cause: str) -> str:
    return f"policy {snapshot.policy.name} {one_line(cause)}, so the default policy planned instead"
