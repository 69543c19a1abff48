"""Following a run's jobs in their event log, which troubles no schedd and outlasts its history."""

import re
from pathlib import Path
from typing import Any, Literal

from htcondor2 import HTCondorException, JobEventLog
from htcondor2 import JobEventType as Type
from msgspec import Struct, field

from overlay.model.errors import Failure
from overlay.model.resources import Resources
from overlay.model.wording import one_line
from overlay.pool import ads

State = Literal["waiting", "running", "done", "failed", "held", "cancelled", "lost"]
UNSETTLED: tuple[State, ...] = ("waiting", "running")
INTERRUPTIONS = (Type.JOB_EVICTED, Type.SHADOW_EXCEPTION, Type.JOB_RECONNECT_FAILED)


class Attempt(Struct):
    drone: list[str]  # the instance, site, shape and serial in its name. Empty on any other machine
    need: Resources
    started_at: float
    ended_at: float | None = None
    cpu_s: float | None = None


class Job(Struct):
    state: State = "waiting"
    exit_code: int | None = None
    reason: str = ""
    attempts: list[Attempt] = field(default_factory=list)


class Events:
    def __init__(self, path: Path, count: int) -> None:
        self.jobs = [Job() for _ in range(count)]
        self.cluster: int | None = None
        self._path = path
        self._log: Any = None

    def catch_up(self) -> None:
        if self._log is None and not self._path.exists():
            return
        try:
            self._log = self._log or JobEventLog(str(self._path))
            for event in self._log.events(stop_after=0):
                self.cluster = self.cluster or event.cluster
                if event.cluster == self.cluster and 0 <= event.proc < len(self.jobs):
                    _follow(self.jobs[event.proc], event)
        except HTCondorException as error:
            raise Failure(f"Cannot read {self._path}: {error}. `condor_q` still shows the jobs.") from None


def _follow(job: Job, event: Any) -> None:
    if event.type == Type.EXECUTE:
        _stop(job, event)
        slot = event.get("ExecuteProps") or {}
        need = Resources(cores=ads.as_count(slot.get("Cpus")) or 1, gpus=ads.as_count(slot.get("GPUs")))
        drone = str(slot.get("OverlayDrone")).split(".")
        job.attempts.append(Attempt(drone if len(drone) == 4 else [], need, event.timestamp))
        job.state, job.exit_code, job.reason = "running", None, ""
    elif event.type == Type.JOB_TERMINATED:
        _stop(job, event)
        job.exit_code = event["ReturnValue"] if event["TerminatedNormally"] else -event["TerminatedBySignal"]
        job.state = "failed" if job.exit_code else "done"
        if job.exit_code:
            job.reason = f"exit code {job.exit_code}" if job.exit_code > 0 else f"killed by signal {-job.exit_code}"
    elif event.type in (Type.JOB_HELD, Type.JOB_ABORTED):
        _stop(job, event)
        job.state = "held" if event.type == Type.JOB_HELD else "cancelled"
        job.reason = one_line(event.get("HoldReason") or event.get("Reason") or "", 2000)
    elif event.type == Type.JOB_RELEASED or (event.type in INTERRUPTIONS and job.state == "running"):
        _stop(job, event)
        job.state, job.reason = "waiting", ""


def _stop(job: Job, event: Any) -> None:
    if job.attempts and (attempt := job.attempts[-1]).ended_at is None:
        attempt.ended_at = max(event.timestamp, attempt.started_at)
        # A job that is killed takes its last minutes' use with it.
        if event.type == Type.JOB_TERMINATED:
            times = re.findall(r"(\d+) (\d+):(\d+):(\d+)", event.get("RunRemoteUsage") or "")
            attempt.cpu_s = sum(int(d) * 86400 + int(h) * 3600 + int(m) * 60 + int(s) for d, h, m, s in times)
