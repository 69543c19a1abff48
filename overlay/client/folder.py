"""A run's folder, which holds all that is known of it, so that a new kernel can take it up."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from overlay.client.command import filled
from overlay.client.inputs import base_name
from overlay.model.errors import BadInput

STDOUT, STDERR = "job.stdout", "job.stderr"


class Manifest(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    serial: str  # on its jobs. A cluster's id may be given out again
    inputs: list[str]
    outputs: list[str]
    output_to: str | None

    def stored(self, index: int) -> list[str]:
        """The URLs of one job's outputs."""
        name, top = base_name(self.inputs[index]), (self.output_to or "").rstrip("/")
        return [f"{top}/{index}/{base_name(filled(output, name, index))}" for output in self.outputs]


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.description, self.events, self.cost = path / "jobs.sub", path / "events.log", path / "cost.json"
        self._manifest = path / "run.json"

    def results(self, index: int) -> Path:
        return self.path / "results" / str(index)

    @contextmanager
    def made(self) -> Iterator[None]:
        """Nothing is left if filling it fails."""
        try:
            self.path.mkdir(parents=True)
        except FileExistsError:
            cure = "Take that run up with client.attach" if self._manifest.exists() else "It must be a new folder"
            raise BadInput(f"{self.path} exists. {cure}, or choose another name.") from None
        except OSError as error:
            raise BadInput(f"Cannot make {self.path}: {error.strerror}. Choose another folder.") from None
        try:
            (self.path / "results").mkdir()
            yield
        except BaseException:
            shutil.rmtree(self.path)
            raise

    def save(self, manifest: Manifest) -> None:
        self._manifest.write_bytes(msgspec.json.encode(manifest))

    def load(self) -> Manifest:
        try:
            return msgspec.json.decode(self._manifest.read_bytes(), type=Manifest)
        except (OSError, msgspec.DecodeError) as error:
            raise BadInput(f"{self.path} holds no run ({error}). Give the `folder` of one that `map` made.") from None
