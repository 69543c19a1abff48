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
    node: int


class Tenant(NamedTuple):
    """A running job."""

    start_s: float
    claim: Claim
    routed_s: float  # the time of the route that it came by; 0 if it had none
    gap: Gap | None  # that it fills


class Pilot:
    __slots__ = (
        *("ends_s", "free", "gap", "idle_since", "jobs", "joined", "key", "record", "routed_only", "serial", "speed"),
        *("node_size", "nodes", "started_s"),
    )

    def __init__(self, record: Drone, serial: int, speed: float) -> None:
        self.record = record
        self.key = record.shape_key
        self.serial = serial
        self.speed = speed
        self.free = record.size
        self.node_size = record.size.share(len(record.free_by_node) or 1)
        self.nodes = [self.node_size] * len(record.free_by_node)  # what is free on each, if it has several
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

    def node_for(self, need: Resources) -> int | None:
        """The fullest that has room. In a draining drone, a node leaves as soon as it is empty."""
        if not self.nodes:
            return 0 if self.free.holds(need) else None
        gone = self.node_size if self.record.retiring else None
        able = [(free.cores, n) for n, free in enumerate(self.nodes) if free.holds(need) and free != gone]
        return min(able)[1] if able else None

    def claim(self, owner: str, need: Resources, now: float) -> Claim:
        return Claim(self, owner, need, now, len(self.jobs), self.node_for(need) or 0)

    def occupy(self, claim: Claim, times: int) -> None:
        self.free = self.free.plus(claim.need, -times)
        if self.nodes:
            self.nodes[claim.node] = self.nodes[claim.node].plus(claim.need, -times)

    def update_record(self) -> None:
        used, worked = self.record.size.plus(self.free, -1), self.record.worked or bool(self.jobs)
        self.record = replace(self.record, used=used, free_by_node=tuple(self.nodes), worked=worked)
