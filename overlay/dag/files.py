"""Opening only what a job's owner could read, and only if that cannot block."""

import io
import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from overlay.dag.limits import MOST_FILE_BYTES, PastLimit, Tally, Unreadable

# One text for all, so that nobody learns which of the daemon's private files exist.
CLOSED = "a file is missing, is not a regular file, or is not open to both the job's owner and overlay"


class Closed(Unreadable):
    pass


class Files:
    def __init__(self, owner: str) -> None:
        self.tally = Tally()
        self._uid = None
        with suppress(KeyError, ValueError):
            self._uid = pwd.getpwnam(owner).pw_uid
        self._searchable: dict[str, bool] = {}

    def read(self, path: str) -> str:
        with self._located(path) as handle:
            if not self._open_to_owner(handle, status := handle.stat()):
                raise Closed(CLOSED)
            if status.st_size > MOST_FILE_BYTES:
                raise PastLimit(f"a file holds more than {MOST_FILE_BYTES >> 20} MiB")
            self.tally.count("bytes", status.st_size)
            # Without O_NONBLOCK, a lease on the file would hold the call.
            with os.fdopen(os.open(handle, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                # The size keeps out a file that grows, and those of /proc, which claim to be empty.
                data = file.read(status.st_size) or b""
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()
        self.tally.count("lines", text.count("\n"))
        return text

    def offers(self, path: str) -> bool:
        with suppress(Closed), self._located(path) as handle:
            return self._open_to_owner(handle, handle.stat())
        return False

    def resolve(self, directory: str) -> str:
        """As a process that has changed to it would see it."""
        with self._located(directory) as handle:
            return str(handle.readlink())

    @contextmanager
    def _located(self, path: str) -> Iterator[Path]:
        """A name that stays with this very file. O_PATH does not open it, so no device or FIFO is woken."""
        self.tally.count("files")
        try:
            descriptor = os.open(path, os.O_PATH)
            try:
                yield Path(f"/proc/self/fd/{descriptor}")
            finally:
                os.close(descriptor)
        except (OSError, ValueError):
            raise Closed(CLOSED) from None

    def _open_to_owner(self, handle: Path, status: os.stat_result) -> bool:
        if not stat.S_ISREG(status.st_mode):
            return False
        if status.st_uid == self._uid:
            return True
        if not status.st_mode & stat.S_IROTH:
            return False
        # What is readable by all within a private directory is still private.
        path = handle.readlink()
        if (directory := str(path.parent)) not in self._searchable:
            self.tally.count("files", len(path.parents))
            self._searchable[directory] = all(
                above.st_uid == self._uid or above.st_mode & stat.S_IXOTH for above in map(Path.stat, path.parents)
            )
        return self._searchable[directory]


def join(directory: str, path: str) -> str:
    """Unlike pathlib, it keeps each `.`, as HTCondor does."""
    return path if path.startswith("/") else f"{directory}/{path}"
