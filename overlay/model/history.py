"""What predictions are made from, and what they are learnt from."""

from typing import Literal

from msgspec import Struct

EnergySource = Literal["slurm", "rapl", "modelled"]


class Submission(Struct, frozen=True, kw_only=True, gc=False, cache_hash=True):
    """All that a prediction may know of a job. Make one with `predict.submission.describe`."""

    owner: str = ""
    group: str = ""
    executable: str = ""  # a digest
    words: str = ""  # a digest of the arguments without their digits: arguments may hold secrets
    numbers: tuple[float, ...] = ()  # the first few among the arguments, rounded so that few jobs differ
    cores: int = 1
    memory_mb: int = 0
    gpus: int = 0
    declared_s: int | None = None
    reduced: float | None = None  # only of a run in a reduced mode: its share of the full run time


class JobRun(Struct, frozen=True, kw_only=True, gc=False):
    """One attempt at a job."""

    job: str  # unique in the pool
    submission: Submission
    shape: str = ""  # its key; "" for a machine that is not a drone
    drone: str = ""
    started_at: float
    ended_at: float | None = None  # None while it runs
    finished: bool = True  # else it was killed or removed, and would have taken at least this long
    cpu_s: float | None = None
    joules: float | None = None
    energy_source: EnergySource | None = None
    # Known from the history, and None in runs that an earlier release stored.
    name: str | None = None  # as its owner gave it: any printable text
    account: str | None = None  # its Owner, which unlike `submission.owner` nobody can choose
    node: str | None = None  # the host in its slot's name
    exit_code: int | None = None  # None if it was killed, removed, held or evicted
    exit_signal: int | None = None
    queued_at: float | None = None  # only of a first attempt
    bytes_in: int | None = None
    bytes_out: int | None = None
    read_s: float | None = None  # spent fetching inputs from storage

    @property
    def worked_until(self) -> float:
        """When it would have ended with its inputs at hand. That is what is learnt, as the bill adds their time."""
        ended_at = self.ended_at or self.started_at
        return max(min(ended_at, self.started_at + 1), ended_at - (self.read_s or 0))
