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

from overlay.sites.htcondor_messages import Remove, Call, Collect, Query, Rehearse, Result, Submit

# A schedd that says one of these has heard us out, and has kept nothing. Any other failure may have come after the commit.
REFUSAL = re.compile(r"Failed to (connect|create)|Unable to create|MAX_JOBS|SUBMIT_REQUIREMENT|[Ss]ubmit requirement")


def answer(call: Call) -> Result:
    import classad2
    import htcondor2

    try:
        location = _locate(htcondor2, call)
    except Exception as error:
        return Result(failure=f"cannot find the schedd: {error}")
    schedd = htcondor2.Schedd(location)
    match action := call.action:
        case Submit():
            try:
                made = schedd.submit(htcondor2.Submit(action.commands), spool=True)
            except Exception as error:
                return Result(failure=str(error), unsure=not REFUSAL.search(str(error)))
            schedd.spool(made)
            return Result(cluster=made.cluster())
        case Query():
            ads = schedd.query(action.constraint, list(action.attributes), opts=htcondor2.QueryOpt.DefaultMyJobsOnly)
            values = ({key: ad.eval(key) for key in action.attributes if key in ad} for ad in ads)
            return Result(jobs=[{k: v for k, v in job.items() if type(v) in (str, int, float, bool)} for job in values])
        case Remove():
            _remove(htcondor2, schedd, action.constraint)
        case Collect():
            if schedd.query(action.constraint, ["ClusterId"], limit=1):
                # The files go to the folder from which the job was submitted, which is gone.
                schedd.edit(action.constraint, "SUBMIT_Iwd", classad2.quote(os.getcwd()))  # noqa: PTH109
                with suppress(htcondor2.HTCondorException):  # a log is not worth a job that stays in the queue
                    schedd.retrieve(action.constraint)
                schedd.edit(action.constraint, "LeaveJobInQueue", "false")
                _remove(htcondor2, schedd, action.constraint)
        case Rehearse():
            htcondor2.ping(location, "WRITE")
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


def _remove(htcondor2: Any, schedd: Any, constraint: str) -> None:
    totals = schedd.act(htcondor2.JobAction.Remove, constraint, "ended by overlay")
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
