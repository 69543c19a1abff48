"""What an admin has paused or is draining. It is kept among the notes, so it outlasts a restart."""

from msgspec import Struct, field

from overlay.model.wording import moment


class Hold(Struct, frozen=True, kw_only=True):
    by: str
    at: float
    reason: str = ""
    drain: bool = False

    def __str__(self) -> str:
        """Researchers read this too, so it leaves out who it was."""
        why = f" ({self.reason})" if self.reason else ""
        return f"{'drained' if self.drain else 'paused'} by an admin at {moment(self.at)}{why}"


class Holds(Struct):
    sites: dict[str, Hold] = field(default_factory=dict)  # they get no new drone
    drones: dict[str, Hold] = field(default_factory=dict)  # they take no new job
