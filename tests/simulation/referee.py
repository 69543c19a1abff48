"""The invariants. They go by the configuration and by what is true at the sites, not by the daemon's sums."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from overlay.model.drone import State
from overlay.model.lifecycle import Phase
from tests.simulation.scenario import BUSY_WATTS

# As docs/architecture.md promises: for how long a drone may be left out of listings and still count.
MISSING_S, NEW_TIMEOUTS, NEW_VM_S = 20, 2.5, 300
# Sites count in whole seconds, and a start is corrected only by more than two.
ROUNDING_S = 3


class Violation(NamedTuple):
    invariant: str
    what: str


@dataclass
class Heard:
    """What one life of the daemon has been told of a drone."""

    row: object = None  # the last
    missing_since: float | None = None
    ran_before_s: float = 0.0


class Referee:
    def __init__(self, config, clock, store, say):
        self.violation = None
        self.checked = Counter()
        self._sites, self._clock, self._store, self._say = config["sites"], clock, store, say
        self._leases, self._heard = {}, {}
        self._once_listed = set()
        self._denied = set()  # their sites have disowned them for longer than the daemon promises to wait
        self._cores = {}  # as listed in this life

    def fail(self, invariant, what):
        self._say(f"VIOLATION {invariant}: {what}")
        self.violation = self.violation or Violation(invariant, what)

    def restarted(self):
        self._heard, self._cores = {}, {}

    def misled(self, lease):
        self._leases[lease.name] = lease
        self._denied.add(lease.name)

    def listed(self, site, rows, asked_at):
        for name, lease in self._leases.items():
            if lease.shape.site != site:
                continue
            heard = self._heard.setdefault(name, Heard())
            if (row := rows.get(name)) is None:
                heard.missing_since = heard.missing_since or self._clock.now
                if asked_at - heard.missing_since >= self._patience_s(lease):
                    self._denied.add(name)
                continue
            if row.phase is Phase.ENDED and lease.is_live:
                self._denied.add(name)
            if row.phase is Phase.PENDING and heard.row and heard.row.phase is Phase.RUNNING:
                requeued = lease.runs_s and lease.stage.phase is Phase.PENDING
                heard.ran_before_s = min(heard.row.elapsed_s, lease.shape.walltime_s) if requeued else 0
            if row.phase in (Phase.RUNNING, Phase.LEAVING):
                self._cores[name] = row.cores
            heard.row, heard.missing_since = row, None
            self._once_listed.add(name)

    def launching(self, lease):
        if asyncio.get_running_loop().dead:
            return
        self._say(f"{lease.name} is asked for")
        self.checked["launch"] += 1
        if lease.name in self._leases:
            self.fail("doubled", f"{lease.name} is submitted a second time")
        if (story := self._store.story(lease.name)) is None or story.drone.state is State.PLANNED:
            self.fail("lost", f"{lease.name} is submitted before that is stored")
        others = [other for other in self._leases.values() if other.shape.site == lease.shape.site]
        others = [other for other in others if other.id and self._is_knowable(other)]
        self._check_limits(lease, [other for other in others if other.is_live])
        self._check_budget(lease, others)
        self._leases[lease.name] = lease

    def cancelled(self, lease, jobs):
        self.checked["cancel"] += lease.is_live
        if jobs:
            self.fail("killed", f"{lease.name} is cancelled while it runs {', '.join(jobs)}")

    def evicted(self, job, ran_s, allowed_s):
        self.checked["eviction"] += 1
        if ran_s < allowed_s:
            self.fail("killed", f"the filler {job} is evicted after {ran_s:.0f} of its {allowed_s} s")

    def planned(self, fleet):
        """After each cycle."""
        live = {drone.name for drone in fleet.live()}
        for name, lease in self._leases.items():
            if lease.is_live and name not in live and name not in self._denied:
                self.fail("lost", f"{name} is {lease.stage.phase} at its site, and the daemon does not count it")

    def settled(self, set_back_s):
        """At the end, when every record is closed."""
        for name, lease in self._leases.items():
            if not lease.runs_s or name in self._denied:
                continue
            self.checked["charge"] += 1
            drone = self._store.story(name).drone
            if (charged_s := drone.held_s(0, time.time())) < (owed_s := self._owed_s(lease)) - set_back_s:
                self.fail("uncharged", f"{name} is charged {charged_s:.0f} s, and ran {owed_s:.0f} s")

    def _patience_s(self, lease):
        site = self._sites[lease.shape.site]
        if lease.name in self._once_listed or lease.runs_s or lease.stage.phase is Phase.RUNNING:
            return MISSING_S
        return max(NEW_TIMEOUTS * int(site["timeout"][:-1]), NEW_VM_S if site["backend"] == "vm" else 0)

    def _is_knowable(self, lease):
        """One that its site has disowned counts again whenever the last listing shows it."""
        if lease.name not in self._denied:
            return True
        heard = self._heard.get(lease.name, Heard())
        return heard.row is not None and heard.missing_since is None and heard.row.phase is not Phase.ENDED

    def _held_cores(self, lease):
        return max(lease.shape.held_cores, self._cores.get(lease.name, 0))

    def _owed_s(self, lease):
        """Its last run, and what a listing has shown of one before a requeue."""
        heard = self._heard.get(lease.name, Heard())
        if lease.is_live:
            return heard.ran_before_s + lease.shape.walltime_s
        # One that was cancelled as it pended again has only the run before.
        was_requeued = lease.stage.phase is Phase.ENDED and lease.stage.ran_from is None
        last_s = 0 if was_requeued or not lease.runs_s else min(lease.runs_s[-1], lease.shape.walltime_s)
        return max(0, heard.ran_before_s + last_s - ROUNDING_S)

    def _check_limits(self, lease, live):
        site = self._sites[lease.shape.site]
        limits, cores = site.get("limits", {}), sum(map(self._held_cores, (lease, *live)))
        pending = sum(len(other.stages) == 2 for other in live)
        held = {"cores": cores, "drones": len(live) + 1, "pending": pending + 1}
        for limit, most in limits.items():
            self.checked["launch up to a limit"] += held[limit] == most
            if held[limit] > most:
                self.fail("limit", f"with {lease.name}, {held[limit]} pass limits.{limit} of {most}")
        if "power" in site and (watts := cores * BUSY_WATTS * site["pue"]) > float(site["power"][:-1]):
            self.fail("limit", f"with {lease.name}, {watts} W pass the cap of {site['power']}")

    def _check_budget(self, lease, others):
        if not (budget := self._sites[lease.shape.site].get("budget")):
            return
        core_s = sum(self._held_cores(other) * self._owed_s(other) for other in others)
        core_hours = (core_s + lease.cores * lease.shape.walltime_s) / 3600
        most = budget.get("core_hours") or budget["amount"] / lease.shape.price
        if "until" in budget:
            first, last = (datetime.fromisoformat(budget[key]).timestamp() for key in ("from", "until"))
            most *= min(1, (time.time() + lease.shape.walltime_s - first) / (last - first))
        self.checked["launch on a budget"] += 1
        if core_hours > most * 1.001:
            self.fail("budget", f"with {lease.name}, {core_hours:.3f} core-hours pass the {most:.3f} of the budget")
