"""A job log, whatever its format."""

from msgspec import Struct, field

from overlay.model.data import Inputs
from overlay.model.history import Submission
from overlay.model.mode import Mode
from overlay.model.resources import LEAST_MEMORY_MB, Resources
from overlay.predict.submission import describe


class TraceJob(Struct, frozen=True, gc=False, kw_only=True):
    id: str
    submit_s: float  # from the trace's start
    runtime_s: float
    cores: int
    memory_mb: int = 0  # requested, for the whole job; 0 if unknown
    gpus: int = 0
    declared_s: int | None = None
    owner: str = ""
    group: str = ""
    executable: str = ""
    waited_s: float | None = None  # as recorded
    workflow: str = ""
    parents: tuple[str, ...] = ()
    killed: bool = False  # it hit its limit, or was cancelled or removed, so its run time is a lower bound
    arguments: str = ""
    cpu_s: float | None = None  # of all its cores
    joules: float | None = None  # as measured
    machine: str = ""  # the type that it ran on
    inputs: Inputs | None = None  # whose fetching is not part of `runtime_s`
    machines: int = 0  # of a parallel job, each with these cores, memory and GPUs
    due_in_s: float | None = None  # from its submission to its deadline
    mode: Mode | None = None  # its reduced one


class Trace(Struct):
    epoch: float  # Unix time of the start
    jobs: list[TraceJob]  # in order of submission; ids are unique, every parent exists, and there is no cycle
    left_out: dict[str, int] = field(default_factory=dict)  # rows, by reason
    format: str = ""
    notes: list[str] = field(default_factory=list)  # assumptions that the user should be told


def need_of(job: TraceJob) -> Resources:
    return Resources(job.cores, max(job.memory_mb, LEAST_MEMORY_MB), 0, job.gpus)


def submission_of(job: TraceJob) -> Submission:
    return describe(
        owner=job.owner,
        group=job.group,
        executable=job.executable,
        arguments=job.arguments,
        cores=job.cores,
        memory_mb=job.memory_mb,
        gpus=job.gpus,
        declared_s=job.declared_s,
    )
