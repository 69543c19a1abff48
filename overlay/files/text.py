"""A user's text file, gzipped or not, and the line at which reading it went wrong."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from overlay.model.errors import BadInput

MOST_BYTES = 256 * 2**20
MOST_LINES = 10_000_000
LONGEST_LINE = 2**20
HEAD_LINES = 30
NOT_TEXT = "this is not UTF-8 text. Unpack the file, or save it as UTF-8"


class Text:
    def __init__(self, content: str) -> None:
        self.content = content
        self.line = 0  # the line that a fault is blamed on; 0 blames the whole file

    def lines(self) -> Iterator[str]:
        for number, match in enumerate(re.finditer(r".+\n?|\n", self.content), 1):
            self.line = number
            if len(line := match[0]) > LONGEST_LINE:
                raise ValueError(
                    f"the line is longer than {LONGEST_LINE:,} characters. Check that it is the right file"
                )
            yield line
        self.line = 0

    def head(self) -> list[tuple[int, str]]:
        """The first lines that are not blank, with their numbers."""
        head = list(islice(((self.line, line) for line in self.lines() if not line.isspace()), HEAD_LINES))
        self.line = 0
        return head


@contextmanager
def blaming(path: Path, text: Text) -> Iterator[None]:
    """Turn a ValueError, which names cause and cure, into a BadInput that also names file and line."""
    try:
        yield
    except ValueError as error:
        raise BadInput(f"{path}:{text.line}: {error}" if text.line else f"{path}: {error}") from None


def read_text(path: Path) -> Text:
    text = Text("")
    with blaming(path, text):
        try:
            text.content = io.TextIOWrapper(io.BytesIO(_unzipped(path)), "utf-8-sig").read()
        except UnicodeDecodeError as error:
            text.line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(NOT_TEXT) from None
        if "\0" in text.content:
            raise ValueError(NOT_TEXT)
        if text.content.count("\n") > MOST_LINES:
            raise ValueError(f"the file has more than {MOST_LINES:,} lines. Export a shorter period")
        if not text.content or text.content.isspace():
            raise ValueError("the file is empty. Export it again")
    return text


def _unzipped(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file).read(MOST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ValueError("the gzip file is damaged or cut short. Copy it again") from None
    except OSError as error:
        raise ValueError(f"{error.strerror}. Give the path of a file that you can read") from None
    if len(data) > MOST_BYTES:
        raise ValueError(f"the file holds more than {MOST_BYTES >> 20} MiB. Export a shorter period, or fewer columns")
    return data
