"""What a policy wants done. Every step carries its reason."""

from typing import Literal

from msgspec import Struct, field

from overlay.model.drone import Drone
from overlay.model.site import Shape


class Launch(Struct, frozen=True, kw_only=True):
    site: str
    shape: str
    reason: str
    job_class: str = ""
    standing: bool = False
    idle_exit_s: int | None = None  # instead of the shape's

    def drone(self, name: str, shape: Shape, design: str, now: float) -> Drone:
        return Drone(
            name=name,
            site=self.site,
            shape=self.shape,
            size=shape.size,
            held_cores=shape.size.cores,
            price=shape.price,
            walltime_s=shape.walltime_s,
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
    job_class: str
    runtime_s: int
    reason: str


class Plan(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    launches: tuple[Launch, ...] = ()
    cancels: tuple[Retirement, ...] = ()  # drones that have not started; one that starts first is drained
    drains: tuple[Retirement, ...] = ()
    routes: tuple[Route, ...] = ()
    waits: dict[str, str] = field(default_factory=dict)  # by job class: why some of its jobs get no drone
    memory: dict[str, float] = field(default_factory=dict)  # comes back in the next snapshot
