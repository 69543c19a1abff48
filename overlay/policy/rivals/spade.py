"""After SPADE: the dirtier the hour, the more important a task must be to run, and the narrower its stage runs.

Drones come and go, and jobs are placed, as under the default policy.
"""

import math
import random
from collections.abc import Mapping
from typing import ClassVar

from msgspec.structs import replace

from overlay.model.job import JobClass
from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Timetable
from overlay.policy.common import options_of
from overlay.policy.overlay import keep_to
from overlay.policy.rivals.signal import Bounds, carbon_bounds, let_go, may_wait


class SpadePolicy:
    options: ClassVar[Mapping[str, float]] = {"gamma": 0.5}

    def plan(self, snapshot: Snapshot) -> Plan:
        if not (jobs := may_wait(snapshot)):
            return keep_to(snapshot, snapshot.timetable and Timetable(made_at=snapshot.now))
        gamma = min(1.0, max(1e-6, options_of(snapshot, self.options)["gamma"]))
        bounds, scores = carbon_bounds(snapshot), [_score(job) for job in jobs]
        highest, forced = max(scores), None
        if not any(drone.used.cores for drone in snapshot.drones):
            # The draw stands until its task runs.
            forced = random.Random(f"{snapshot.seed} {jobs[0].waiting_since}").choices(jobs, scores)[0]
        bookings = {}
        memory: dict[str, float] = {}
        for job, score in zip(jobs, scores, strict=True):
            running = _running(snapshot, job)
            memory |= {f"{job.id} running": running, f"{job.id} waiting": job.count}
            width = math.ceil((job.count + running) * (1 - gamma * bounds.dirt) - running - 1e-9)
            runs = threshold(score / highest, gamma, bounds) >= bounds.now - 1e-9
            bookings[job.id] = let_go(snapshot, job, max(width * runs, job is forced))
        plan = keep_to(snapshot, Timetable(made_at=snapshot.now, bookings=bookings))
        return replace(plan, memory=plan.memory | memory)


def threshold(importance: float, gamma: float, bounds: Bounds) -> float:
    base = gamma * bounds.lowest + (1 - gamma) * bounds.highest
    return base + (bounds.highest - base) * math.expm1(gamma * importance) / math.expm1(gamma)


def _score(job: JobClass) -> float:
    """The critical path from it on."""
    return max(1.0, job.standing.tail_s if job.standing else _time_s(job))


def _time_s(job: JobClass) -> float:
    return job.estimate.mean_s if job.estimate else job.runtime_s


def _running(snapshot: Snapshot, job: JobClass) -> float:
    """How many of its stage run, by how many have left the queue and how long they take."""
    memory, since_s = snapshot.memory, snapshot.now - snapshot.timetable.made_at if snapshot.timetable else 0
    started = max(0, memory.get(f"{job.id} waiting", 0) - job.count)
    return memory.get(f"{job.id} running", 0) * math.exp(-max(0, since_s) / (_time_s(job) + 1)) + started
