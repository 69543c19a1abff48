"""What was launched through a TARDIS adapter. An adapter cannot list its drones, and knows each only by its id."""

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from overlay.model.drone import Outcome
from overlay.sites.backend import SiteError


class Entry(Struct, frozen=True, kw_only=True):
    remote: int | str
    machine_type: str
    walltime_s: int
    launched_at: float
    status: str = "Booting"  # the adapter's last word
    waiting_at: float  # about when it was last known not to have started
    started_at: float | None = None
    ended_at: float | None = None
    outcome: Outcome | None = None
    cancelled: bool = False


class Ledger:
    """A file for each drone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self) -> dict[str, Entry]:
        entries = {}
        for file in self._folder.glob("*.json"):
            try:
                entries[file.stem] = msgspec.json.decode(file.read_bytes(), type=Entry)
            except FileNotFoundError:
                continue
            except (OSError, msgspec.DecodeError) as error:
                raise SiteError(f"cannot read {file}: {error}. Cancel that drone by hand, and remove it") from None
        return entries

    def write(self, name: str, entry: Entry) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with (draft := self._folder / f"{name}.new").open("wb") as file:
                file.write(msgspec.json.encode(entry))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._folder / f"{name}.json")
        except OSError as error:
            raise SiteError(f"cannot note {name}, which is {entry.remote}, in {self._folder}: {error}") from None

    def forget(self, name: str) -> None:
        (self._folder / f"{name}.json").unlink(missing_ok=True)
