import gzip

import pytest

from overlay.model.errors import BadInput
from overlay.signals import series
from overlay.signals.series import Series, read_series

START = 1709251200
SAMPLE = """\
utc,north,south
2024-03-01T00:00:00Z,100.5,
2024-03-01T01:00:00Z,,7
2024-03-01T02:00:00Z,-20.25,8
"""


def read(folder, content, column="north"):
    (path := folder / "grid.csv").write_text(content)
    return read_series(path, column)


def test_a_value_holds_until_the_next_and_beyond_the_ends():
    steps = Series([10, 20, 40], [1, 2, -3])
    assert [steps.at(time) for time in (0, 10, 19.9, 20, 40, 99)] == [1, 1, 1, 2, -3, -3]
    assert steps.integral([0, 15, 20, 30], [5, 25, 20, 50]).tolist() == [5, 15, 0, -10]
    assert steps.integral([], []).size == 0
    assert steps.covers(10, 40) and not steps.covers(9, 40) and not steps.covers(10, 41)


def test_a_constant_covers_all_time():
    constant = Series.constant(4)
    assert constant.at(START) == 4
    assert constant.integral([START], [START + 10]).tolist() == [40]
    assert constant.covers(-1, START)


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE,
        "\ufeff" + SAMPLE.upper().replace("\n", "\r\n,,\r\n"),
        "Grid, by hour\n\n" + SAMPLE.replace(",", ";").replace(".", ","),
        SAMPLE.replace("utc", "hour"),
        SAMPLE.replace("Z", ""),
        "\n".join(SAMPLE.splitlines()[i] for i in (0, 3, 2, 1)),
    ],
)
def test_a_file_however_it_was_saved(tmp_path, content):
    north, south = read(tmp_path, content), read(tmp_path, content, "South")
    assert (north.first_at, north.last_at, north.values.tolist()) == (START, START + 7200, [100.5, 100.5, -20.25])
    assert (south.first_at, south.values.tolist()) == (START + 3600, [7, 8])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SAMPLE.replace("north", "nord h"), ':1: there is no column "north". Did you mean "nord h"'),
        (SAMPLE.replace("south", "North"), ":1: two columns"),
        (SAMPLE.replace("-20.25", "low"), ':4: north: "low" is not a number'),
        (SAMPLE.replace("T02", "T00"), ":4: 2024-03-01 00:00:00 UTC has two values"),
        (SAMPLE.replace("utc", "time").replace("Z", ""), ":2: .* has no time zone"),
        ("utc;north\n2024-03-01;1.234\n", ":2: .* decimals or thousands"),
        ("utc;north\n2024-03-01;\u22121.234\n", ":2: .* decimals or thousands"),
        ("utc,north\n2024-03-01,1,5\n", ":2: the row has 3 cells"),
        ("utc,north\n2024-03-01,\n", "has no values"),
    ],
)
def test_faults(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, content)


def test_a_file_is_parsed_again_only_when_it_changes(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(series, "read_text", lambda *given, real=series.read_text: opened.append(given) or real(*given))
    (path := tmp_path / "grid.csv.gz").write_bytes(gzip.compress(SAMPLE.encode()))
    assert [read_series(path, column).at(START + 7200) for column in ("north", "south")] == [-20.25, 8]
    assert len(opened) == 1
    path.write_text(SAMPLE.replace(",8", ",9"))
    assert read_series(path, "south").at(START + 7200) == 9


def test_years_of_hours_in_hundreds_of_columns(tmp_path):
    cells = "".join(f",{n}" for n in range(300))
    rows = [f"{1_600_000_000 + 3600 * hour}{cells}" for hour in range(4 * 8766)]
    (file := tmp_path / "zones.csv").write_text("\n".join([f"utc{cells.replace(',', ',zone')}", *rows]))
    assert read_series(file, "zone299").values.tolist() == [299] * len(rows)
