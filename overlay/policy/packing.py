"""The bookkeeping of a plan: waiting jobs are laid onto free room, then drones on their way, then new drones."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec.structs import replace

from overlay.model.drone import NOT_STARTED, Drone, State
from overlay.model.job import JobClass
from overlay.model.plan import Gap, Launch, Plan, Retirement, Route
from overlay.model.resources import Resources
from overlay.model.site import Shape
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted, span
from overlay.policy.allowance import Allowance, allowances
from overlay.policy.power import kept_from_jobs

# A drone that has been booting for this long is not waited for. It gives up by itself, so it is not killed.
BOOT_PATIENCE_S = 900

Load = list[tuple[JobClass, int]]


class Room:
    """Space that waiting jobs could use."""

    __slots__ = ("drone", "free", "key", "laid", "left_s", "most_jobs", "nodes")

    def __init__(self, free: Resources, left_s: float, drone: Drone | None = None, most_jobs: int = 2**31) -> None:
        self.free = free
        self.left_s = left_s
        self.drone = drone
        self.key = drone.shape_key if drone else ""
        self.most_jobs = most_jobs
        self.laid: Load = []
        self.nodes = drone.free_by_node if drone else ()  # how `free` is split, if it is

    @classmethod
    def in_new(cls, shape: Shape, left_s: float) -> "Room":
        room = cls(shape.whole_size, left_s)
        room.nodes = shape.free_by_node
        return room

    def holds(self, need: Resources) -> int:
        return sum([free.holds(need) for free in self.nodes]) if self.nodes else self.free.holds(need)

    def take(self, job: JobClass, count: int) -> int:
        """Lay up to `count` jobs here, and say how many fitted. The caller has seen to their time."""
        if count := (most := self.holds(job.need)) and min(count, self.most_jobs, most):
            self.free = self.free.plus(job.need, -count)
            self.most_jobs -= count
            self.laid.append((job, count))
            if self.nodes:
                self.nodes = tuple(_fullest_first(self.nodes, job.need, count))
        return count


class Packing:
    """A plan in the making. On creation, all existing room is filled; a policy then adds launches and retirements."""

    def __init__(self, snapshot: Snapshot, idle_exit_s: int | None = None) -> None:
        self.snapshot = snapshot
        self.idle_exit_s = idle_exit_s
        self.sites = {site.name: site for site in snapshot.sites}
        self.now = snapshot.now
        self.shapes = {shape.key: shape for site in snapshot.sites for shape in site.shapes}
        self.jobs = sorted(snapshot.jobs, key=lambda job: (self._turn(job), job.id))
        self.waiting = {job.id: job.count for job in self.jobs}  # not provided for yet
        self.serving: list[Room] = []
        self.coming: list[Room] = []
        self.present: dict[str, list[Room]] = {}  # by kind of slot, foreign ones too
        self.expected: dict[str, list[Room]] = {}  # `coming`, by shape key
        self.launches: list[Launch] = []
        self.loads: list[Load] = []  # of each launch
        self.launched_for: dict[str, dict[str, float]] = {}  # by class and shape key: the least time that they offer
        self.launched_spare = 0  # cores
        self.retirements: dict[str, str] = {}
        self.gaps: dict[str, Gap] = {}  # by drone
        self.closed = kept_from_jobs(snapshot)
        self.held: dict[str, str] = {}  # why a policy leaves a site alone although it could launch there
        self.passed_over: dict[str, str] = {}  # why a shape is not worth launching
        self._shapes_for = {job.id: self._fitting(job) for job in self.jobs}
        self._find_rooms()
        self._lay_on_existing_room()

    @cached_property
    def allowances(self) -> dict[str, Allowance]:
        return allowances(self.snapshot)

    def needs_s(self, job: JobClass, shape_key: str) -> float:
        """The time that a drone of this shape must have left."""
        return job.runtime_s

    def urgency(self, job: JobClass) -> float:
        return 1 + max(0.0, self.now - job.waiting_since) / self.snapshot.policy.ageing_s

    def takers(self, shape: Shape) -> list[JobClass]:
        """The classes, in turn, that have jobs without a drone and could use a new one of this shape."""
        takers = self._takers[shape.key] = [job for job in self._takers[shape.key] if self.waiting[job.id]]
        return takers

    def shapes_for(self, job: JobClass) -> list[Shape]:
        return self._shapes_for[job.id]

    def refusal(self, shape: Shape) -> str | None:
        return self.allowances[shape.site].refusal(shape) or self.held.get(shape.site)

    def walltimes(self, shape: Shape, load: Load) -> tuple[int, int] | None:
        """What to ask for, and the least that will do; None if no drone of this shape would take the first job."""
        return shape.walltime_s, shape.walltime_s

    def fill(self, shape: Shape, first: JobClass | None = None) -> Load:
        """The jobs that a new drone of this shape would take."""
        jobs = self._takers[shape.key]
        if first:
            jobs = [first, *(job for job in jobs if job is not first)]
        return fill(shape, ((job, self.waiting[job.id]) for job in jobs))

    def launch(
        self,
        shape: Shape,
        load: Load,
        reason: str,
        *,
        standing: bool = False,
        idle_exit_s: int | None = None,
        walltimes: tuple[int, int] | None = None,
    ) -> None:
        walltime_s, least_s = walltimes or (shape.walltime_s, shape.walltime_s)
        usable_s = shape.usable_s - shape.walltime_s + least_s
        for job, count in load:
            self.waiting[job.id] = max(0, self.waiting[job.id] - count)
            launched = self.launched_for.setdefault(job.id, {})
            launched[shape.key] = min(usable_s, launched.get(shape.key, usable_s))
        self.launched_spare += max(0, shape.held_cores - cores_of(load))
        self._take(replace(shape, walltime_s=walltime_s))
        self.loads.append(load)
        job_class = load[0][0].id if load else ""
        self.launches.append(
            Launch(
                site=shape.site,
                shape=shape.name,
                reason=reason,
                job_class=job_class,
                standing=standing,
                idle_exit_s=idle_exit_s or self.idle_exit_s,
                walltime_s=walltime_s if walltime_s < shape.walltime_s else None,
                least_walltime_s=least_s if least_s < walltime_s else None,
            )
        )

    def cancel_unneeded(self) -> None:
        for room in self.coming:
            if (drone := room.drone) and drone.state in NOT_STARTED and not room.laid and not drone.standing:
                self.retirements[drone.name] = "no waiting job needs it"

    def plan(self, *, otherwise: str = "no drone is worth launching", memory: dict[str, float] | None = None) -> Plan:
        """`otherwise` is why a job waits although a site could launch for it."""
        going = [drone for drone in self.snapshot.drones if drone.name in self.retirements] if self.retirements else []
        steps = [(d.state in NOT_STARTED, Retirement(drone=d.name, reason=self.retirements[d.name])) for d in going]
        return Plan(
            launches=tuple(self.launches),
            cancels=tuple(step for unstarted, step in steps if unstarted),
            drains=tuple(step for unstarted, step in steps if not unstarted),
            routes=tuple(
                Route(job_class=job.id, runtime_s=round(job.runtime_s), reason="an earlier run was cut short")
                for job in self.jobs
                if job.basis == "restarted" and not job.stale and self.shapes_for(job)
            ),
            waits=self._why_waiting(otherwise),
            memory=memory or {},
        )

    def _take(self, shape: Shape) -> None:
        self.allowances[shape.site].take(shape)

    def _fitting(self, job: JobClass) -> list[Shape]:
        shapes = filter(None, map(self.shapes.get, job.shapes))
        return [shape for shape in shapes if shape.size.holds(job.need) and job.runtime_s <= shape.usable_s]

    @cached_property
    def _takers(self) -> dict[str, list[JobClass]]:
        takers: dict[str, list[JobClass]] = {key: [] for key in self.shapes}
        by_identity = {id(shape): takers[key] for key, shape in self.shapes.items()}
        for job in self.jobs:
            for shape in () if job.stale else self._shapes_for[job.id]:
                by_identity[id(shape)].append(job)
        return takers

    def _turn(self, job: JobClass) -> tuple[float, ...]:
        """Age counts in steps, so that among jobs of a like age the choosy and the wide are packed first."""
        return -int(4 * self.urgency(job)), len(job.shapes), -job.need.cores, job.waiting_since

    def _find_rooms(self) -> None:
        present, expected = self.present, self.expected
        for slot in self.snapshot.foreign:
            room = Room(slot.free, float("inf"), most_jobs=slot.free.cores if slot.partitionable else 1)
            present.setdefault(slot.kind, []).append(room)
        for drone in self.snapshot.drones:
            if drone.used.cores >= drone.size.cores or drone.retiring or drone.name in self.closed:
                continue
            if (shape := self.shapes.get(drone.shape_key)) is None:
                continue
            if drone.state is State.SERVING and drone.kind is not None:
                ends_at = drone.ends_at or (drone.started_at or self.now) + shape.usable_s
                self.serving.append(room := Room(drone.size.plus(drone.used, -1), ends_at - self.now, drone))
                present.setdefault(drone.kind, []).append(room)
            elif self._is_coming(drone):
                left_s = shape.usable_s + drone.walltime_s - shape.walltime_s
                self.coming.append(room := Room(drone.size.plus(drone.used, -1), left_s, drone))
                expected.setdefault(drone.shape_key, []).append(room)

    def _lay_on_existing_room(self) -> None:
        present, expected = self.present, self.expected
        # As the negotiator does, use the fullest slot first; of the drones on their way, the furthest along.
        for rooms in present.values():
            rooms.sort(key=lambda room: room.free.cores)
        for rooms in expected.values():
            rooms.sort(key=_progress)
        for job in self.jobs:
            self._lay(job, [room for kind in job.kinds for room in present.get(kind, ()) if room.free.cores > 0])
        for job in self.jobs:
            if self.waiting[job.id]:
                rooms = [room for key in job.shapes for room in expected.get(key, ()) if room.free.cores > 0]
                self._lay(job, sorted(rooms, key=_progress))

    def _is_coming(self, drone: Drone) -> bool:
        if drone.state is State.BOOTING:
            return drone.held_s(0, self.now) < BOOT_PATIENCE_S
        # One that is stuck at a site which has fallen silent must not keep jobs from the other sites.
        silent = self.sites[drone.site].closed is not None
        overdue = self.now - drone.requested_at > self.snapshot.policy.patience_s
        return drone.state in NOT_STARTED and not (silent and overdue)

    def _lay(self, job: JobClass, rooms: list[Room]) -> None:
        left = self.waiting[job.id]
        for room in rooms:
            if not left:
                break
            if self.needs_s(job, room.key) <= room.left_s:
                left -= room.take(job, left)
        self.waiting[job.id] = left

    def _why_waiting(self, otherwise: str) -> dict[str, str]:
        waits = {}
        told: dict[tuple[int, ...], str] = {}  # most classes fit the same shapes
        cut = [shape for shape in self.shapes.values() if shape.cut_s]
        for job in (job for job in self.jobs if self.waiting[job.id]):
            shapes = self.shapes_for(job)[:5]
            short = [s for s in cut if s.key in job.shapes and self.needs_s(job, s.key) > s.usable_s][:5]
            if (alike := (len(shapes), *map(id, shapes + short))) not in told:
                reasons = [f"{s.key}: {self.refusal(s) or self.passed_over.get(s.key, otherwise)}" for s in shapes]
                reasons += [f"{s.key}: they could not end before its {s.downtime}" for s in short]
                told[alike] = "; ".join(reasons) or "no shape takes them"
            waits[job.id] = "their schedd does not answer" if job.stale else told[alike]
        return waits


def fill(shape: Shape, offered: Iterable[tuple[JobClass, int]]) -> Load:
    room = Room.in_new(shape, shape.usable_s)
    for job, count in offered:
        if count and room.take(job, count) and not room.free.cores:
            break
    return room.laid


def cores_of(load: Load) -> int:
    return sum(job.need.cores * count for job, count in load)


def describe(load: Load, shape: Shape, now: float) -> str:
    jobs = counted(sum(count for _, count in load), "job")
    waited = span(now - min(job.waiting_since for job, _ in load))
    price = f"at {shape.price:g} per core-hour" if shape.price else "for free"
    return f"{jobs}, waiting up to {waited}, would use {cores_of(load)} of its {shape.held_cores} cores {price}"


def _fullest_first(nodes: Iterable[Resources], need: Resources, count: int) -> Iterator[Resources]:
    """What the negotiator leaves of each node."""
    for free in sorted(nodes, key=lambda free: free.cores):
        count -= (taken := min(count, free.holds(need)))
        yield free.plus(need, -taken)


def _progress(room: Room) -> tuple[bool, bool, float]:
    assert room.drone
    return room.drone.state in NOT_STARTED, not room.drone.standing, room.drone.requested_at
