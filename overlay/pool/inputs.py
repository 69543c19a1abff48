"""Waiting jobs' `root://` inputs, and what ended jobs say of having read theirs."""

import re
import time
from collections.abc import Iterable, Iterator

from classad2 import ClassAd

from overlay.model.data import Federation, Inputs, Read
from overlay.pool import ads
from overlay.pool.queue import Queue
from overlay.pool.scan import JobId
from overlay.storage.locator import Locator

# How long a look waits for new answers: in the daemon, and in a command, which looks only once.
WAIT_S, LAST_WAIT_S = 1.5, 10
# While a redirector keeps answering, a job waits for its own answer for at most this many of `data.timeout`.
AWAITED_TIMEOUTS = 3
READS = "ChirpOverlayReads"  # drones/xrootd_plugin.sh writes it
_READ = re.compile(r"([\w.:\[\]-]{1,255}) ([1-9][0-9]{0,6}) ([0-9]{1,15}) ([0-9]{1,7}\.[0-9]{2})", re.ASCII)


class Homes:
    def __init__(self) -> None:
        self._locator: Locator | None = None
        self._seen_at: dict[str, dict[JobId, float]] = {}  # by schedd
        self._awaited_s = 0.0

    def follow(self, queues: Iterable[Queue], federation: Federation | None, token_file: str, *, once: bool) -> None:
        if self._locator and (self._locator.federation, self._locator.token_file) != (federation, token_file):
            self.close()
        if federation is None:
            return
        self._locator = self._locator or Locator(federation, token_file)
        self._awaited_s = 0 if once else AWAITED_TIMEOUTS * federation.timeout_s
        now, before, self._seen_at, jobs = time.monotonic(), self._seen_at, {}, []
        for queue in queues:
            seen_at, ids = before.get(queue.name, {}), sorted(queue.inputs.keys() & queue.waiting.keys())
            self._seen_at[queue.name] = {job: seen_at.get(job, now) for job in ids}
            jobs += [(turn, queue.inputs[job]) for turn, job in enumerate(ids)]
        self._locator.follow((files for _, files in sorted(jobs)), LAST_WAIT_S if once else WAIT_S)
        if once:
            self._locator.close()

    def of(self, queue: Queue) -> dict[JobId, Inputs]:
        if (locator := self._locator) is None:
            return {}
        lately = time.monotonic() - self._awaited_s
        return {
            job: locator.inputs(queue.inputs[job], may_wait=seen_at > lately)
            for job, seen_at in self._seen_at.get(queue.name, {}).items()
            if job in queue.inputs
        }

    def troubles(self) -> dict[str, str]:
        return self._locator.troubles() if self._locator else {}

    def close(self) -> None:
        if self._locator:
            self._locator.close()
        self._locator = None


def reads_in(ad: ClassAd) -> Iterator[Read]:
    """The job itself can have written anything there."""
    for part in ads.text(ad, READS).split(",")[:8]:
        if found := _READ.fullmatch(part):
            yield Read(server=found[1], files=int(found[2]), size=int(found[3]), seconds=float(found[4]))
