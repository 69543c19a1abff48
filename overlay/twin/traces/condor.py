"""HTCondor's job ads, as `condor_history -json`, `-jsonl` and `-long` print them."""

import math
import re
from collections.abc import Iterable, Iterator
from sys import intern

from overlay.files import cells
from overlay.files.objects import objects
from overlay.files.text import Text
from overlay.model.gang import PARALLEL
from overlay.twin.traces.draft import NEVER_STARTED, NO_RUNTIME, NOT_ENDED, Draft
from overlay.twin.traces.trace import TraceJob

COMMAND = (
    "condor_history -json -attributes ClusterId,ProcId,JobStatus,JobUniverse,QDate,JobStartDate,JobCurrentStartDate,"
    "CompletionDate,CommittedTime,LastRemoteWallClockTime,RemoteWallClockTime,RequestCpus,CpusProvisioned,"
    "RequestMemory,RequestGPUs,MaxRuntime,AllowedExecuteDuration,Owner,AcctGroup,Cmd,Args,Arguments,"
    "RemoteUserCpu,RemoteSysCpu,MaxHosts,OverlayMode,OverlayReducedRuntime"
)
ATTRIBUTE = re.compile(r"([A-Za-z_][\w.]*)\s*=(.*)")
REMOVED, COMPLETED = 3, 4
SCHEDULER_UNIVERSE, LOCAL_UNIVERSE = 7, 12

Ad = dict[str, str]


def read_json(text: Text, draft: Draft) -> None:
    _add(({name: value for name, value in ad.items() if isinstance(value, str)} for ad in objects(text)), draft)


def read_long(text: Text, draft: Draft) -> None:
    _add(_long_ads(text), draft)


def _long_ads(text: Text) -> Iterator[Ad]:
    ad: Ad = {}
    first_line = 0
    for line in map(str.strip, text.lines()):
        if match := ATTRIBUTE.fullmatch(line):
            name, value = match[1].lower(), match[2].strip()
            if name in ad and name == "clusterid":
                raise ValueError("the job has a second ClusterId. Put an empty line between jobs")
            first_line = first_line if ad else text.line
            ad[name] = value[1:-1].replace('\\"', '"') if value.startswith('"') and value.endswith('"') else value
        elif line and not line.startswith(("***", "--", "#")):  # banners, as in the schedd's own history file
            raise ValueError(f"{cells.quoted(line)} is not like Name = value. Remove the line")
        elif ad and not line.startswith("#"):
            text.line = first_line
            yield ad
            ad = {}
    if ad:
        text.line = first_line
        yield ad
    text.line = 0


def _add(ads: Iterable[Ad], draft: Draft) -> None:
    for ad in ads:
        found = _job({name: value for name, value in ad.items() if value.lower() not in ("", "undefined")}, draft)
        if isinstance(found, str):
            draft.left_out[found] += 1
        else:
            draft.add(found, ids_recur=True)


def _job(ad: Ad, draft: Draft) -> TraceJob | str:
    """The job, or why the ad is left out."""

    def fact(name: str) -> float:
        return cells.number(ad.get(name.lower(), "0"), name)

    def request(name: str) -> int:
        """A number, or a product like `2 * 3600`. Other expressions may read what the job went on to use."""
        cell = ad.get(name.lower(), "0").removeprefix("/Expr(").removesuffix(")/")
        factors = cell.strip("() ").split("*")
        if len(factors) <= 4 and all(re.fullmatch(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?", f.strip()) for f in factors):
            return max(0, math.ceil(math.prod(cells.number(factor.strip(), name) for factor in factors)))
        draft.note(f"Where {name} is an expression, it counts as not given.")
        return 0

    if missing := [name for name in ("ClusterId", "ProcId", "QDate") if name.lower() not in ad]:
        raise ValueError(f"the job has no {', '.join(missing)}. Export the log with: {COMMAND}")
    if fact("JobUniverse") == SCHEDULER_UNIVERSE:
        return "scheduler universe, such as DAGMan itself"
    status, first_start = fact("JobStatus"), fact("JobStartDate") or fact("JobCurrentStartDate")
    if not (first_start or fact("RemoteWallClockTime") or fact("CommittedTime")):
        return NO_RUNTIME if status == COMPLETED else NEVER_STARTED
    if status not in (0, REMOVED, COMPLETED):
        return NOT_ENDED
    # RemoteWallClockTime comes last, because it also counts the attempts that were evicted.
    last_start, end = fact("JobCurrentStartDate") or first_start, fact("CompletionDate")
    if (runtime_s := fact("CommittedTime")) <= 0 or status == REMOVED:
        if status != REMOVED and 0 < last_start <= end:
            runtime_s = end - last_start
        elif (runtime_s := fact("LastRemoteWallClockTime") or fact("RemoteWallClockTime")) <= 0:
            return NO_RUNTIME
    if fact("JobUniverse") == LOCAL_UNIVERSE:
        draft.note("Local-universe jobs are replayed like the others, although they ran on the access point.")
    if ad.get("overlaymode") == "reduced":
        if not re.fullmatch(r"0?\.0{0,9}[1-9]\d*", share := ad.get("overlayreducedruntime", "")):
            return "ran in a reduced mode, for an unknown share of its time"
        runtime_s /= float(share)
        draft.note("Jobs that ran in a reduced mode are replayed in full, by their OverlayReducedRuntime.")
    submit = draft.instant(ad["qdate"], "QDate")
    return TraceJob(
        id=".".join(str(cells.whole(fact(name), name)) for name in ("ClusterId", "ProcId")),
        submit_s=submit,
        runtime_s=runtime_s,
        cores=request("RequestCpus") or request("CpusProvisioned") or 1,
        memory_mb=request("RequestMemory"),
        gpus=request("RequestGPUs"),
        declared_s=min(filter(None, map(request, ("MaxRuntime", "AllowedExecuteDuration"))), default=None),
        owner=_name(ad, "owner"),
        group=_name(ad, "acctgroup"),
        executable=_name(ad, "cmd"),
        waited_s=max(0.0, first_start - submit) if first_start else None,
        killed=status == REMOVED,
        arguments=ad.get("arguments") or ad.get("args", ""),
        cpu_s=fact("RemoteUserCpu") + fact("RemoteSysCpu") or None,
        machines=max(1, request("MaxHosts")) if fact("JobUniverse") == PARALLEL else 0,
    )


def _name(ad: Ad, attribute: str) -> str:
    return intern(ad.get(attribute, ""))
