"""One call to the pyslurm library, as a process of its own: JSON in, and a last line of JSON out.

The library holds the GIL while it waits for the controller, and ends its process if it dislikes slurm.conf.
"""

import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any


def submit(pyslurm: Any, description: dict[str, Any]) -> int:
    # Some releases first try the script's text as a file name, and fail on a long one. This file is only in memory.
    with os.fdopen(os.memfd_create("drone"), "w") as script:
        print(description["script"], file=script, flush=True)
        return int(pyslurm.JobSubmitDescription(**description | {"script": f"/dev/fd/{script.fileno()}"}).submit())


def jobs(pyslurm: Any, prefix: str) -> list[tuple[str, str, str, str, int, int]]:
    ours = (job for job in pyslurm.Jobs.load().values() if job.user_id == os.getuid())
    return [
        (job.name, str(job.id), job.state, job.state_reason or "", job.run_time, job.cpus)
        for job in ours
        if (job.name or "").startswith(prefix)
    ]


def cancel(pyslurm: Any, numbers: list[int], only_pending: bool, harmless: list[int]) -> None:
    if only_pending:
        # A job that is held cannot start between the look and the cancel.
        for number in numbers:
            with suppress(pyslurm.RPCError):
                pyslurm.Job(number).hold()  # with mode="user", the library follows a null pointer
        numbers = [job.id for job in pyslurm.Jobs.load().values() if job.id in numbers and job.state == "PENDING"]
    for number in numbers:
        try:
            pyslurm.Job(number).cancel()
        except pyslurm.RPCError as error:
            if error.errno not in harmless:
                raise


def time_limits(pyslurm: Any) -> dict[str, int | None]:
    """In seconds, by partition."""
    minutes = {each.name: each.max_time for each in pyslurm.Partitions.load().values()}
    return {name: 60 * most if isinstance(most, int) else None for name, most in minutes.items()}


def _main() -> None:
    name, *arguments = json.load(sys.stdin)
    pyslurm = import_module("pyslurm")
    calls: dict[str, Any] = {call.__name__: call for call in (submit, jobs, cancel, time_limits)}
    try:
        answer = {"result": calls[name](pyslurm, *arguments)}
    except pyslurm.RPCError as error:
        answer = {"error": str(error), "number": error.errno}
    print(f"\n{json.dumps(answer)}")


if __name__ == "__main__":
    _main()
