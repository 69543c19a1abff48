"""The one way in which drivers run a policy."""

from collections.abc import Callable
from typing import Protocol

from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.policy.guard import enforce
from overlay.policy.overlay import OverlayPolicy
from overlay.policy.threshold import ThresholdPolicy


class Policy(Protocol):
    def plan(self, snapshot: Snapshot) -> Plan: ...


POLICIES: dict[str, Callable[[], Policy]] = {"overlay": OverlayPolicy, "threshold": ThresholdPolicy}


def decide(snapshot: Snapshot) -> Plan:
    return enforce(snapshot, POLICIES[snapshot.policy.name]().plan(snapshot))
