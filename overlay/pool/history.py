"""The runs that have ended, from each schedd's history."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import htcondor2
import msgspec
from classad2 import ClassAd, ExprTree, quote
from msgspec.structs import replace

from overlay.model.history import JobRun
from overlay.model.wording import one_line
from overlay.pool import ads, effort
from overlay.pool.ads import CLOCK_SKEW_S, LONGEST_RUN_S
from overlay.pool.inputs import READS, reads_in
from overlay.pool.messages import History, JobRead, ReadHistory
from overlay.pool.queue import RUNNING, UNIVERSES
from overlay.pool.sieve import Sieve
from overlay.pool.submissions import SUBMISSION_PROJECTION, shape_of, submission_of

MOST_JOBS = 30_000
MOST_MISSED = 200
COMPLETED, HELD = 4, 5
RAN = f"member(JobUniverse, {{{str(UNIVERSES)[1:-1]}}}) && JobCurrentStartDate > 0"
PLACE = ("ClusterId", "ProcId", "JobCurrentStartDate")
NAMES = ("DAGNodeName", "JobBatchName", "JobDescription")
PROJECTION = (
    *SUBMISSION_PROJECTION,
    READS,
    *(*PLACE, "GlobalJobId", "JobStatus", "LastJobStatus", "EnteredCurrentStatus", "CompletionDate", "ExitBySignal"),
    *("LastRemoteHost", "RemoteHost", "NumJobStarts", "NumShadowStarts", "JobLastStartDate", "LastJobLeaseRenewal"),
    *("RemoteWallClockTime", "LastRemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu", "SuccessCheckpointExitCode"),
    *(
        *NAMES,
        "ExitCode",
        "ExitSignal",
        "QDate",
        "BytesRecvd",
        "BytesSent",
        "TransferInputStats",
        "TransferOutputStats",
    ),
)


class Histories:
    def __init__(self, address: str) -> None:
        self._address = address
        self._locations: dict[str, ClassAd] = {}
        self._sieves: dict[str, Sieve] = {}
        self._left: set[str] = set()  # the schedds that have had a job to write into their history

    def schedds(self) -> list[str]:
        listed = htcondor2.Collector(self._address).locateAll(htcondor2.DaemonType.Schedd)
        self._locations = {ads.text(ad, "Name"): ad for ad in listed}
        return sorted(self._locations)

    def read(self, asked: ReadHistory) -> History:
        if asked.schedd not in self._locations and asked.schedd not in self.schedds():
            raise LookupError("the collector does not list it")
        # It is looked up again after a failure: a schedd that restarts may listen elsewhere.
        schedd = htcondor2.Schedd(location := self._locations.pop(asked.schedd))
        # The queue comes first, so that a job which is not there is in the history.
        queued = _queued(schedd, asked, sieve := self._sieves.setdefault(asked.schedd, Sieve()))
        # A history is read from its end, across rotated files. If the cursor's job has left it, all of it is new.
        found = sieve.ask(partial(schedd.history, match=MOST_JOBS, since=_since(asked.cursor)), RAN, PROJECTION)
        for ad in (*queued, *found):
            effort.tame(ad)
        cursor = next(filter(None, map(_cursor, found)), asked.cursor or "")
        if set(asked.missed[:MOST_MISSED]) - {ads.text(ad, "GlobalJobId") for ad in queued}:
            self._left.add(asked.schedd)
        if not cursor and asked.schedd in self._left:
            raise LookupError("jobs have left its queue, and its history stays empty")
        reads = tuple(read for ad in found for read in _reads(ad, asked.instance))
        found += [ad for ad in queued if ads.number(ad, "JobStatus") in (COMPLETED, HELD)]
        self._locations[asked.schedd] = location
        runs: list[msgspec.Raw] = []
        while found:
            with suppress(*ads.UNREADABLE):  # one such job must not hide the rest
                ended = runs_in(found.pop(), asked.schedd, asked.instance, time.time())
                runs += [msgspec.Raw(msgspec.json.encode(run)) for run in ended]
        return History(runs, cursor, reads)


def runs_in(ad: ClassAd, schedd: str, instance: str, now: float) -> Iterator[JobRun]:
    """Of a job that has stopped running: its last attempt, and the one before if that was cut short."""

    def number(name: str) -> float:
        return ads.number(ad, name) or 0

    started_at, completed = number("JobCurrentStartDate"), number("JobStatus") == COMPLETED
    if completed:
        ended_at = number("CompletionDate") or number("EnteredCurrentStatus")
    elif ads.number(ad, "NumJobStarts") == 0:
        return  # it got a slot, but its input did not
    elif number("LastJobStatus") == RUNNING:
        ended_at = number("EnteredCurrentStatus")
    else:
        # The clock runs on after a worker is lost, until the job's lease ends.
        ended_at = min(started_at + number("LastRemoteWallClockTime"), number("LastJobLeaseRenewal") or now)
    ran_s = ended_at - started_at
    if not (0 if completed else 1) <= ran_s <= LONGEST_RUN_S or ended_at > now + CLOCK_SKEW_S:
        return
    restarts = max(0, number("NumShadowStarts") - 1)
    # The last attempt of a job that saves its state is only the rest of it.
    resumed = restarts and ads.source(ad, "SuccessCheckpointExitCode")
    slot = ads.label(ad, "LastRemoteHost") or ads.label(ad, "RemoteHost")
    drone, signalled = ads.drone_in(slot, instance), ads.value(ad, "ExitBySignal") is True
    cpu_s = number("RemoteUserCpu") + number("RemoteSysCpu")
    # A job that is killed takes its last minutes' use with it.
    counted = completed and ads.number(ad, "RemoteUserCpu") is not None and cpu_s >= 0
    last = JobRun(
        job=ads.label(ad, "GlobalJobId") or f"{schedd}#{number('ClusterId'):.0f}.{number('ProcId'):.0f}#",
        submission=submission_of(ad),
        shape=shape_of(drone),
        drone=drone or "",
        started_at=started_at,
        ended_at=started_at + max(1, ran_s),
        finished=completed and not resumed and not signalled,
        cpu_s=cpu_s if counted else None,
        name=one_line(next(filter(None, (ads.text(ad, name) for name in NAMES)), "")[:100]) or None,
        account=ads.text(ad, "Owner") or None,
        node=slot.rpartition("@")[2] or None,
        exit_code=_whole(ad, "ExitCode") if completed and not signalled else None,
        exit_signal=_whole(ad, "ExitSignal") if completed and signalled else None,
        queued_at=queued_at if not restarts and 0 < (queued_at := number("QDate")) <= started_at else None,
        bytes_in=_transferred(ad, "TransferInputStats", "BytesRecvd"),
        bytes_out=_transferred(ad, "TransferOutputStats", "BytesSent"),
        read_s=min(ran_s, sum(read.seconds for read in reads_in(ad))) or None,
    )
    if restarts and 0 < (before_at := number("JobLastStartDate")) < started_at:
        # The ad has only the sum of the earlier attempts, and not where they ran.
        mean_s = (number("RemoteWallClockTime") - ran_s) / restarts
        if (before_s := min(mean_s, started_at - before_at, ran_s if last.finished else LONGEST_RUN_S)) >= 1:
            cut = JobRun(job=last.job, submission=last.submission, started_at=before_at, finished=False, name=last.name)
            yield replace(cut, ended_at=before_at + before_s, account=last.account)
    yield last


def _whole(ad: ClassAd, name: str) -> int | None:
    return None if (found := ads.number(ad, name)) is None else int(found)


def _reads(ad: ClassAd, instance: str) -> Iterator[JobRead]:
    for read in reads_in(ad):
        if drone := ads.drone_in(ads.text(ad, "LastRemoteHost"), instance):
            yield drone.split(".")[1], ads.as_time(ads.value(ad, "JobCurrentStartDate")), read


def _transferred(ad: ClassAd, by_protocol: str, in_all: str) -> int | None:
    """Only the figures by protocol have what plug-ins moved."""
    with suppress(*ads.UNREADABLE):
        if isinstance(stats := ad.get(by_protocol), ClassAd):
            sizes = [ads.as_count(ads.value(stats, name)) for name in stats if name.endswith("SizeBytesTotal")]
            if sizes:
                return min(sum(sizes), ads.LARGEST)
    return None if (found := _whole(ad, in_all)) is None else max(0, found)


def _queued(schedd: htcondor2.Schedd, asked: ReadHistory, sieve: Sieve) -> list[ClassAd]:
    """Held jobs stay in the queue, as do completed ones whose output waits to be fetched."""
    if asked.missed:
        which = f"member(GlobalJobId, {{{', '.join(map(quote, asked.missed[:MOST_MISSED]))}}})"
    elif asked.cursor is None:
        which = f"JobStatus == {COMPLETED} || JobStatus == {HELD}"
    else:
        return []
    return sieve.ask(partial(schedd.query, limit=MOST_JOBS), f"{RAN} && ({which})", PROJECTION)


def _cursor(ad: ClassAd) -> str | None:
    """With the start, because a schedd that has lost its queue gives out the same ids again."""
    place = [ads.number(ad, name) for name in PLACE]
    return " ".join(map(str, place)) if all(isinstance(part, int) for part in place) else None


def _since(cursor: str | None) -> ExprTree | None:
    if not cursor:
        return None
    return ExprTree(" && ".join(f"{name} =?= {int(part)}" for name, part in zip(PLACE, cursor.split(), strict=True)))
