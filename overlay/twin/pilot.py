"""One simulated drone: the record that a policy sees, and what is really going on inside."""

from typing import NamedTuple

from msgspec.structs import replace

from overlay.model.drone import Drone
from overlay.model.plan import Gap
from overlay.model.resources import Resources


class Claim(NamedTuple):
    """A slot that an owner holds."""

    pilot: "Pilot"
    owner: str
    need: Resources
    since: float
    turn: int  # how many jobs its drone had when it was made: a drone starts them one after another


class Tenant(NamedTuple):
    """A running job."""

    start_s: float
    claim: Claim
    routed_s: float  # the time of the route that it came by; 0 if it had none
    gap: Gap | None  # that it fills


class Pilot:
    __slots__ = (
        *("ends_s", "free", "gap", "idle_since", "jobs", "joined", "key", "record", "routed_only", "serial", "speed"),
        "started_s",
    )

    def __init__(self, record: Drone, serial: int, speed: float) -> None:
        self.record = record
        self.key = record.shape_key
        self.serial = serial
        self.speed = speed
        self.free = record.size
        self.jobs: dict[int, Tenant] = {}  # by index in the trace
        self.joined = False
        self.routed_only = False
        self.gap: Gap | None = None
        self.started_s: float | None = None
        self.ends_s = 0.0
        self.idle_since = 0.0

    @property
    def accepting(self) -> bool:
        return self.joined and (self.gap is not None or not self.record.retiring)

    def update_record(self) -> None:
        used = self.record.size.plus(self.free, -1)
        self.record = replace(self.record, used=used, worked=self.record.worked or bool(self.jobs))
