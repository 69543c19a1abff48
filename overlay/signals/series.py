"""A step function of Unix time, and the CSV files that hold one in each column."""

import math
import threading
from bisect import bisect_right
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from overlay.files import cells
from overlay.files.table import Table
from overlay.files.text import Text, blaming, read_text
from overlay.model.errors import BadInput
from overlay.model.wording import moment, one_line

_TURNS: dict[Path, threading.Lock] = {}  # so that threads which read one file parse it once


class Series:
    """Each value holds from its time until the next. The first and the last also hold beyond the ends."""

    def __init__(self, times: ArrayLike, values: ArrayLike) -> None:
        self.times = np.array(times, dtype=np.float64)
        self.values = np.array(values, dtype=np.float64)
        steps = np.diff(self.times)
        if not self.times.size or self.times.shape != self.values.shape or not (steps > 0).all():
            raise ValueError("a series needs rising times, and one value for each")
        self._areas = np.concatenate([[0.0], np.cumsum(steps * self.values[:-1])])
        # Lists, because numpy takes several times longer to look up a single value.
        self._times: list[float] = self.times.tolist()
        self._values: list[float] = self.values.tolist()
        self.first_at: float = self._times[0]
        self.last_at: float = self._times[-1]

    @classmethod
    def constant(cls, value: float) -> Self:
        series = cls([0.0], [value])
        series.first_at, series.last_at = -math.inf, math.inf
        return series

    def at(self, time: float) -> float:
        return self._values[bisect_right(self._times, time, 1) - 1]

    def step_at(self, time: float) -> float:
        """When the value that holds at this time began."""
        return self._times[bisect_right(self._times, time, 1) - 1]

    def integral(self, starts: ArrayLike, ends: ArrayLike) -> NDArray[np.float64]:
        """Value times seconds, for each pair of a start and an end."""
        return self._area_until(ends) - self._area_until(starts)

    def covers(self, start: float, end: float) -> bool:
        return self.first_at <= start and end <= self.last_at

    def _area_until(self, times: ArrayLike) -> NDArray[np.float64]:
        until = np.asarray(times, dtype=np.float64)
        step = np.searchsorted(self.times[1:], until, "right")
        return np.asarray(self._areas[step] + (until - self.times[step]) * self.values[step])


def read_series(path: Path, column: str) -> Series:
    try:
        status = path.stat()
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Give the path of a file that you can read") from None
    with _TURNS.setdefault(path, threading.Lock()):
        text, table, rows = _parsed(path, (status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size))
    name = column.strip().lower()
    points: dict[float, float] = {}
    with blaming(path, text):
        text.line = table.header_line
        table.require(name, f"The columns are: {one_line(', '.join(table.columns))}")
        table.refuse_repeats([name])
        held, place = None, list(dict.fromkeys(table.columns)).index(name)
        for time, text.line, row in rows:
            if cell := row.split("\0", place + 1)[place]:
                held = table.number(cell, name)
            if held is not None and points.setdefault(time, held) != held:
                raise ValueError(f"{moment(time)} has two values. Remove one, or give each time its zone")
        text.line = 0
        if not points:
            raise ValueError(f"the column {cells.quoted(name)} has no values. Fill it, or choose another")
    return Series(list(points), list(points.values()))


@lru_cache(maxsize=4)
def _parsed(path: Path, version: object) -> tuple[Text, Table, list[tuple[float, int, str]]]:
    """The rows in order of time, with their lines. Several sites read one file, so it is kept until it changes."""
    text = read_text(path)
    rows = []
    with blaming(path, text):
        table = Table(text, known=("utc", "time", "timestamp", "date", "datetime"))
        clock = "utc" if "utc" in table.columns else table.columns[0]
        table.refuse_repeats([clock])
        for row in table.rows():
            time, zoned = cells.instant(row[clock], one_line(clock, 60) or "the first column")
            if not zoned and "utc" not in clock:
                raise ValueError(
                    f"{cells.quoted(row[clock])} has no time zone. Add one, like +01:00, or call the column utc"
                )
            rows.append((time, text.line, "\0".join(row.values())))  # far smaller than its cells
    return text, table, sorted(rows)
