"""When and where the jobs that allow a delay are to start."""

from msgspec import Struct, field


class Booking(Struct, frozen=True, kw_only=True, gc=False):
    """For one class of jobs."""

    due_at: float  # from then on they are treated as any others, and the rest no longer applies
    aim_at: float | None = None  # a later start is avoided at any price, and until they are due a wait is free
    since: float = 0.0  # when they began to wait, which counts for their turn once they are due
    release_at: float = 0.0  # until then they get no drone of their own
    reason: str = ""
    sites: tuple[str, ...] = ()  # where drones may then be launched for them
    count: int = 0  # for this many of them
    rooms: tuple[str, ...] = ()  # the sites at which they may take room that is there, even before their release
    worth: float | None = None  # the most that such room may cost, for one core of one job
    least_s: float = 0.0  # the least time that any drone must have left

    def is_released(self, now: float) -> bool:
        return self.count > 0 and self.release_at <= now


class Timetable(Struct, frozen=True, kw_only=True):
    made_at: float
    bookings: dict[str, Booking] = field(default_factory=dict)  # by job class
    usual_cores: float = 0.0  # that have been busy, on average
