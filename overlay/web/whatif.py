"""The process that makes what-if plans. It is given a snapshot and nothing else, so it can change nothing."""

import json
import os
import resource
import signal
import struct
import sys
from contextlib import suppress

import msgspec

from overlay.model.snapshot import checked
from overlay.policy.decide import decide
from overlay.policy.registry import is_policy, policy_names

HEADER = struct.Struct("!II")  # the sizes of the policy and the snapshot; or a status and the size of the reply
MOST_CPU_S = 60
MOST_MEMORY = 4 * 2**30
MOST_DEPTH = 16
TOO_DEEP = f"it is nested more than {MOST_DEPTH} deep"


def answer(policy: bytes, body: bytes) -> tuple[int, bytes]:
    try:
        if _is_too_deep(given := json.loads(body)):
            raise RecursionError
        snapshot = checked({"policy": json.loads(policy)} | given if isinstance(given, dict) else given)
        if not is_policy(snapshot.policy.name):
            raise ValueError(f"its policy is none of {', '.join(policy_names())}")
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = TOO_DEEP if isinstance(error, RecursionError) else str(error)[:400]
        return 400, f"Not a snapshot: {cause}. Start from GET /api/v1/snapshot.".encode(errors="replace")
    try:
        return 200, msgspec.json.encode(decide(snapshot))
    except Exception as error:  # a policy trusts its snapshot, and this one may hold any numbers
        cause = repr(error)[:400]
        return 422, f"The policy cannot plan this snapshot: {cause}. Check what was edited.".encode(errors="replace")


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MOST_DEPTH):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
    return any(isinstance(inner, dict | list) for inner in level)


def main() -> None:
    with suppress(OSError, ValueError):  # the limit may be lower already
        os.nice(10)
        resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    while header := source.read(HEADER.size):
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_S)  # which ends the process, also if the daemon has died
        status, reply = answer(*map(source.read, HEADER.unpack(header)))
        sink.write(HEADER.pack(status, len(reply)) + reply)
        sink.flush()


if __name__ == "__main__":
    main()
