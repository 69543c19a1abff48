"""What the jobs that resemble a job have done so far, kept up to date in constant time for each job."""

import math
import struct
import zlib
from array import array
from bisect import bisect_left, insort
from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from overlay.model.history import Submission
from overlay.predict.submission import MOST_NUMBERS

# From the closest kin to the widest.
SIBLINGS, FAMILY, OWNER, KIND, EVERYBODY = range(LEVELS := 5)
MEMORIES = (60, 100, 200, 400, 1000)  # how many of the jobs that reached a bin are remembered in it

# The upper edges of the bins of run time. Two more bins lie just before and just after a job's declared time.
GRID_S = (10, 30, 90, 240, 600, 1500, *(3600 * h for h in (1, 2, 4, 7, 11, 16, 24, 36, 54, 96, 192, 720)))
LONGEST_S = GRID_S[-1]
MIDDLES_S = tuple(math.sqrt(low * high) for low, high in pairwise((1, *GRID_S)))
BEFORE_DECLARED, AFTER_DECLARED, BINS = range(len(GRID_S), len(GRID_S) + 3)
NEARLY, GRACE, GRACE_S = 0.97, 1.05, 90

# Where things lie in the numbers of one kin. A negative recent time is that of a killed job, and 0 is none.
RECENT = 8
ENDED, REACHED, TIMES, SHARES = 0, BINS, 2 * BINS, 2 * BINS + RECENT
RUNNING = SHARES + RECENT
AGES, SINCE_START, SINCE_END, WIDTH = RUNNING + 1, RUNNING + 5, RUNNING + 6, RUNNING + 7
_PRESENT = struct.Struct(f"{WIDTH - RUNNING}f")
# And in those of the job itself.
DECLARED, USUAL, CORES, OWN_WIDTH = 0, 1, 2, 9 + MOST_NUMBERS
_MOMENT, _REQUEST = struct.Struct(f"{CORES}f"), struct.Struct(f"{OWN_WIDTH - CORES}f")

NEVER = -1e20
MOST_KIN = 30_000
SILENT_S = 90 * 86400

Floats = NDArray[np.floating]


class Kin:
    __slots__ = ("cpu_share", "ended_at", "memory", "news", "past", "seen_at", "started_at", "starts")

    def __init__(self, memory: int, now: float) -> None:
        self.memory = memory
        self.past = array("f", bytes(4 * RUNNING))
        self.starts: list[float] = []  # of those that run, in order
        self.started_at = self.ended_at = NEVER
        self.seen_at = now
        self.news = 0  # how many of its runs were unlike their recent siblings
        self.cpu_share: float | None = None

    def facts(self, now: float) -> bytes:
        since_start, since_end, starts = now - self.started_at, now - self.ended_at, self.starts
        if n := len(starts):
            ages = now - starts[0], now - starts[n // 6], now - starts[n // 2], now - starts[5 * n // 6]
            return self.past.tobytes() + _PRESENT.pack(n, *ages, since_start, since_end)
        return self.past.tobytes() + _PRESENT.pack(0, 0, 0, 0, 0, since_start, since_end)


class Lineage:
    """The kin of one submission, at each level."""

    __slots__ = ("declared_s", "kin", "request")

    def __init__(self, submission: Submission, kin: tuple[Kin, ...]) -> None:
        self.kin = kin
        self.declared_s = min(max(submission.declared_s or 0, 0), LONGEST_S)
        names = submission.owner, submission.group, submission.executable, submission.words
        numbers = (*submission.numbers, *[-1] * MOST_NUMBERS)[:MOST_NUMBERS]
        self.request = _REQUEST.pack(
            *(min(max(n, -1), 1e30) for n in (submission.cores, submission.memory_mb, submission.gpus, *numbers)),
            *(zlib.crc32(name.encode(errors="replace")) % 2**16 for name in names),
        )

    def facts(self, now: float) -> bytes:
        """All that a prediction made now rests on."""
        usual_s = 0.0
        for kin in self.kin[:KIND]:
            if latest := kin.past[TIMES]:
                last_three = sorted(map(abs, kin.past[TIMES : TIMES + 3]))
                usual_s = last_three[1] if last_three[0] else abs(latest)
                break
        moment = _MOMENT.pack(self.declared_s, usual_s)
        return b"".join([moment, self.request, *[kin.facts(now) for kin in self.kin]])

    def gist(self, now: float) -> tuple[int, int, int]:
        """While this stays the same, the facts have hardly changed."""
        starts = self.kin[SIBLINGS].starts
        minutes = int(now - starts[len(starts) // 2]) // 60 if starts else 0
        return self.kin[FAMILY].news, (len(starts) // 4).bit_length(), minutes.bit_length()

    def cpu_share(self) -> float:
        for kin in self.kin:
            if kin.cpu_share is not None:
                return kin.cpu_share
        return 1.0

    def start(self, at: float) -> None:
        for kin in self.kin:
            insort(kin.starts, at)
            kin.started_at = kin.seen_at = at

    def leave(self, started_at: float) -> None:
        for kin in self.kin:
            del kin.starts[bisect_left(kin.starts, started_at)]

    def learn(self, time_s: float, at: float, *, finished: bool, cpu_share: float | None) -> None:
        reached, last = self._bins(time_s, finished)
        signed_s = time_s if finished else -time_s
        recent_s, near_s = self.kin[SIBLINGS].past[TIMES:SHARES], 30 + 0.2 * time_s
        if not recent_s[-1] or signed_s - min(recent_s) > near_s or max(recent_s) - signed_s > near_s:
            self.kin[FAMILY].news += 1
        for kin in self.kin:
            past, memory = kin.past, kin.memory
            for n in reached:
                if (count := past[REACHED + n]) < memory:
                    past[REACHED + n] = count + 1
                else:
                    past[REACHED + n] = count * 0.75 + 1
                    past[n] *= 0.75
            if last is not None:
                past[last] += 1
            kin.ended_at = kin.seen_at = at
            if cpu_share is not None:
                kin.cpu_share = cpu_share if kin.cpu_share is None else 0.8 * kin.cpu_share + 0.2 * cpu_share
        for kin in self.kin[:KIND]:
            kin.past.pop(TIMES + RECENT - 1)
            kin.past.insert(TIMES, signed_s)
        if self.declared_s:
            past = self.kin[OWNER].past
            past.pop()
            past.insert(SHARES, signed_s / self.declared_s)

    def _bins(self, time_s: float, finished: bool) -> tuple[Sequence[int], int | None]:
        """The bins that tell of this run, and the one that it ended in. A killed run tells of those half passed."""
        declared_s = self.declared_s
        if not declared_s or time_s <= NEARLY * declared_s:
            if not finished:
                return range(bisect_left(MIDDLES_S, time_s)), None
            return range((last := bisect_left(GRID_S, time_s)) + 1), last
        # An end at the declared time says nothing about the same hour of a job that declares more.
        passed = range(bisect_left(MIDDLES_S, time_s))
        if time_s <= declared_s + 0.5:
            return ((*passed, BEFORE_DECLARED), BEFORE_DECLARED) if finished else (passed, None)
        if time_s <= GRACE * declared_s + GRACE_S:
            if finished:
                return (*passed, BEFORE_DECLARED, AFTER_DECLARED), AFTER_DECLARED
            return (*passed, BEFORE_DECLARED), None
        if not finished:
            return (*passed, BEFORE_DECLARED, AFTER_DECLARED), None
        return (*range((last := bisect_left(GRID_S, time_s)) + 1), BEFORE_DECLARED, AFTER_DECLARED), last


class Register:
    """Finds a submission's kin, and drops those that have been silent for longest."""

    def __init__(self) -> None:
        self._kin: dict[Hashable, Kin] = {}
        self._lineages: dict[Submission, Lineage] = {}
        self._sweep_above = MOST_KIN
        self._sweep_at = -math.inf

    def __len__(self) -> int:
        return len(self._kin)

    def lineage(self, submission: Submission, now: float) -> Lineage:
        if (found := self._lineages.get(submission)) is None:
            if len(self._kin) > self._sweep_above or now > self._sweep_at:
                self._sweep(now)
            # Where a log names no executables, the declared time is the best sign of what a job is.
            kind = submission.executable or submission.declared_s
            keys = submission, (FAMILY, submission.owner, kind), (OWNER, submission.owner), (KIND, kind), EVERYBODY
            kin = tuple(
                self._kin.get(key) or self._kin.setdefault(key, Kin(memory, now))
                for key, memory in zip(keys, MEMORIES, strict=True)
            )
            found = self._lineages[submission] = Lineage(submission, kin)
        return found

    def _sweep(self, now: float) -> None:
        # Kin that were only asked about go first, so that a flood of waiting jobs cannot push out any history.
        used = [kin.seen_at for kin in self._kin.values() if not kin.starts and kin.ended_at != NEVER]
        oldest_at = max([now - SILENT_S, *sorted(used)[-MOST_KIN // 2 - 1 : -MOST_KIN // 2]])
        self._kin = {
            key: kin
            for key, kin in self._kin.items()
            if kin.starts or key == EVERYBODY or (kin.seen_at > oldest_at and kin.ended_at != NEVER)
        }
        self._lineages = {}
        self._sweep_above = max(len(self._kin) * 3 // 2, MOST_KIN)
        self._sweep_at = now + SILENT_S / 10


def unpack(facts: Sequence[bytes]) -> tuple[Floats, Floats]:
    """The jobs' own numbers, and those of their kin by level."""
    table = np.frombuffer(b"".join(facts), np.float32).reshape(len(facts), -1)
    return table[:, :OWN_WIDTH], table[:, OWN_WIDTH:].reshape(len(facts), LEVELS, WIDTH)


def last_two(facts: Sequence[bytes]) -> Floats:
    """The usual baseline: the mean of the owner's last two run times, capped by the declared time."""
    own, kin = unpack(facts)
    times_s, declared_s = np.abs(kin[:, OWNER, TIMES : TIMES + 2]), own[:, DECLARED]
    counts = (times_s > 0).sum(1)
    means_s = np.where(counts > 0, times_s.sum(1) / np.maximum(counts, 1), declared_s)
    return np.where(declared_s > 0, np.minimum(means_s, declared_s), means_s)
