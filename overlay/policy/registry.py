"""Policies by name: ours, and other packages' through the `overlay.policies` entry points."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import ClassVar, Protocol

from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot


class Policy(Protocol):
    """Keeps no state: what it must remember goes into the plan's memory."""

    options: ClassVar[Mapping[str, float]]  # with their defaults

    def plan(self, snapshot: Snapshot) -> Plan: ...


GROUP = "overlay.policies"
DEFAULT = "overlay"
# Each is imported when it is first used.
POLICIES = {
    DEFAULT: "overlay.policy.overlay:OverlayPolicy",
    "threshold": "overlay.policy.threshold:ThresholdPolicy",
    "exact": "overlay.policy.exact.policy:ExactPolicy",
    "heft": "overlay.policy.heft:HeftPolicy",
    "learned": "overlay.policy.learned.policy:LearnedPolicy",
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


@cache
def _plugged_in() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=GROUP) if point.name not in POLICIES}


def is_policy(name: str) -> bool:
    return name in POLICIES or name in _plugged_in()


def policy_names() -> list[str]:
    return [*POLICIES, *sorted(_plugged_in())]


@cache
def open_policy(name: str) -> Policy:
    """Another package's may raise anything."""
    with redirect_stdout(sys.stderr):  # stdout is for results
        policy: Policy = resolve_name(POLICIES[name])() if name in POLICIES else _plugged_in()[name].load()()
    return policy
