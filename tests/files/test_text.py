import gzip
import os
from pathlib import Path

import pytest

from overlay.files import text
from overlay.model.errors import BadInput


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b" \n", "log: the file is empty"),
        (b"a\nb\nM\xfcller\n", "log:3: this is not UTF-8"),
        ("a".encode("utf-16-le"), "log: this is not UTF-8"),
        (gzip.compress(b"abc", mtime=0)[:-6], "damaged or cut short"),
        (gzip.compress(b"[" + b"a" * 1000, mtime=0), "holds more than"),
        (b"a\n" * 11, "more than 10 lines"),
        (b"a\r" * 11, "more than 10 lines"),
        (b"\xef\xbb\xbf [" + b"[]," * 5, "more than 10 values"),
        (b"a\n" + b"b" * 900, "log:2: the line is longer than 100"),
        (b"a\n" + b"b" * 101, "log:2: the line is longer than 100"),
    ],
)
def test_refusals(tmp_path, monkeypatch, data, message):
    for name, limit in {"MOST_LINES": 10, "MOST_JSON_VALUES": 10, "LONGEST_LINE": 100}.items():
        monkeypatch.setattr(text, name, limit)
    (path := tmp_path / "log").write_bytes(data)
    with pytest.raises(BadInput, match=message), text.blaming(path, found := text.read_text(path, 1000)):
        list(found.lines())


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(BadInput, match="No such file"):
        text.read_text(tmp_path / "none")
    with pytest.raises(BadInput, match="Is a directory"):
        text.read_text(tmp_path)


def test_a_pipe_is_read_like_a_file():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(b"a\r\nb"))
    os.close(writing)
    assert text.read_text(Path(f"/dev/fd/{reading}")).content == "a\nb"
    os.close(reading)
