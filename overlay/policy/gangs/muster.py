"""Each gang's next step: to be given a site, to be completed, let in or given up."""

from collections.abc import Iterator

from overlay.model.drone import NOT_STARTED, Drone, State
from overlay.model.gang import PREFIX, SHUT, Gang
from overlay.model.plan import Gap, Order
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted, moment, span
from overlay.policy.gangs.fit import NEVER, Bid, bid_for, bill, misfit, room_in, shortfall, time_needed_s
from overlay.policy.gangs.room import Promises
from overlay.policy.power import kept_from_jobs

# Each failure at a site doubles the next deadline there, and the pause before it, up to so many times the first.
LONGEST_DEADLINE, LONGEST_PAUSE = 8, 32
# A gap moves on once less than this share of `backfill` is left of it.
RENEWED_AT = 2 / 3
EVICTION_S = 10
MOST_NAMED = 5


class Muster:
    """The gangs' part of a plan. All that it remembers is under keys that begin with a gang's id."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._now, self._settings, self._before = snapshot.now, snapshot.policy, snapshot.memory
        self._shapes = {shape.key: (site, shape) for site in snapshot.sites for shape in site.shapes}
        self._closed = kept_from_jobs(snapshot)
        self._queued: set[str] = set()  # sites at which an old gang waits for other gangs to end
        self.room = Promises(snapshot)
        self.orders: dict[str, Order] = {}
        self.waits: dict[str, str] = {}
        self.memory: dict[str, float] = {}

        teams: dict[str, list[Drone]] = {}
        for drone in snapshot.drones:
            if drone.job_class.startswith(PREFIX) and not drone.retiring:
                teams.setdefault(drone.job_class, []).append(drone)
        building, waiting = [], []
        for gang in sorted(snapshot.gangs, key=lambda gang: (gang.waiting_since, gang.id)):
            self._recall(gang)
            team = self._still_useful(gang, teams.pop(gang.id, []))
            if gang.runs_on is not None:
                self._promise(team)
            elif team:
                building.append((gang, team))
            else:
                waiting.append(gang)
        for key in snapshot.unheard_of:
            self._keep(key, teams.pop(key, []))
        for team in teams.values():
            self._retire(team, "the parallel job has ended, or no longer waits")
        for gang, team in sorted(building, key=lambda pair: _missing(*pair) > 0):
            self.waits[gang.id] = self._build(gang, team)
        for gang in waiting:
            self.waits[gang.id] = "its schedd does not answer" if gang.stale else self._place(gang)

    def _promise(self, team: list[Drone]) -> None:
        for site in {drone.site for drone in team}:
            self.room.promise(site, [drone for drone in team if drone.site == site])

    def _keep(self, gang_id: str, team: list[Drone]) -> None:
        """All as it was. Nobody knows whether the team is whole, so it is not let in."""
        self.memory |= {key: value for key, value in self._before.items() if key.startswith(f"{gang_id} ")}
        self.orders |= {drone.name: shut(drone, self._before.get(f"{gang_id} gap")) for drone in team}
        self._promise(team)

    def _recall(self, gang: Gang) -> None:
        """Its failures, for as long as it is in the queue."""
        for key in (f"{gang.id} {what} {site}" for site in self.room.held for what in ("tries", "barred")):
            if key in self._before:
                self.memory[key] = self._before[key]

    def _still_useful(self, gang: Gang, team: list[Drone]) -> list[Drone]:
        if gang.runs_on is not None:
            self._retire(
                [drone for drone in team if drone.name not in gang.runs_on], "the parallel job runs without it"
            )
        elif team:
            # A drone that was taken for lost can turn up after the gang has moved on.
            newest = max(team, key=lambda drone: drone.requested_at).shape_key
            self._retire([d for d in team if d.shape_key != newest], "the parallel job has moved on")
            old = [d for d in team if self._is_worn(d, gang) and (d.started_at or 0) < gang.waiting_since]
            self._retire(old, "it has too little time left to run its parallel job again")
        return [drone for drone in team if drone.name not in self.room.retirements]

    def _place(self, gang: Gang) -> str:
        """For one that has no drone."""
        bids, reasons = [], {}
        for key in gang.shapes:
            if key in self._shapes and (never := misfit(gang, *self._shapes[key], self._settings, self._now)):
                reasons[key] = never
        if not (possible := self._bids(gang)):
            return f"{NEVER}. {_listed(reasons) or 'No shape matches it'}"
        behind = []
        for bid in possible:
            if obstacle := self._obstacle(gang, bid):
                reasons[bid.shape.key] = obstacle
            elif lack := shortfall(self.room.promised[bid.site.name], bid):
                reasons[bid.shape.key] = f"for {counted(bid.drones, 'drone')} at once, {lack}"
                behind += [bid] if self.room.promised[bid.site.name].drones else []
            else:
                bids.append(bid)
        if not bids:
            if behind and self._now - gang.waiting_since >= self._settings.ageing_s:
                self._queued.add(min(behind, key=lambda bid: self._rank(gang, bid)).site.name)
            return f"no site can take all of it now. {_listed(reasons)}"
        best = min(bids, key=lambda bid: self._rank(gang, bid))
        reason = (
            f"a parallel job of {gang.count} x {gang.need.cores} cores needs {counted(best.drones, 'drone')} at once"
        )
        if lack := self.room.get(gang, best, reason, self._idle_exit_s(gang, best.site.name)):
            self.memory[f"{gang.id} awaits {best.shape.key}"] = 1
            return f"{best.site.name} is making room for its {counted(best.drones, 'drone')}: {lack}"
        return f"the next plan launches its {best}"

    def _bids(self, gang: Gang) -> list[Bid]:
        places = (self._shapes[key] for key in gang.shapes if key in self._shapes)
        return [
            bid_for(gang, site, shape, gang.count, self._settings)
            for site, shape in places
            if not misfit(gang, site, shape, self._settings, self._now)
        ]

    def _obstacle(self, gang: Gang, bid: Bid) -> str | None:
        site, shape, _ = bid
        if closed := site.closed or shape.paused:
            return closed
        if time_needed_s(gang, self._settings) > shape.usable_s:
            return f"it could not end before the {shape.downtime}"
        if self._now < (until := self.memory.get(f"{gang.id} barred {site.name}", 0)):
            return f"it was given up there, and is not tried again before {moment(until)}"
        if site.name in self._queued or site.name in self.room.kept:
            return "another parallel job comes first"
        return "older jobs come first" if self._gives_way(gang, bid) else None

    def _gives_way(self, gang: Gang, bid: Bid) -> bool:
        """So that a stream of gangs starves no other job. If the policy does not use its chance, the gang goes on."""
        if not (shapes := self.room.starved_shapes(gang, site := bid.site.name)):
            return False
        promised = self.room.promised[site]
        if promised.drones and all(promised.lack_of_room(shape) for shape in shapes):
            return True
        key = f"{gang.id} gives way {site}"
        since = self.memory[key] = self._before.get(key, self._now)
        return self._now - since < self._settings.ageing_s

    def _rank(self, gang: Gang, bid: Bid) -> tuple[float, ...]:
        """A site that has begun to make room for it is not left for another that would have to."""
        must_wait = bool(shortfall(self.room.held[bid.site.name], bid))
        is_new = f"{gang.id} awaits {bid.shape.key}" not in self._before
        cores = bid.drones * bid.shape.held_cores
        return self._tries(gang, bid.site.name), must_wait, is_new, bill(gang, bid, self._settings), cores, bid.drones

    def _build(self, gang: Gang, team: list[Drone]) -> str:
        """For one that has drones, and does not run."""
        site, shape = self._shapes.get(team[0].shape_key, (None, None))
        if site is None or shape is None or misfit(gang, site, shape, self._settings, self._now):
            return self._retire(team, "the parallel job no longer fits the shape or the site's limits")
        here = [d for d in team if d.state is State.SERVING and d.kind is not None and d.name not in self._closed]
        whole, deadline = _missing(gang, here) <= 0, self._deadline(gang, team)
        if cause := None if gang.stale else self._failure(gang, team, deadline, whole=whole):
            tries = self.memory[f"{gang.id} tries {site.name}"] = self._tries(gang, site.name) + 1
            pause_s = self._settings.gangs.deadline_s * min(2 ** min(tries - 1, 30), LONGEST_PAUSE)
            self.memory[f"{gang.id} barred {site.name}"] = self._now + pause_s
            return self._retire(team, f"the parallel job is given up at {site.name}: {cause}")

        lack, rest = None, bid_for(gang, site, shape, max(0, _missing(gang, team)), self._settings)
        if rest.drones and not gang.stale:
            if no_room := shortfall(self.room.beside(site.name, team), rest):
                return self._retire(team, f"the rest of the parallel job's drones cannot be had: {no_room}")
            self.room.promise(site.name, team)
            lack = f"the rest could not end before the {shape.downtime}"
            if time_needed_s(gang, self._settings) <= shape.usable_s:
                reason = (
                    f"a parallel job of {gang.count} x {gang.need.cores} cores lacks {counted(rest.drones, 'drone')}"
                )
                lack = self.room.get(gang, rest, reason, self._idle_exit_s(gang, site.name))
        else:
            self.room.promise(site.name, team)

        queued = bool(rest.drones) or any(drone.state in NOT_STARTED for drone in team)
        orders = {order.drone: order for order in self._orders(gang, team, here, whole=whole, queued=queued)}
        self.orders |= orders
        if whole:
            who = "fillers have left them" if orders else "its schedd has claimed them"
            return f"all its drones are there at {site.name}, and it starts once {who}"
        return (
            f"{len(here)} of its {counted(len(team) + rest.drones, 'drone')} at {site.name} "
            + ("has joined" if len(here) == 1 else "have joined")
            + (f", and the rest cannot be launched yet: {lack}" if lack else "")
            + (f". It is given up there at {moment(deadline)}" if deadline else "")
        )

    def _deadline(self, gang: Gang, team: list[Drone]) -> float | None:
        """It runs while a drone of the gang is paid for, and anew after a run that was cut short."""
        if not (starts := [drone.started_at for drone in team if drone.started_at is not None]):
            return None
        key = f"{gang.id} since"
        since = self.memory[key] = max(gang.waiting_since, self._before.get(key, min(starts)))
        return since + self._patience_s(gang, team[0].site)

    def _failure(self, gang: Gang, team: list[Drone], deadline: float | None, *, whole: bool) -> str | None:
        site, settings = team[0].site, self._settings
        waited = span(self._patience_s(gang, site))
        if any(self._is_worn(drone, gang) for drone in team):
            return "its first drone no longer has the time to run it"
        if deadline is None:
            # A place in a queue costs nothing. It is kept for longer each time, so that the longest queue is outlasted.
            tries, queued_s = self._tries(gang, site), self._now - min(drone.requested_at for drone in team)
            overdue = queued_s >= settings.gangs.deadline_s << min(tries, 30)
            others = (bid for bid in (self._bids(gang) if overdue else ()) if bid.site.name != site)
            free = (
                bid for bid in others if self._tries(gang, bid.site.name) <= tries and not self._obstacle(gang, bid)
            )
            moves = any(not shortfall(self.room.held[bid.site.name], bid) for bid in free)
            return f"none of its drones has started in {span(queued_s)}" if moves else None
        if not whole:
            return f"not all of its drones have come in {waited}" if self._now >= deadline else None
        if self._now >= deadline + settings.gangs.backfill_s + settings.patience_s:
            return "its drones were all there, and its schedd did not start it. See `condor_q -better-analyze`"
        return None

    def _orders(
        self, gang: Gang, team: list[Drone], here: list[Drone], *, whole: bool, queued: bool
    ) -> Iterator[Order]:
        """Without one a drone takes its gang, and a dedicated scheduler would claim it before the rest have come."""
        now, gap_key = self._now, f"{gang.id} gap"
        ends_at, backfill_s = self._before.get(gap_key), self._settings.gangs.backfill_s * self._settings.backfill
        in_gap = now < (ends_at or 0) + EVICTION_S + self._settings.cycle_s
        if whole and not (in_gap and any(drone.used.cores for drone in team)):
            return
        fills = bool(queued and here and backfill_s and not whole)
        if fills and (ends_at or 0) - now < RENEWED_AT * backfill_s:
            ends_at = int(now + backfill_s)
        if ends_at:
            self.memory[gap_key] = ends_at
        filled = {drone.name for drone in here} if fills else set()
        for drone in team:
            yield _filled(drone, ends_at) if ends_at and drone.name in filled else shut(drone, ends_at)

    def _is_worn(self, drone: Drone, gang: Gang) -> bool:
        return drone.ends_at is not None and drone.ends_at - self._now < gang.runtime_s

    def _tries(self, gang: Gang, site: str) -> int:
        return max(0, int(self.memory.get(f"{gang.id} tries {site}", 0)))

    def _patience_s(self, gang: Gang, site: str) -> int:
        return self._settings.gangs.deadline_s * min(1 << min(self._tries(gang, site), 30), LONGEST_DEADLINE)

    def _idle_exit_s(self, gang: Gang, site: str) -> int:
        """A drone waits for as long as we do, and leaves by itself if we have died."""
        settings = self._settings
        return (
            self._patience_s(gang, site) + settings.gangs.backfill_s + settings.patience_s + int(4 * settings.cycle_s)
        )

    def _retire(self, drones: list[Drone], reason: str) -> str:
        self.room.retirements |= {drone.name: reason for drone in drones}
        return f"its drones are let go: {reason}"


def shut(drone: Drone, ends_at: float | None = None) -> Order:
    gap = Gap(began_at=int(drone.requested_at), ends_at=ends_at or int(drone.requested_at), for_cores=SHUT)
    return Order(drone=drone.name, reason="it takes no new job before its parallel job can start", gap=gap)


def _filled(drone: Drone, ends_at: float) -> Order:
    gap = Gap(began_at=int(drone.requested_at), ends_at=ends_at)
    return Order(drone=drone.name, reason="short jobs may use it while its parallel job lacks drones", gap=gap)


def _missing(gang: Gang, team: list[Drone]) -> int:
    """Members."""
    return gang.count - sum(room_in(drone, gang) for drone in team)


def _listed(reasons: dict[str, str]) -> str:
    return "; ".join(f"{key}: {reason}" for key, reason in list(reasons.items())[:MOST_NAMED])
