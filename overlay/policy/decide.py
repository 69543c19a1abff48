"""The one way in which drivers run a policy."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import ClassVar, Protocol

from msgspec.structs import replace

from overlay.model.data import LOCATING
from overlay.model.plan import Plan
from overlay.model.snapshot import PolicySettings, Snapshot
from overlay.policy.guard import enforce


class Policy(Protocol):
    """Keeps no state: what it must remember goes into the plan's memory."""

    options: ClassVar[Mapping[str, float]]  # with their defaults

    def plan(self, snapshot: Snapshot) -> Plan: ...


# Each is imported when it is first used.
POLICIES = {
    "overlay": "overlay.policy.overlay:OverlayPolicy",
    "threshold": "overlay.policy.threshold:ThresholdPolicy",
    "cobald": "overlay.policy.rivals.cobald:CobaldPolicy",
    "glidein": "overlay.policy.rivals.glidein:GlideinPolicy",
    "static": "overlay.policy.rivals.static:StaticPolicy",
    "greedy": "overlay.policy.rivals.greedy:GreedyPolicy",
    "round-robin": "overlay.policy.rivals.round_robin:RoundRobinPolicy",
    "easy": "overlay.policy.rivals.easy:EasyPolicy",
    "p2eas": "overlay.policy.rivals.p2eas:P2easPolicy",
    "spade": "overlay.policy.rivals.spade:SpadePolicy",
    "quota": "overlay.policy.rivals.quota:QuotaPolicy",
}
# The others go by declared times alone, and their drivers are spared the work.
BY_ESTIMATES = frozenset({"overlay", "p2eas", "spade", "quota"})
BY_ENDS = BY_ESTIMATES | {"easy"}
DEFERRING = frozenset({"overlay", "spade", "quota"})
# Where no job allows a delay, the rest are the default policy under other names.
WITHOUT_DELAYS = tuple(name for name in POLICIES if name == "overlay" or name not in DEFERRING)


def predicts(settings: PolicySettings) -> bool:
    """Whether its snapshots need estimates and learnt speeds."""
    return settings.prediction and settings.name in BY_ESTIMATES


def defers(settings: PolicySettings) -> bool:
    """Whether its snapshots need the jobs' allowances and workflows."""
    return settings.name in DEFERRING


def plans_by_ends(settings: PolicySettings) -> bool:
    """Whether its snapshots need each drone's running jobs."""
    return settings.name in BY_ENDS


@cache
def open_policy(name: str) -> Policy:
    policy: Policy = resolve_name(POLICIES[name])()
    return policy


def decide(snapshot: Snapshot) -> Plan:
    if awaited := {job.id: LOCATING for job in snapshot.jobs if job.inputs and job.inputs.awaited}:
        plan = decide(replace(snapshot, jobs=tuple(job for job in snapshot.jobs if job.id not in awaited)))
        return replace(plan, waits=plan.waits | awaited)
    return enforce(snapshot, open_policy(snapshot.policy.name).plan(snapshot))
