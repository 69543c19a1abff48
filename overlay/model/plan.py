"""What a policy wants done. Every step carries its reason."""

from typing import Literal

from msgspec import Struct, field

from overlay.model.drone import Drone
from overlay.model.mode import Reduction
from overlay.model.site import Shape
from overlay.model.timetable import Timetable


class Launch(Struct, frozen=True, kw_only=True):
    site: str
    shape: str
    reason: str
    job_class: str = ""
    standing: bool = False
    idle_exit_s: int | None = None  # instead of the shape's
    walltime_s: int | None = None  # likewise, within its range
    least_walltime_s: int | None = None  # the site may grant as little as this, if the drone then starts sooner

    def drone(self, name: str, shape: Shape, design: str, now: float) -> Drone:
        return Drone(
            name=name,
            site=self.site,
            shape=self.shape,
            size=shape.whole_size,
            free_by_node=shape.free_by_node,
            held_cores=shape.held_cores,
            price=shape.price,
            walltime_s=self.walltime_s or shape.walltime_s,
            least_walltime_s=self.least_walltime_s,
            idle_exit_s=shape.walltime_s if self.standing else self.idle_exit_s or shape.idle_exit_s,
            requested_at=now,
            reason=self.reason,
            job_class=self.job_class,
            standing=self.standing,
            design=design,
        )


class Retirement(Struct, frozen=True, kw_only=True):
    drone: str
    reason: str


class Route(Struct, frozen=True, kw_only=True):
    """Where a class of waiting jobs may start. It holds until a job starts, or a later plan replaces or omits it."""

    job_class: str
    runtime_s: int  # the time that a drone must have left
    reason: str
    runtimes_s: dict[str, int] = field(default_factory=dict)  # instead of that, by shape key
    sites: tuple[str, ...] = ()  # if any, only these
    drones: tuple[str, ...] = ()  # likewise
    fills: tuple[str, ...] = ()  # keys of the shapes in whose gaps they may be fillers
    # By shape key: a drone with more time left than this takes them only if their declared time fits too,
    # or that time at the shape's speed, if it is in `safe_s`.
    guess_within_s: dict[str, int] = field(default_factory=dict)
    safe_s: dict[str, int] = field(default_factory=dict)
    not_before: int | None = None  # no drone takes them earlier; `reason` then tells their owner why

    def runtime_on(self, shape_key: str) -> int:
        return self.runtimes_s.get(shape_key, self.runtime_s)


class Gap(Struct, frozen=True, kw_only=True):
    """Room that is promised from `ends_at` on. Until then it takes fillers that fit, and then it evicts them."""

    began_at: float  # jobs that started earlier are no fillers
    ends_at: float
    for_cores: int = 0  # jobs of at least this width are what it is kept for; 0 in a draining drone

    def is_for(self, cores: int) -> bool:
        return 0 < self.for_cores <= cores


class Order(Struct, frozen=True, kw_only=True):
    """How a drone is to choose its jobs. It holds until a later plan replaces or omits it."""

    drone: str
    reason: str
    routed_only: bool = False  # it takes no job that has no route yet
    gap: Gap | None = None


class Plan(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    launches: tuple[Launch, ...] = ()
    cancels: tuple[Retirement, ...] = ()  # drones that have not started; one that starts first is drained
    drains: tuple[Retirement, ...] = ()
    routes: tuple[Route, ...] = ()
    orders: tuple[Order, ...] = ()
    waits: dict[str, str] = field(default_factory=dict)  # by job class: why some of its jobs get no drone
    memory: dict[str, float] = field(default_factory=dict)  # comes back in the next snapshot
    timetable: Timetable | None = None  # likewise, but it need not outlast a restart
    reductions: tuple[Reduction, ...] = ()  # added around the policy, by policy/modes.py
    failure: str | None = None  # why the configured policy did not make this plan
