"""What passes between the daemon and the process that talks to HTCondor."""

from enum import IntEnum
from typing import Any, Literal

from msgspec import Raw, Struct, field

from overlay.model.data import Federation, Read
from overlay.model.gang import Gang
from overlay.model.history import JobRun, Submission
from overlay.model.job import JobClass
from overlay.model.mode import Mode, Reduction
from overlay.model.plan import Order, Route
from overlay.model.resources import Resources
from overlay.model.site import Shape
from overlay.model.snapshot import ForeignSlot

# How the warning about a schedd begins, from which other commands learn of it.
REFUSES_EDITS = "cannot edit jobs at {}"
CANNOT_ORDER = "drones keep no room for a job and cannot be drained: they go only when idle or out of time"
# A reason for waiting to which the pool's process adds the cause.
NO_SHAPE = "fits no shape"

# A collector that has just restarted knows no schedd, so we go on asking those that we knew. One that it does not
# list and that has not answered for this long is gone.
FORGET_SCHEDD_S = 900


class Offer(Struct, frozen=True, kw_only=True):
    """What a new drone of one shape would advertise."""

    shape: Shape
    attributes: dict[str, Any]
    groups: tuple[str, ...] = ()


class Interest(Struct, frozen=True, kw_only=True):
    instance: str
    offers: dict[str, Offer]  # by shape key
    default_runtime_s: int
    facts: tuple[str, ...] = ()  # the attributes that we want to know of each drone
    max_delays_s: dict[str, int] = field(default_factory=dict)  # by group
    federation: Federation | None = None  # unless nobody cares where inputs are


class DroneSlot(Struct, frozen=True, kw_only=True):
    kind: str
    size: Resources  # of one node
    ends_at: float | None
    heard_at: float | None  # by the collector's clock
    worked: bool
    facts: dict[str, Any]
    nodes: dict[str, Resources] = field(default_factory=dict)  # the size of each that is there, if it has several
    hosts: dict[str, str] = field(default_factory=dict)  # what its site calls each node, by the end of its slots' names
    # By such a host: the id, owner and start of the last jobs that failed at once.
    failures: dict[str, list[tuple[str, str, int]]] = field(default_factory=dict)
    gang: str = ""  # the id of the one that it was launched for


class Leeway(Struct, frozen=True, kw_only=True, gc=False):
    """How long a job may be put off."""

    max_delay_s: float | None = None
    deadline: float | None = None
    set_by: Literal["job", "workflow", "group"] = "job"
    relative: bool = False  # its deadline counts from its submission
    problem: str = ""  # with what its owner wrote

    @property
    def allows(self) -> bool:
        return self.max_delay_s != 0 and not self.problem


class NodeJobs(Struct, kw_only=True, gc=False):
    """The waiting jobs of one node that are in one class, or its running ones."""

    cluster: int
    within: tuple[str, ...]  # the SUBDAG nodes above it, from the top
    name: str
    parents: tuple[str, ...]  # DAGMan may leave them out
    leeway: Leeway | None  # what all of them allow
    submission: Submission
    since: float  # when the first began to wait, or the last to run
    count: int = 0
    job_class: str = ""  # empty if they run
    shape: str = ""  # on which the last runs


class WorkflowView(Struct, kw_only=True):
    """A DAGMan job with those of its SUBDAGs. Its texts are for its owner's eyes only."""

    began_at: float
    iwd: str
    arguments: str
    owner: str
    group: str
    user: str  # its AcctGroupUser
    leeway: Leeway | None  # of a node that sets none
    to_come: int  # nodes that are yet to be submitted, as far as DAGMan knows
    throttled: bool = False  # it holds back nodes that are ready, as it has too many in the queue
    most_jobs: int | None = None  # the nodes that -maxjobs lets it have in the queue
    nodes: list[NodeJobs] = field(default_factory=list)


class Members(Struct, frozen=True, array_like=True, gc=False):
    """The jobs of one class."""

    schedd: str
    stretches: tuple[int, ...]  # of ids, in threes: a cluster, and its first and last process


class PoolView(Struct, frozen=True, kw_only=True):
    jobs: tuple[JobClass, ...] = ()
    submissions: dict[str, Submission] = field(default_factory=dict)  # by job class
    members: dict[str, Members] = field(default_factory=dict)  # likewise
    running: tuple[JobRun, ...] = ()  # anywhere in the pool
    cut_short: tuple[JobRun, ...] = ()  # the last runs of jobs that wait again, each given once
    slots: dict[str, DroneSlot] = field(default_factory=dict)  # by drone
    used: dict[str, Resources] = field(default_factory=dict)  # by drone
    used_on: dict[str, Resources] = field(default_factory=dict)  # by a key of `DroneSlot.nodes`
    dead_nodes: tuple[str, ...] = ()  # likewise: still in the collector, but long silent beside the others
    foreign: tuple[ForeignSlot, ...] = ()
    workflows: dict[str, WorkflowView] = field(default_factory=dict)  # by `JobClass.workflow`
    silent_schedds: dict[str, str] = field(default_factory=dict)
    silent_redirectors: dict[str, str] = field(default_factory=dict)
    unreadable: tuple[str, ...] = ()  # idle jobs that cannot be matched, as SCHEDD#ID
    stale: str | None = None
    gangs: tuple[Gang, ...] = ()
    schedds: tuple[str, ...] = ()  # those that answered


class JobReport(Struct, frozen=True, kw_only=True):
    schedd: str
    id: str
    status: str
    note: str = ""  # why it is no demand
    drone: str | None = None  # where it runs or last ran, if on one of ours
    host: str | None = None
    job_class: JobClass | None = None
    obstacles: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by shape key
    leeway: Leeway | None = None
    not_before: float | None = None  # while the route that it carries puts it off
    wait_reason: str = ""
    mode: Mode | str | None = None  # its reduced one, or what is wrong with that
    reduced: bool = False  # it is told to run in that
    gang: Gang | None = None  # if it is a parallel job that waits
    ignored: tuple[str, ...] = ()  # a sentence for each attribute that is of no use as it is written


class Right(Struct, frozen=True):
    what: str
    problem: str | None = None


class Observe(Struct, tag=True):
    interest: Interest
    patience_s: float  # after which no further schedd is asked
    storage_token_file: str = ""
    once: bool = False  # no other look follows


class Screening(IntEnum):
    """Which jobs a drone refuses until they have a route, as they may allow a delay. See drones/startd.conf."""

    NONE = 0
    OWNERS = 1  # those that say so, and the nodes of workflows
    GROUPS = 2  # also those of any accounting group


class Steer(Struct, tag=True):
    """Answered with what could not be done."""

    routes: tuple[Route, ...]
    drains: tuple[str, ...]
    dead: tuple[str, ...]  # drones, or nodes as DRONE@NODE, whose ads are to be withdrawn
    orders: tuple[Order, ...] = ()
    cycle_s: float = 30  # within which the next one comes, while the daemon lives
    screening: Screening = Screening.NONE
    # By class of nodes, as observed, and then by cluster: the class that the routes know them by.
    parts: dict[str, dict[int, str]] = field(default_factory=dict)
    unjudged: tuple[tuple[str, int], ...] = ()  # by class and cluster: nodes that are to be left as they are
    braked: tuple[str, ...] = ()  # drones that are to keep their brakes on
    reasons: dict[str, str] | None = None  # by class, as the routes know it: why its jobs wait
    board: str | None = None  # packed, if it is due. An empty one withdraws it
    reductions: tuple[Reduction, ...] = ()


class Inspect(Struct, tag=True):
    """About jobs of the last `Observe`, or of the schedds' histories."""

    schedd: str | None
    cluster: int
    proc: int | None


class CheckRights(Struct, tag=True):
    as_drone: bool


class Visit(Struct, tag=True):
    """Answered with the number of one drone's startds."""

    drone: str
    drain: bool


class AskLacks(Struct, tag=True):
    """Answered with what one drone's startds did not find."""

    drone: str


class ListSchedds(Struct, tag=True):
    pass


class ReadHistory(Struct, tag=True, kw_only=True):
    schedd: str
    instance: str
    cursor: str | None = None  # of the last reading
    missed: tuple[str, ...] = ()  # jobs that have stopped running, and that an earlier reading did not bring


JobRead = tuple[str, float, Read]  # with the site, and the time


class History(Struct, frozen=True):
    runs: list[Raw]  # each a JobRun
    cursor: str  # empty while the history is
    reads: tuple[JobRead, ...] = ()


Request = Observe | Steer | Inspect | CheckRights | Visit | AskLacks | ListSchedds | ReadHistory
