"""The file beside the state that holds the trained models."""

import stat
from pathlib import Path

from overlay.files.writing import write_whole
from overlay.store.store import StoreError

MOST_BYTES = 256 * 2**20


class ModelFile:
    def __init__(self, state: Path) -> None:
        self.path = Path(f"{state.resolve()}.model")

    def version(self) -> tuple[int, ...] | None:
        """Changes whenever the file does. None if there is none."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns, status.st_size

    def read(self) -> bytes | None:
        """None if there is none. Raises ValueError with the cause."""
        try:
            if not stat.S_ISREG((status := self.path.stat()).st_mode) or status.st_size > MOST_BYTES:
                raise ValueError("it is not a file of models")
            return self.path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ValueError(error.strerror) from None

    def write(self, data: bytes) -> None:
        try:
            write_whole(self.path, data)
        except OSError as error:
            raise StoreError(f"cannot write {self.path}: {error.strerror}. Check the disk and its folder") from None
