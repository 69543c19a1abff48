"""The network scores each possible drone: whether to launch it or keep it pending, and how long it may idle."""

from collections.abc import Mapping
from typing import ClassVar

from overlay.model.drone import NOT_STARTED
from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.model.wording import span
from overlay.policy.common import LONGEST_WAIT_S, begin_plan, launch_for_the_starved
from overlay.policy.learned.features import Features
from overlay.policy.learned.network import Network, network
from overlay.policy.packing import Packing, cores_of, describe

LAUNCH, IDLE, KEEP = range(3)
USUAL_IDLE_S, MOST_DOUBLINGS = 240, 2


class LearnedPolicy:
    options: ClassVar[Mapping[str, float]] = {}

    def plan(self, snapshot: Snapshot) -> Plan:
        packing, scores = begin_plan(snapshot), network(snapshot.policy.weights)
        features = Features(packing)
        while _launch_best(packing, features, scores):
            pass
        launch_for_the_starved(packing)
        for room in packing.coming:
            if (drone := room.drone) and drone.state in NOT_STARTED and not room.laid and not drone.standing:
                in_use = any(other.used.cores for other in snapshot.drones)
                if in_use and scores([features.of(packing.shapes[room.key], [])])[0][KEEP] > 0:
                    features.spare_cores += room.free.cores
                else:
                    packing.retirements[drone.name] = "no waiting job needs it"
        otherwise = f"the network scores it below 0, until a job has waited {span(LONGEST_WAIT_S)}"
        return packing.plan(otherwise=otherwise, memory=features.memory)


def _launch_best(packing: Packing, features: Features, scores: Network) -> bool:
    shapes = [shape for shape in packing.shapes.values() if packing.takers(shape) and not packing.refusal(shape)]
    if not (offers := [(shape, load) for shape in shapes if (load := packing.fill(shape))]):
        return False
    scored = zip(scores([features.of(*offer) for offer in offers]), offers, strict=True)
    score, (shape, load) = max(scored, key=lambda pair: pair[0][LAUNCH])
    if score[LAUNCH] <= 0:
        return False
    # Jobs are matched only once a cycle.
    idle_s = max(
        USUAL_IDLE_S * 2 ** min(MOST_DOUBLINGS, max(-MOST_DOUBLINGS, score[IDLE])), packing.snapshot.policy.cycle_s
    )
    reason = f"{describe(load, shape, packing.now)}, which the network scores {score[LAUNCH]:.2f}"
    packing.launch(shape, load, reason, idle_exit_s=round(idle_s))
    features.spare_cores += shape.held_cores - cores_of(load)
    return True
