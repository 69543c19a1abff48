"""Start a drone where enough jobs wait to justify its cost."""

from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted, span
from overlay.policy.packing import Packing, describe

# Without this, a few jobs that fit only a dear site would wait for ever.
LONGEST_WAIT_S = 3600


class ThresholdPolicy:
    def plan(self, snapshot: Snapshot) -> Plan:
        packing = Packing(snapshot)
        theta = snapshot.policy.theta
        # Nothing is a multiple of zero: free shapes go first, and rank with the cheapest that costs anything.
        cheapest = min((shape.price for shape in packing.shapes.values() if shape.price), default=1.0)
        shapes = sorted(packing.shapes.values(), key=lambda shape: (shape.price, shape.size.cores))
        for shape in shapes:
            cost = max(1.0, shape.price / cheapest)
            while not packing.refusal(shape):
                waiting = sum(packing.waiting[job.id] for job in packing.takers(shape))
                if waiting / cost <= theta:
                    break
                reason = f"{counted(waiting, 'waiting job')} / relative cost {cost:.3g} exceeds theta {theta:g}"
                packing.launch(shape, packing.fill(shape), reason)
        for shape in shapes:
            while not packing.refusal(shape) and (load := packing.fill(shape)):
                if all(snapshot.now - job.waiting_since < LONGEST_WAIT_S for job, _ in load):
                    break
                packing.launch(shape, load, describe(load, shape, snapshot.now))
        packing.cancel_unneeded()
        return packing.plan(otherwise=f"too few jobs for theta {theta:g}, until one has waited {span(LONGEST_WAIT_S)}")
