"""What feeds have said, and when their services may be asked again: files in a folder beside the state."""

import hashlib
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from overlay.config.schema import Signal
from overlay.config.signals import SERVICES, Kind
from overlay.files.writing import write_whole
from overlay.model.errors import Failure
from overlay.signals.points import Point

MOST_BYTES = 32 * 2**20
T = TypeVar("T")


class Record(Struct, frozen=True, kw_only=True):
    """All that is known of one feed."""

    points: tuple[Point, ...] = ()  # its past, and its own forecast
    fresh_at: float = 0.0  # when it last had a value for the present
    asked_at: float = 0.0
    failures: int = 0  # in a row
    error: str | None = None
    history_until: float = 0.0  # its history has been asked for up to here
    history_due_at: float = 0.0  # after a failure to get that

    def __post_init__(self) -> None:
        if not all(0 < p.start < p.end < 1e10 for p in self.points) or not 0 <= self.fresh_at < 1e10:
            raise ValueError("a time is out of range")
        if any(a.end > b.start for a, b in pairwise(self.points)):
            raise ValueError("its times are out of order")


class CacheError(Failure):
    pass


def endpoint(signal: Signal) -> str:
    return (signal.url or SERVICES[signal.feed or ""].url).rstrip("/")


def feed_name(kind: Kind, signal: Signal) -> str:
    """The same for all sites that ask the same question."""
    asker = (signal.user, signal.key_file) if signal.query else ()  # one Prometheus may serve several tenants
    return f"{signal.feed}-{kind}-{_digest(endpoint(signal), (signal.zone or '').upper(), signal.query, *asker)}"


def service_name(signal: Signal) -> str:
    """The same for all feeds that share a rate limit. Services count by address as well as by account."""
    return f"{signal.feed}-pause-{_digest(endpoint(signal))}"


def _digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:12]


class Cache:
    """Every call blocks."""

    def __init__(self, state_file: Path) -> None:
        self.folder = Path(f"{state_file.resolve()}.signals")

    def read(self, name: str, kind: type[T]) -> T | None:
        path = self.folder / f"{name}.json"
        try:
            with path.open("rb") as file:
                return msgspec.json.decode(file.read(MOST_BYTES), type=kind)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise CacheError(f"{path}: {error.strerror}. Check its permissions") from None
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise CacheError(f"{path} is damaged. The daemon replaces it") from None

    def write(self, name: str, content: object) -> None:
        try:
            write_whole(self.folder / f"{name}.json", msgspec.json.encode(content))
        except OSError as error:
            raise CacheError(f"{self.folder}: {error.strerror}. Check the disk and the folder's permissions") from None
