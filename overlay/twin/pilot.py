"""One simulated drone: the record that a policy sees, and what is really going on inside."""

from msgspec.structs import replace

from overlay.model.drone import Drone
from overlay.model.resources import Resources


class Pilot:
    __slots__ = ("accepting", "ends_s", "free", "idle_since", "jobs", "key", "record", "serial", "speed", "started_s")

    def __init__(self, record: Drone, serial: int, speed: float) -> None:
        self.record = record
        self.key = record.shape_key
        self.serial = serial
        self.speed = speed
        self.free = record.size
        self.jobs: dict[int, tuple[float, Resources]] = {}  # by index in the trace: its start and its need
        self.accepting = False
        self.started_s: float | None = None
        self.ends_s = 0.0
        self.idle_since = 0.0

    def update_record(self) -> None:
        used = self.record.size.plus(self.free, -1)
        self.record = replace(self.record, used=used, worked=self.record.worked or bool(self.jobs))
