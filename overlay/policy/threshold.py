"""Start a drone where enough jobs wait to justify its cost."""

from collections.abc import Mapping
from typing import ClassVar

from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted, span
from overlay.policy.common import LONGEST_WAIT_S, begin_plan, launch_for_the_starved, options_of


class ThresholdPolicy:
    options: ClassVar[Mapping[str, float]] = {"idle_minutes": 0}

    def plan(self, snapshot: Snapshot) -> Plan:
        packing = begin_plan(snapshot, options_of(snapshot, self.options))
        theta = snapshot.policy.theta
        # Nothing is a multiple of zero: free shapes go first, and rank with the cheapest that costs anything.
        cheapest = min((shape.price for shape in packing.shapes.values() if shape.price), default=1.0)
        for shape in sorted(packing.shapes.values(), key=lambda shape: (shape.price, shape.held_cores)):
            cost = max(1.0, shape.price / cheapest)
            while (waiting := sum(packing.waiting[job.id] for job in packing.takers(shape))) / cost > theta:
                if not waiting or packing.refusal(shape):
                    break
                reason = f"{counted(waiting, 'waiting job')} / relative cost {cost:.3g} exceeds theta {theta:g}"
                packing.launch(shape, packing.fill(shape), reason)
        launch_for_the_starved(packing)
        packing.cancel_unneeded()
        return packing.plan(otherwise=f"too few jobs for theta {theta:g}, until one has waited {span(LONGEST_WAIT_S)}")
