"""A user's text file, gzipped or not, and the line at which reading it went wrong."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from overlay.model.errors import BadInput

MOST_BYTES = 256 * 2**20
MOST_SMALL_BYTES = 2**20  # of what is no log or table: credentials and weights
MOST_LINES = 10_000_000
LONGEST_LINE = 2**20
MOST_JSON_VALUES = 20_000_000
HEAD_LINES = 30
NOT_TEXT = "this is not UTF-8 text. Unpack the file, or save it as UTF-8"
TOO_LONG = "the line is longer than {:,} characters. Check that it is the right file"


class Text:
    def __init__(self, content: str) -> None:
        self.content = content
        self.line = 0  # the line that a fault is blamed on; 0 blames the whole file

    def lines(self) -> Iterator[str]:
        for number, match in enumerate(re.finditer(r".+\n?|\n", self.content), 1):
            self.line = number
            if len(line := match[0]) > LONGEST_LINE:
                raise ValueError(TOO_LONG.format(LONGEST_LINE))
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


def read_text(path: Path, most_bytes: int = MOST_BYTES) -> Text:
    text = Text("")
    with blaming(path, text):
        try:
            with path.open("rb") as file:
                source = file if file.seekable() else io.BytesIO(file.read(most_bytes + 1))
                size = _measured(_unzipped(source), text, most_bytes)
                text.content = io.TextIOWrapper(io.BytesIO(_unzipped(source).read(size)), "utf-8-sig").read()
        except UnicodeDecodeError as error:
            text.line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(NOT_TEXT) from None
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise ValueError("the gzip file is damaged or cut short. Copy it again") from None
        except OSError as error:
            raise ValueError(f"{error.strerror}. Give the path of a file that you can read") from None
        if not text.content or text.content.isspace():
            raise ValueError("the file is empty. Export it again")
    return text


def _unzipped(file: BinaryIO) -> BinaryIO | gzip.GzipFile:
    """From its start."""
    file.seek(0)
    is_zipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return gzip.GzipFile(fileobj=file) if is_zipped else file


def _measured(file: BinaryIO | gzip.GzipFile, text: Text, most_bytes: int) -> int:
    """Its size. It is read in pieces that are not kept, so that a refusal takes no memory."""
    size = feeds = returns = values = last_line = 0
    first = b""
    while piece := file.read(LONGEST_LINE):
        if b"\0" in piece:
            raise ValueError(NOT_TEXT)
        if (size := size + len(piece)) > most_bytes:
            is_table = most_bytes > MOST_SMALL_BYTES
            cure = "Export a shorter period, or fewer columns" if is_table else "Check that it is the right file"
            raise ValueError(f"the file holds more than {most_bytes >> 20} MiB. {cure}")
        feeds, returns = feeds + piece.count(b"\n"), returns + piece.count(b"\r")
        if max(feeds, returns) > MOST_LINES:
            raise ValueError(f"the file has more than {MOST_LINES:,} lines. Export a shorter period")
        if (first := first or piece.lstrip(b"\xef\xbb\xbf \t\r\n")[:1]) in (b"{", b"["):
            if (values := values + sum(map(piece.count, b",[{"))) > MOST_JSON_VALUES:
                raise ValueError(f"the JSON has more than {MOST_JSON_VALUES:,} values. Export a shorter period")
            continue
        end = max(piece.rfind(b"\n"), piece.rfind(b"\r"))
        last_line = len(piece) - end + (last_line if end < 0 else 0)
        if last_line > 5 * LONGEST_LINE:  # in any characters. `Text.lines` counts those
            text.line = max(feeds, returns) + 1
            raise ValueError(TOO_LONG.format(LONGEST_LINE))
    return size
