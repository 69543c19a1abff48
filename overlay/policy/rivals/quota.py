"""SPADE's ablation: the dirtier the hour, the fewer cores are in use, whatever runs on them.

Drones come and go, and jobs are placed, as under the default policy.
"""

import math
from collections.abc import Mapping
from typing import ClassVar

from msgspec.structs import replace

from overlay.model.plan import Plan
from overlay.model.snapshot import Snapshot
from overlay.model.timetable import Timetable
from overlay.policy.common import options_of
from overlay.policy.overlay import keep_to
from overlay.policy.rivals.signal import carbon_bounds, let_go, may_wait

# A federation's limits may be far beyond any demand, so "all cores" are the most that jobs have lately wanted at once.
MOST_WANTED, FADES_S = "most cores wanted", 86400


class QuotaPolicy:
    options: ClassVar[Mapping[str, float]] = {"least_share": 0.2}

    def plan(self, snapshot: Snapshot) -> Plan:
        jobs = sorted(may_wait(snapshot), key=lambda job: (job.waiting_since, job.id))
        busy = sum([drone.used.cores for drone in snapshot.drones])
        limit = sum([site.limits.cores or math.inf for site in snapshot.sites])
        wanted = busy + sum([job.count * job.need.cores for job in jobs])
        since_s = abs(snapshot.now - snapshot.timetable.made_at) if snapshot.timetable else 0
        most = min(limit, max(snapshot.memory.get(MOST_WANTED, 0) * math.exp(-since_s / FADES_S), wanted))
        least_share = min(1.0, options_of(snapshot, self.options)["least_share"])
        free = math.ceil(most * (1 - (1 - least_share) * carbon_bounds(snapshot).dirt)) - busy
        bookings = {}
        for job in jobs:
            cores = job.need.cores or 1
            count = min(job.count, max(free // cores, not busy and job is jobs[0]))
            bookings[job.id] = let_go(snapshot, job, count)
            free -= count * cores
        plan = keep_to(
            snapshot, Timetable(made_at=snapshot.now, bookings=bookings) if jobs or snapshot.timetable else None
        )
        return replace(plan, memory=plan.memory | {MOST_WANTED: most})
