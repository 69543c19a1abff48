import gzip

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
        (gzip.compress(b"a" * 1001, mtime=0), "holds more than"),
        (b"a\n" * 11, "more than 10 lines"),
        (b"a\n" + b"b" * 101, "log:2: the line is longer than 100"),
    ],
)
def test_refusals(tmp_path, monkeypatch, data, message):
    for name, limit in {"MOST_BYTES": 1000, "MOST_LINES": 10, "LONGEST_LINE": 100}.items():
        monkeypatch.setattr(text, name, limit)
    (path := tmp_path / "log").write_bytes(data)
    with pytest.raises(BadInput, match=message), text.blaming(path, found := text.read_text(path)):
        list(found.lines())


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(BadInput, match="No such file"):
        text.read_text(tmp_path / "none")
    with pytest.raises(BadInput, match="Is a directory"):
        text.read_text(tmp_path)
