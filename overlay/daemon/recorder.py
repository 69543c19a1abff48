"""Keeping the daemon's snapshots, a line each, for `overlay simulate --replay`."""

from pathlib import Path

import msgspec

from overlay.model.snapshot import MOST_BYTES, Snapshot


def record(path: Path, snapshot: Snapshot) -> str | None:
    """Returns why it could not: that must not stop the planning. The file is opened anew, so it can be rotated."""
    line = msgspec.json.encode(snapshot) + b"\n"
    try:
        with path.open("ab", buffering=0) as file:
            if (size := file.tell()) + len(line) > MOST_BYTES:
                return f"{path} is as large as a replay can take, so recording has stopped. Move it away"
            if file.write(line) < len(line):
                file.truncate(size)
                return f"cannot record to {path}: the disk is full"
    except OSError as error:
        return f"cannot record to {path}: {error.strerror}"
    return None
