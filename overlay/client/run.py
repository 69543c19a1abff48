"""A run that has been submitted: its progress, its results and its cost."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from classad2 import quote
from tqdm import tqdm

from overlay.client.cost import Cost, cost_of
from overlay.client.events import UNSETTLED, Events, State
from overlay.client.folder import STDERR, STDOUT, Folder
from overlay.client.inputs import Name
from overlay.model.errors import Failure
from overlay.model.wording import counted, one_line, span
from overlay.pool import tools

POLL_S, REDRAW_S = 0.5, 10
ASK_EVERY_S = 15
# A schedd may write a job's last event a little after the job has left its queue, and NFS shows it later still.
LOST_AFTER_S = 90


@dataclass(frozen=True)
class Result:
    """What has become of one input."""

    index: int
    input: str
    state: State
    exit_code: int | None  # minus the signal, if one ended it
    reason: str  # why it is not done, if it has stopped
    site: str | None  # where it last ran; None on a machine of the pool's own
    seconds: float  # that it has run for, in all its attempts
    _run: "Run" = field(repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return self.state == "done"

    @property
    def stdout(self) -> str:
        return self._stream(STDOUT)

    @property
    def stderr(self) -> str:
        return self._stream(STDERR)

    @property
    def outputs(self) -> list[str]:
        """The paths of the files that came back, or the URLs at which they are stored."""
        if self._run._manifest.output_to:
            return self._run._manifest.stored(self.index) if self.ok else []
        found = self._run._home.results(self.index).glob("*")
        return sorted(str(path) for path in found if path.name not in (STDOUT, STDERR))

    def _stream(self, name: str) -> str:
        path = self._run._home.results(self.index) / name
        return path.read_text("utf-8", "replace") if path.exists() else ""


class Run:
    """Made by `map` or `attach`. The jobs go on whether or not it exists."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._home = Folder(folder)
        self._manifest = self._home.load()
        self._events = Events(self._home.events, len(self._manifest.inputs))
        self._constraint = f"OverlayRun =?= {quote(self._manifest.serial)}"
        self._missing_since: dict[int, float] = {}

    def __len__(self) -> int:
        return len(self._manifest.inputs)

    def __repr__(self) -> str:
        return f"<Run of {counted(len(self), 'job')} in {self.folder}: {_summary(self.counts())}>"

    @property
    def cluster(self) -> int | None:
        """For `condor_q` and `overlay explain`. Each job's `index` is its number in the cluster."""
        self._events.catch_up()
        return self._events.cluster

    def counts(self) -> dict[State, int]:
        self._events.catch_up()
        return dict(Counter(job.state for job in self._events.jobs))

    def results(self) -> list[Result]:
        """As things stand, in the order of the inputs."""
        self._events.catch_up()
        return list(self._results())

    def failures(self) -> list[Result]:
        """The jobs that have failed, are held, were cancelled or are lost."""
        return [result for result in self.results() if not result.ok and result.state not in UNSETTLED]

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> list[Result]:
        """Until no job waits or runs, which a held one does not. Raises TimeoutError after `timeout` seconds."""
        began, asked_at, drawn_at, why, shown = time.monotonic(), -math.inf, 0.0, "", ""
        layout = "{percentage:3.0f}%|{bar:20}| {n}/{total} [{elapsed}] {desc}"
        with tqdm(total=len(self), disable=not progress, bar_format=layout, dynamic_ncols=True) as bar:
            while True:
                counts, before = self.counts(), shown
                left = sum(counts.get(state, 0) for state in UNSETTLED)
                shown = _summary(counts) + (f": {why}" if why and "waiting" in counts else "")
                if shown != before or time.monotonic() - drawn_at >= REDRAW_S:
                    bar.n, bar.desc, drawn_at = len(self) - left, shown, time.monotonic()
                    bar.refresh()
                if not left:
                    return self.results()
                if timeout is not None and time.monotonic() - began >= timeout:
                    raise TimeoutError(f"After {span(timeout)}: {shown}. The jobs go on: wait again, or cancel.")
                if time.monotonic() - asked_at >= (ASK_EVERY_S if why or "waiting" not in counts else ASK_EVERY_S / 3):
                    why, asked_at = self._ask(), time.monotonic()
                time.sleep(POLL_S)

    def cancel(self) -> None:
        """Remove the jobs that are still in the queue, held ones too. Results that have come stay."""
        try:
            tools.call("condor_rm", "-constraint", self._constraint)
        except tools.Refused:
            # It fails in the same way if there was nothing to remove.
            if tools.call("condor_q", "-constraint", f"{self._constraint} && JobStatus != 3", "-af", "ProcId").strip():
                raise

    def release(self) -> None:
        """Let the held jobs try again."""
        held = [job for job in self._events.jobs if job.state == "held"] if "held" in self.counts() else []
        if held:
            tools.call("condor_release", "-constraint", f"{self._constraint} && JobStatus == 5")
        for job in held:  # the log may say so only later
            job.state, job.reason = "waiting", ""

    def cost(self) -> Cost:
        """Of all attempts so far, whether they succeeded or not."""
        self._events.catch_up()
        return cost_of(self._events.jobs, self._home.cost)

    def _ask(self) -> str:
        """Why most of the waiting jobs wait. Also notices jobs that have left the queue without a trace."""
        try:
            rows = tools.call(
                "condor_q", "-allusers", "-constraint", self._constraint, "-af:t", "ProcId", 'OverlayReason ?: ""'
            )
        except Failure as error:
            return one_line(str(error), 120)
        reasons: dict[int, str] = {}
        for proc, _, reason in (row.partition("\t") for row in rows.splitlines()):
            with suppress(ValueError):
                reasons[int(proc)] = reason
        self._events.catch_up()
        now, jobs = time.monotonic(), self._events.jobs
        missing = [n for n, job in enumerate(jobs) if job.state in UNSETTLED and n not in reasons]
        self._missing_since = {n: self._missing_since.get(n, now) for n in missing}
        for n, since in self._missing_since.items():
            if now - since >= LOST_AFTER_S:
                jobs[n].state, jobs[n].reason = "lost", "it is not in this host's queue, and its log does not say why"
        told = Counter(reason for reason in reasons.values() if reason)
        return one_line(told.most_common(1)[0][0]) if told else ""

    def _results(self) -> Iterator[Result]:
        for index, (source, job) in enumerate(zip(self._manifest.inputs, self._events.jobs, strict=True)):
            drone = job.attempts[-1].drone if job.attempts else []
            seconds = sum((each.ended_at or time.time()) - each.started_at for each in job.attempts)
            site = drone[1] if drone else None
            yield Result(index, source, job.state, job.exit_code, job.reason, site, seconds, self)


def attach(folder: Name) -> Run:
    """Take up a run again, as after a restart of the kernel."""
    return Run(Path(folder).expanduser().absolute())


def _summary(counts: dict[State, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
