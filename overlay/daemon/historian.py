"""When to ask which schedd for its history. Each question makes it start a helper process."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, field

from overlay.model.backoff import Backoff, back_off
from overlay.pool.messages import PoolView

# A job can come and go between two looks at the queue, so even a schedd that seems quiet is asked this often.
QUIET_CYCLES = 30
# A schedd may spend this share of its time on us, unless that makes its news older than so many cycles.
SHARE, LATEST_CYCLES = 0.1, 5
# A job reaches the history a little after it has stopped running, and a held one never does.
TRIES = 3


class Question(NamedTuple):
    schedd: str
    left: tuple[str, ...]  # the jobs that the answer should have
    missed: tuple[str, ...]  # those of them that an earlier answer lacked


class _Schedd(Struct):
    left: dict[str, int] = field(default_factory=dict)  # jobs that have stopped running, and how often it was asked
    stirred: bool = True  # jobs may have ended that were never seen to run
    asked_at: float = 0.0
    rests_until: float = 0.0
    trouble: Backoff | None = None


class Historian:
    def __init__(self) -> None:
        self._schedds: dict[str, _Schedd] = {}
        self._listed_at = float("-inf")
        self._running: set[str] = set()
        self._waiting = 0
        self._silent: set[str] = set()

    def notice(self, view: PoolView) -> None:
        running, waiting = {run.job for run in view.running}, sum(job.count for job in view.jobs)
        unplaced = self._waiting - waiting > len(running - self._running)
        for job in self._running - running - {run.job for run in view.cut_short}:
            # A job keeps its name when its schedd is given another.
            if schedd := self._schedds.get(job.partition("#")[0]):
                if schedd.trouble is None:
                    schedd.left[job] = 0
            else:
                unplaced, self._listed_at = True, float("-inf")
        for name, schedd in self._schedds.items():
            schedd.stirred |= unplaced or name in self._silent
        self._running, self._waiting, self._silent = running, waiting, set(view.silent_schedds)

    def wants_list(self, cycle_s: float) -> bool:
        return not self._schedds or time.monotonic() - self._listed_at > QUIET_CYCLES * cycle_s

    def listed(self, names: list[str]) -> None:
        self._schedds = {name: self._schedds.get(name) or _Schedd() for name in names}
        self._listed_at = time.monotonic()

    def questions(self, cycle_s: float) -> Iterator[Question]:
        """Each is to be followed by `answered` or `failed`."""
        for name, schedd in self._schedds.items():
            now = time.monotonic()
            wanted = schedd.left or schedd.stirred or now - schedd.asked_at > QUIET_CYCLES * cycle_s
            if wanted and now >= schedd.rests_until and name not in self._silent:
                schedd.asked_at, schedd.stirred = now, False
                yield Question(name, tuple(schedd.left), tuple(job for job, tries in schedd.left.items() if tries))

    def answered(self, question: Question, jobs: set[str], cycle_s: float) -> None:
        schedd, asked = self._schedds[question.schedd], set(question.left)
        tried = ((job, tries + (job in asked)) for job, tries in schedd.left.items() if job not in jobs)
        schedd.left, schedd.trouble = {job: tries for job, tries in tried if tries < TRIES}, None
        took_s = time.monotonic() - schedd.asked_at
        schedd.rests_until = schedd.asked_at + min(took_s / SHARE, LATEST_CYCLES * cycle_s)

    def failed(self, question: Question, cause: str, cycle_s: float) -> None:
        schedd = self._schedds[question.schedd]
        schedd.trouble = back_off(schedd.trouble, cause, time.monotonic(), first_s=cycle_s, longest_s=3600)
        schedd.left, schedd.stirred, schedd.rests_until = {}, True, schedd.trouble.until

    def troubles(self) -> dict[str, str]:
        """By schedd. One failure is none: a schedd that restarts fails once."""
        found = ((name, schedd.trouble) for name, schedd in self._schedds.items())
        return {name: trouble.cause for name, trouble in found if trouble and trouble.failures > 1}
