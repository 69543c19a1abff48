"""Each site's carbon intensity, now."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from overlay.config.schema import Config, Signal
from overlay.model.errors import BadInput
from overlay.model.wording import moment

# A file system that hangs holds up a cycle for no longer than this, and only once.
PATIENCE_S = 3
OUTDATED_S = 86400


class Carbon:
    def __init__(self) -> None:
        self._read: dict[Signal, tuple[object, Callable[[float], float], float]] = {}  # version, values, last time
        self._unreadable: dict[Signal, tuple[object, str]] = {}
        self._reading: asyncio.Task[None] | None = None

    async def refresh(self, config: Config) -> None:
        files = {site.carbon for site in config.sites.values() if isinstance(site.carbon, Signal) and site.carbon.file}
        if files and (self._reading is None or self._reading.done()):
            self._reading = asyncio.create_task(asyncio.to_thread(self._load_all, files))
            await asyncio.wait([self._reading], timeout=PATIENCE_S)

    def at(self, given: Signal | float | None, now: float) -> float:
        if isinstance(given, Signal):
            return self._read[given][1](now) if given in self._read else 0.0
        return given or 0.0

    def trouble(self, config: Config, now: float) -> str | None:
        for name, site in config.sites.items():
            if not isinstance(given := site.carbon, Signal):
                continue
            if given in self._unreadable:
                meanwhile = "what was last read holds" if given in self._read else "it counts as 0"
                return f"sites.{name}.carbon: {self._unreadable[given][1]}. Until then {meanwhile}"
            if given in self._read and (last_at := self._read[given][2]) < now - OUTDATED_S:
                return f"sites.{name}.carbon: {given.file} ends at {moment(last_at)}, and its last value holds"
        return None

    def _load_all(self, files: set[Signal]) -> None:
        for given in files:
            self._load(given)

    def _load(self, given: Signal) -> None:
        from overlay.signals.series import read_series  # needs numpy, which most commands can do without

        assert given.file and given.column
        version = _version(given.file)
        if (last := self._unreadable.get(given) or self._read.get(given)) and last[0] == version:
            return
        try:
            series = read_series(given.file, given.column)
        except BadInput as error:
            self._unreadable[given] = version, str(error).rstrip(".")
        else:
            self._read[given] = version, series.at, series.last_at
            self._unreadable.pop(given, None)


def _version(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
