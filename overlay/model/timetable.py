"""When and where the jobs that allow a delay are to start."""

from msgspec import Struct, field


class Booking(Struct, frozen=True, kw_only=True, gc=False):
    """For one class of jobs."""

    release_at: float  # until then they get no drone of their own
    reason: str
    site: str  # where the first of them are to run
    sites: tuple[str, ...] = ()  # where drones may be launched for them now
    count: int = 0  # for this many of them
    rooms: tuple[str, ...] = ()  # the sites at which they may take room that is paid for anyway
    worth: float = 0.0  # the most that such room may cost, for one core of one job
    due_at: float  # from then on they wait for nothing
    least_s: float = 0.0  # the least time that any drone must have left


class Timetable(Struct, frozen=True, kw_only=True):
    made_at: float
    bookings: dict[str, Booking] = field(default_factory=dict)  # by job class
