"""From a job's ad to what predictions know of it, alike whether the job is idle, running or in the history."""

import math
from functools import lru_cache

from classad2 import ClassAd, ExprTree
from msgspec.structs import replace

from overlay.model.history import Submission
from overlay.model.site import shape_key
from overlay.pool import ads, modes
from overlay.predict.submission import describe

_AMOUNTS = ("RequestCpus", "RequestMemory", "RequestGPUs", "MaxRuntime", "AllowedExecuteDuration")
SUBMISSION_PROJECTION = (
    *("Owner", "AcctGroupUser", "AcctGroup", "AccountingGroup", "Cmd", "Args", "Arguments"),
    *(*_AMOUNTS, modes.CHOICE, *modes.ATTRIBUTES),
)


def submission_of(ad: ClassAd) -> Submission:
    """Of a job that has started."""
    found = as_run_by(requests_of(ad), *(ads.text(ad, name) for name in ("AcctGroupUser", "Cmd", "Arguments", "Args")))
    return replace(found, reduced=share) if (share := modes.reduced_runtime(ad)) else found


def requests_of(ad: ClassAd) -> Submission:
    """The part that jobs which match alike have in common."""
    cores, memory_mb, gpus, *limits_s = (_as_submitted(ads.source(ad, name)) for name in _AMOUNTS)
    return Submission(
        owner=ads.text(ad, "Owner"),
        group=ads.label(ad, "AcctGroup") or ads.label(ad, "AccountingGroup").rpartition(".")[0],
        cores=max(1, cores),
        memory_mb=memory_mb,
        gpus=gpus,
        declared_s=min(filter(None, limits_s), default=None),
    )


def as_run_by(requests: Submission, user: str, executable: str, arguments: str, old_arguments: str) -> Submission:
    return describe(
        owner=user[: ads.LONGEST_NAME] or requests.owner,
        group=requests.group,
        executable=executable,
        arguments=arguments or old_arguments,
        cores=requests.cores,
        memory_mb=requests.memory_mb,
        gpus=requests.gpus,
        declared_s=requests.declared_s,
    )


def shape_of(drone: str | None) -> str:
    """The key of the shape in a name that `ads.drone_in` gave."""
    return shape_key(*drone.split(".")[1:3]) if drone else ""


@lru_cache(2**12)
def _as_submitted(expression: str) -> int:
    """Evaluated apart from the job, whose usage a request may follow. 0 if it then has no value."""
    try:
        amount = ads.as_number(ads.plain(ExprTree(expression).eval(ClassAd()))) if expression else None
    except ads.UNREADABLE:
        return 0
    return max(0, math.ceil(amount or 0))
