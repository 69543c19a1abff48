"""What the back end `htcondor` and the process that makes its calls say to each other."""

from typing import Any

from msgspec import Struct, field


class Submit(Struct, frozen=True, tag=True):
    commands: dict[str, str]


class Rehearse(Struct, frozen=True, tag=True):
    commands: dict[str, str]


class Query(Struct, frozen=True, tag=True):
    constraint: str
    attributes: tuple[str, ...]


class Remove(Struct, frozen=True, tag=True):
    constraint: str


class Collect(Struct, frozen=True, tag=True):
    """Fetch these jobs' output into the folder, and take them out of the queue."""

    constraint: str


Action = Submit | Rehearse | Query | Remove | Collect


class Call(Struct, frozen=True, kw_only=True):
    collector: str | None
    schedd: str | None
    folder: str
    environment: dict[str, str]
    action: Action


class Result(Struct, frozen=True, kw_only=True):
    failure: str | None = None
    unsure: bool = False
    full: bool = False
    cluster: int = 0
    jobs: list[dict[str, Any]] = field(default_factory=list)
