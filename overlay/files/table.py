"""A table with a header, as programs print it and spreadsheets save it."""

import csv
import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from itertools import islice

from overlay.files import cells
from overlay.files.text import Text
from overlay.model.wording import counted

DELIMITERS = ",;\t|"
MOST_COLUMNS = 10_000
_DECIMAL_POINT = re.compile(r'[;"\n] *[-\u2212]?(?:0\.\d+|\d+\.(?:\d\d?|\d{4,})|\d{4,}\.\d+) *(?:[;"\n]|$)')


class Table:
    """Column names are in lower case. The header is the early line with most `known` names: a title may come first."""

    def __init__(self, text: Text, known: Collection[str]) -> None:
        self._text = text
        candidates = (
            (number, delimiter, line, [_bare(name) for name in line.split(delimiter, MOST_COLUMNS)])
            for number, line in text.head()
            for delimiter in DELIMITERS
        )
        self.header_line, self._delimiter, header, _ = max(
            candidates, key=lambda c: (sum(map(bool, c[3])) > 1, len(set(c[3]).intersection(known)))
        )
        # sacct quotes nothing, so a quotation mark in a job's name is only a character.
        self._quotes = self._delimiter != "|" or '"' in header
        text.line = self.header_line
        self.columns = [name.lower() for name in next(self._split(iter([header]), self.header_line))]
        if len(self.columns) > MOST_COLUMNS:
            raise ValueError(f"the header has more than {MOST_COLUMNS:,} columns. Check that it is the right file")
        # Where cells end in semicolons, 1.234 is often a thousand and more.
        self._point_is_sure = self._delimiter != ";" or bool(_DECIMAL_POINT.search(text.content))

    def require(self, name: str, cure: str) -> None:
        if name not in self.columns:
            near = get_close_matches(name, self.columns, 1)
            hint = f" Did you mean {cells.quoted(near[0])}?" if near else ""
            raise ValueError(f"there is no column {cells.quoted(name)}.{hint} {cure}")

    def refuse_repeats(self, names: Collection[str]) -> None:
        for name in names:
            if self.columns.count(name) > 1:
                raise ValueError(f"two columns are called {cells.quoted(name)}. Remove or rename one")

    def number(self, cell: str, name: str) -> float:
        if not self._point_is_sure and cells.GROUPED.fullmatch(cell):
            raise cells.ambiguous(cell, name)
        return cells.number(cell, name)

    def rows(self, free_text: str | None = None) -> Iterator[dict[str, str]]:
        """`free_text` names a column whose cells may hold the delimiter unquoted."""
        width = len(self.columns)
        named = max((i + 1 for i, name in enumerate(self.columns) if name), default=0)
        for row in self._split(islice(self._text.lines(), self.header_line, None), self.header_line + 1):
            # Exports that were joined end to end repeat their header.
            if not any(row) or (row[0].lower() == self.columns[0] and [c.lower() for c in row] == self.columns):
                continue
            if len(row) > width and not self._quotes and free_text in self.columns:
                start = self.columns.index(free_text)
                end = start + len(row) - width + 1
                row[start:end] = [self._delimiter.join(row[start:end])]
            if len(row) < named or any(row[width:]):
                raise ValueError(
                    f"the row has {counted(len(row), 'cell')} and the header {width}. Give each column one cell,"
                    f" and put quotation marks around a cell that holds {self._delimiter!r}"
                )
            yield dict(zip(self.columns, row, strict=False))

    def _split(self, lines: Iterator[str], next_line: int) -> Iterator[list[str]]:
        mark = '"' if self._quotes else None
        try:
            for row in csv.reader(lines, delimiter=self._delimiter, quotechar=mark, skipinitialspace=True, strict=True):
                next_line = self._text.line + 1
                yield list(map(str.strip, row))
        except csv.Error as error:
            self._text.line = next_line  # an open quotation mark swallows the lines after it
            raise ValueError(f"the row cannot be split ({error}). Look for a stray quotation mark") from None


def _bare(name: str) -> str:
    return name.strip().strip('"').strip().lower()
