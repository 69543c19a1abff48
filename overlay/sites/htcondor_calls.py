"""One call to another pool's schedd, as a process of its own.

HTCondor's bindings hold the GIL, can hang, and keep one configuration and one set of sessions for the whole process.
This reads a call as JSON, and writes a `Result`.
"""

import os
import re
import sys
from contextlib import suppress
from typing import Any

import msgspec

from overlay.sites.htcondor_messages import Call, Collect, Query, Rehearse, Remove, Result, Submit

# After one of these, the schedd has kept nothing. Any other failure may have come after the commit.
REFUSAL = re.compile(r"Failed to (connect|create)|Unable to create|Unable to commit transaction, SCHEDD:")
# In place of a job's number, the schedd gives -2 for the first limit and -3 for the second.
QUOTA = re.compile(r"MAX_JOBS_(SUBMITTED|PER_OWNER)|Schedd says -[23]\b")
EXPRESSIONS = {"requirements", "rank", "periodic_remove", "periodic_hold"}


def answer(call: Call) -> Result:
    import classad2
    import htcondor2

    try:
        location = _locate(htcondor2, call)
    except LookupError as error:
        return Result(failure=f"cannot find the schedd: {error}")
    except htcondor2.HTCondorException as error:
        return Result(failure=f"cannot find the schedd: {error} Check htcondor.collector, the token and ca_file")
    schedd, mine = htcondor2.Schedd(location), htcondor2.QueryOpt.DefaultMyJobsOnly
    action = call.action
    if isinstance(action, Submit | Rehearse):
        for key in action.commands.keys() & EXPRESSIONS:
            try:
                classad2.ExprTree(action.commands[key])
            except classad2.ClassAdException:
                return Result(failure=f"the option {key} is not a ClassAd expression. Correct it")
    match action:
        case Submit():
            try:
                made = schedd.submit(htcondor2.Submit(action.commands), spool=True)
            except Exception as error:
                if QUOTA.search(str(error)):
                    return Result(failure=f"it takes no more jobs ({error})", full=True)
                return Result(failure=str(error), unsure=not REFUSAL.search(str(error)))
            schedd.spool(made)
            return Result(cluster=made.cluster())
        case Query():
            ads = schedd.query(action.constraint, list(action.attributes), opts=mine)
            values = ({key: ad.eval(key) for key in action.attributes if key in ad} for ad in ads)
            return Result(jobs=[{k: v for k, v in job.items() if type(v) in (str, int, float, bool)} for job in values])
        case Remove():
            _remove(htcondor2, schedd, action.constraint)
        case Collect():
            if ads := schedd.query(action.constraint, ["ClusterId", "CompletionDate"], opts=mine):
                jobs = [f"{ad['ClusterId']}.0" for ad in ads]
                # The files go to the folder from which the job was submitted, which is gone.
                schedd.edit(jobs, "SUBMIT_Iwd", classad2.quote(call.folder))
                # One by one, as a job without its log would end the transfer.
                for job in (job for job, ad in zip(jobs, ads, strict=True) if ad.get("CompletionDate")):
                    with suppress(htcondor2.HTCondorException):
                        schedd.retrieve(job)
                schedd.edit(jobs, "LeaveJobInQueue", "false")
                _remove(htcondor2, schedd, jobs)
        case Rehearse():
            try:
                htcondor2.ping(location, "WRITE")
            except htcondor2.HTCondorException as error:
                return Result(failure=f"the schedd is down, or we may not submit to it. Check the token ({error})")
    return Result()


def _locate(htcondor2: Any, call: Call) -> Any:
    collector = htcondor2.Collector(call.collector)
    if call.schedd or not call.collector:
        if not (found := collector.locate(htcondor2.DaemonType.Schedd, call.schedd)):
            raise LookupError("the collector does not list it. Correct htcondor.schedd, or start that schedd")
        return found
    schedds = collector.locateAll(htcondor2.DaemonType.Schedd)
    if len(schedds) != 1:
        raise LookupError(f"the collector lists {len(schedds)}. Name one with htcondor.schedd")
    return schedds[0]


def _remove(htcondor2: Any, schedd: Any, jobs: str | list[str]) -> None:
    totals = schedd.act(htcondor2.JobAction.Remove, jobs, "ended by overlay")
    if totals.get("TotalPermissionDenied") or totals.get("TotalError"):
        raise PermissionError("the schedd did not remove the job. Check the rights of the token")


def main() -> None:
    # Whatever the bindings print must not get into the result.
    results = os.dup(1)
    os.dup2(2, 1)
    call = msgspec.json.decode(sys.stdin.buffer.read(), type=Call)
    os.chdir(call.folder)
    os.environ.update(call.environment)
    try:
        result = answer(call)
    except Exception as error:
        result = Result(failure=str(error) or repr(error), unsure=True)
    with open(results, "wb") as pipe:  # noqa: PTH123
        pipe.write(msgspec.json.encode(result))


if __name__ == "__main__":
    main()
