"""Each site in turn, a drone at a time."""

from collections.abc import Mapping
from typing import ClassVar

from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.policy.common import begin_plan, best_filled, options_of


class RoundRobinPolicy:
    options: ClassVar[Mapping[str, float]] = {"idle_minutes": 0}

    def plan(self, snapshot: Snapshot) -> Plan:
        packing = begin_plan(snapshot, options_of(snapshot, self.options))
        sites, turn, passed_over = snapshot.sites, int(snapshot.memory.get("turn", 0)), 0
        while passed_over < len(sites):
            if shape := best_filled(packing, list(sites[(turn + passed_over) % len(sites)].shapes)):
                packing.launch(shape, packing.fill(shape), "it is this site's turn")
                turn, passed_over = (turn + passed_over + 1) % len(sites), 0
            else:
                passed_over += 1
        packing.cancel_unneeded()
        return packing.plan(memory={"turn": turn})
