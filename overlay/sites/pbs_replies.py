"""What PBS's commands print, and what it means.

Only qstat's text is read. Its JSON may hold a bad escape, or only the first of the jobs that were asked for.
"""

import re
from collections.abc import Collection

from overlay.model.drone import Outcome
from overlay.model.lifecycle import Listed, Phase
from overlay.sites.backend import Full, Refused, SiteError, Unsure
from overlay.sites.shell import Reply

Record = dict[str, str]

JOB_ID = re.compile(r"[0-9]+(?:\.[\w.-]+)?", re.ASCII)
PHASES = {**dict.fromkeys("QHWT", Phase.PENDING), **dict.fromkeys("RSU", Phase.RUNNING), "E": Phase.LEAVING}
FINISHED, DELETED = "92", "91"  # substates
OUT_OF_TIME = {"pbs": "-29", "torque": "-11"}  # exit statuses
HOPELESS = re.compile(r"Can Never Run|job held, too many failed attempts", re.IGNORECASE)
PREEMPTED = re.compile(r"preempt|by Scheduler@", re.IGNORECASE)
GONE = re.compile(r"Unknown Job Id|Job has finished|nonexistent job id|invalid for state of job", re.IGNORECASE)
GONE_STATUSES = (35, 153, 170)
NO_HISTORY = "not configured to maintain job history"
QUOTA = re.compile(r"would exceed|Maximum number of jobs")
REFUSAL = re.compile(
    r"cannot connect to (specified )?server|Unknown (queue|resource)|not enabled|violates|exceeds queue|Unauthorized"
    r"|illegal|invalid|denied|rejected|Bad [UG]ID|No default queue|cannot send environment|usage:",
    re.IGNORECASE,
)
DOUBT = re.compile(r"timed? ?out|End of File|Premature end|Communication failure|Protocol failure", re.IGNORECASE)
REFUSAL_STATUSES = (32, 126, 127)  # a site's hook, in words of its own; the shell


class NoHistory(SiteError):
    """The server keeps no ended jobs, and then lists none at all when asked to include them."""


def records(text: str, kind: str = "Job Id") -> dict[str, Record]:
    """Of `qstat -f`, by id or name, keys in lower case. A long line breaks anywhere, and goes on after a tab."""
    found: dict[str, Record] = {}
    record: Record = {}
    for line in text.replace("\r\n", "\n").replace("\n\t", "").split("\n"):
        if head := re.fullmatch(rf"(?! ).*?{kind}: *(\S+)\s*", line):
            record = found[head[1]] = {}
        elif pair := re.fullmatch(r"    ([\w.]+) = (.*)", line):
            record.setdefault(pair[1].lower(), pair[2].strip())
    return found


def jobs(reply: Reply, asked: Collection[str]) -> dict[str, Record]:
    """Raise `SiteError` unless each job that was asked for is either listed, or named as gone."""
    if NO_HISTORY in reply.stderr:
        raise NoHistory(f"qstat: {reply.complaint}")
    if reply.status not in (0, *GONE_STATUSES):
        raise SiteError(f"qstat: {reply.complaint}")
    found = {key: job for key, job in records(reply.stdout).items() if {"job_name", "job_state"} <= job.keys()}
    gone = [word for line in reply.stderr.splitlines() if GONE.search(line) for word in line.split()]
    answered = {number(key) for key in (*found, *gone)}
    if missing := [key for key in asked if number(key) not in answered]:
        raise SiteError(f"qstat says nothing of job {missing[0]}" + (f": {reply.complaint}" if reply.stderr else ""))
    return found


def number(job_id: str) -> str:
    """What follows it is the server's name, which one command gives in full and the next cuts short."""
    return job_id.partition(".")[0]


def listed(job_id: str, job: Record, dialect: str) -> Listed:
    state, comment, status = job["job_state"], job.get("comment", ""), job.get("exit_status")
    # One that was moved to another server is over when that server says so.
    ended = state in ("F", "C", "X") or (state == "M" and job.get("substate") == FINISHED)
    phase = Phase.ENDED if ended else PHASES.get(state, Phase.UNKNOWN)
    remarks = ", ".join(filter(None, (status and f"exit {status}", comment[:200])))
    return Listed(
        job_id,
        phase,
        elapsed_s=seconds(job.get("resources_used.walltime", "")),
        cores=_cores(job),
        outcome=_outcome(job, dialect) if ended else None,
        detail=f"{state} ({remarks})" if remarks else state,
        hopeless=phase is Phase.PENDING and bool(HOPELESS.match(comment)),
        suspended=state in ("S", "U"),
    )


def submitted(reply: Reply) -> str:
    """The job's id, from qsub."""
    ids = [line.strip() for line in reply.stdout.splitlines() if JOB_ID.fullmatch(line.strip())]
    if reply.status == 0 and len(ids) == 1:
        return ids[0]
    if reply.status and not ids and not DOUBT.search(reply.stderr):
        if QUOTA.search(reply.stderr):
            raise Full(reply.complaint)
        if reply.status in REFUSAL_STATUSES or REFUSAL.search(reply.stderr):
            raise Refused(reply.complaint)
    raise Unsure(f"qsub gave no job id: {reply.complaint}")


def check_deleted(reply: Reply) -> None:
    """qdel goes on past a job that is already gone, and then exits with its error."""
    complaints = [line for line in reply.stderr.splitlines() if line.startswith("qdel:")]
    if reply.status and not (reply.status in GONE_STATUSES and complaints and all(map(GONE.search, complaints))):
        raise SiteError(f"qdel: {reply.complaint}")


def seconds(time: str) -> int | None:
    """Of [[H:]M:]S."""
    if not re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}){0,2}", time):
        return None
    return sum(int(part) * size for part, size in zip(reversed(time.split(":")), (1, 60, 3600), strict=False))


def _outcome(job: Record, dialect: str) -> Outcome:
    status = job.get("exit_status")
    if status == OUT_OF_TIME[dialect]:
        return Outcome.WALLTIME
    if status != "0" and PREEMPTED.search(job.get("comment", "")):
        return Outcome.PREEMPTED
    if job["job_state"] == "M":
        return Outcome.DONE
    # Torque shows a deletion only by the signal: TERM as the drone reports it, and TERM or KILL as Torque does.
    if status is None or job.get("substate") == DELETED or (dialect == "torque" and status in ("143", "265", "271")):
        return Outcome.CANCELLED
    return Outcome.DONE if status == "0" else Outcome.FAILED


def _cores(job: Record) -> int:
    if re.fullmatch("[0-9]{1,9}", cores := job.get("resource_list.ncpus", "")):
        return int(cores)
    nodes = re.match(r"([0-9]{1,9}):.*?\bppn=([0-9]{1,9})", job.get("resource_list.nodes", ""))
    return int(nodes[1]) * int(nodes[2]) if nodes else 0
