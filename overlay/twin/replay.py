"""Recorded snapshots, put before another policy. Its plans change nothing, so each is judged by itself."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from overlay.files.text import blaming, read_text
from overlay.model.plan import Plan
from overlay.model.site import shape_key
from overlay.model.snapshot import PolicySettings, Snapshot, checked
from overlay.model.wording import one_line
from overlay.policy.decide import decide
from overlay.policy.registry import is_policy

CONTENT = re.compile(r"\S")


class Decision(Struct, frozen=True, omit_defaults=True):
    policy: str
    launches: dict[str, int]  # by shape key
    money_per_hour: float  # of those launches
    retired: list[str]
    failure: str | None = None  # why the default policy made it instead


class Comparison(Struct, frozen=True):
    now: float
    waiting_jobs: int
    recorded: Decision
    other: Decision

    @property
    def differs(self) -> bool:
        return (self.recorded.launches, self.recorded.retired) != (self.other.launches, self.other.retired)


def replay(path: Path, policy: PolicySettings) -> Iterator[Comparison]:
    memory: dict[str, float] = {}
    for snapshot in read_snapshots(path):
        other = replace(snapshot, policy=policy, memory=memory)
        memory = (plan := decide(other)).memory
        waiting = sum(job.count for job in snapshot.jobs)
        yield Comparison(snapshot.now, waiting, _decision(snapshot, decide(snapshot)), _decision(other, plan))


def read_snapshots(path: Path) -> Iterator[Snapshot]:
    """One after another in a file, as `overlay run --record` and `overlay snapshot >>FILE` write them."""
    text, decoder, done = read_text(path), json.JSONDecoder(), 0
    text.line = 1
    with blaming(path, text):
        while found := CONTENT.search(text.content, done):
            text.line += text.content.count("\n", done, found.start())
            try:
                value, done = decoder.raw_decode(text.content, found.start())
                snapshot = checked(value)
            except (ValueError, RecursionError, msgspec.ValidationError) as error:
                raise ValueError(f"no whole snapshot starts here: {one_line(str(error))}. Remove it") from None
            if not is_policy(snapshot.policy.name):
                raise ValueError("the snapshot was planned by a policy that this overlay does not have. Upgrade it")
            yield snapshot
            text.line += text.content.count("\n", found.start(), done)


def _decision(snapshot: Snapshot, plan: Plan) -> Decision:
    launches = Counter(shape_key(launch.site, launch.shape) for launch in plan.launches)
    money = sum(
        launches[shape.key] * shape.held_cores * shape.price for site in snapshot.sites for shape in site.shapes
    )
    retired = sorted(step.drone for step in (*plan.cancels, *plan.drains))
    return Decision(snapshot.policy.name, dict(launches), money, retired, plan.failure)
