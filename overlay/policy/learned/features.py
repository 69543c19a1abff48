"""What the network is told. Every number is a ratio or a squashed time, so that it means the same in any federation."""

from overlay.model.site import Shape
from overlay.policy.bill import Tariff
from overlay.policy.packing import Load, Packing, cores_of

# The pool's state is noted this often, and so many past ones are kept.
STEP_S, STATES = 600, 3
NOTED_AT = "state noted at"
PARTS = ("waiting", "busy", "free")


class Features:
    def __init__(self, packing: Packing) -> None:
        snapshot = packing.snapshot
        self._packing = packing
        self._tariffs = {key: Tariff(s, packing.sites[s.site], snapshot.policy) for key, s in packing.shapes.items()}
        self._busy = sum([drone.used.cores for drone in snapshot.drones])
        waiting = sum([job.count * job.need.cores for job in snapshot.jobs])
        states: list[tuple[float, ...]] = [(waiting, self._busy, sum([room.free.cores for room in packing.serving]))]
        states += [tuple(snapshot.memory.get(f"{part} {n}", 0) for part in PARTS) for n in range(STATES)]
        self._scale = self._busy + waiting + 16
        self._recent = [min(2.0, cores / self._scale) for state in states for cores in state]
        self.memory = self._remembered(states)
        self.spare_cores = sum(
            [
                room.free.cores
                for room in (*packing.serving, *packing.coming)
                if room.laid or (room.drone and room.drone.kind)
            ]
        )

    def of(self, shape: Shape, load: Load) -> list[float]:
        """For a drone of this shape that would take these jobs, or none."""
        packing, tariff, size = self._packing, self._tariffs[shape.key], shape.held_cores
        others = (
            packing.shapes_for(load[0][0])
            if load
            else [s for s in packing.shapes.values() if s.size.gpus >= shape.size.gpus]
        )
        lowest = min([self._tariffs[other.key].rate for other in others])
        lowest_open = min([self._tariffs[o.key].rate for o in others if o is shape or not packing.refusal(o)])
        cores, limit = cores_of(load), packing.sites[shape.site].limits.cores
        waited_s = packing.now - min([job.waiting_since for job, _ in load], default=packing.now)
        standings = [(job.standing, job.need.cores * count) for job, count in load if job.standing]
        wait_price = packing.snapshot.policy.wait_price / 3600
        return [
            1.0,
            cores / size,
            1 - lowest / tariff.rate,
            1 - lowest_open / tariff.rate,
            _squashed(shape.start_s, 900),
            _squashed(waited_s, 900),
            _squashed(max([job.runtime_s for job, _ in load], default=0), 7200),
            _squashed(size, self._scale / 4),
            _squashed(wait_price, tariff.rate),
            packing.allowances[shape.site].cores / limit if limit else 0.0,
            _squashed(self.spare_cores, self._scale / 8),
            # Of the workflows:
            sum([held for standing, held in standings if standing.critical]) / size,
            _squashed(max([standing.tail_s for standing, _ in standings], default=0), 7200),
            _squashed(max([standing.later_core_s for standing, _ in standings], default=0), 3600 * size),
            *self._recent,
        ]

    def _remembered(self, states: list[tuple[float, ...]]) -> dict[str, float]:
        now, memory = self._packing.now, self._packing.snapshot.memory
        noted_at = now - now % STEP_S
        kept = states[1:] if memory.get(NOTED_AT) == noted_at else states[:-1]
        noted = {
            f"{part} {n}": cores
            for n, state in enumerate(kept)
            for part, cores in zip(PARTS, state, strict=True)
            if cores
        }
        return {**noted, NOTED_AT: noted_at} if noted else {}


def _squashed(value: float, half: float) -> float:
    value = max(0.0, value)
    return value / (value + half)
