import pytest

from overlay.files import cells


@pytest.mark.parametrize(
    ("cell", "value"), [("1.234", 1.234), ("-12,5", -12.5), ("\u221212,5", -12.5), ("0,125", 0.125), ("1E+03", 1000)]
)
def test_numbers(cell, value):
    assert cells.number(cell, "x") == value


@pytest.mark.parametrize(
    ("cell", "message"),
    [("1,234", "Write 1.2340 or 1234"), ("1.234,5", "not a number"), ("5 s", "not a number"), ("nan", "finite")],
)
def test_doubtful_numbers_are_refused(cell, message):
    with pytest.raises(ValueError, match=message):
        cells.number(cell, "x")


@pytest.mark.parametrize(
    ("cell", "zoned"),
    [
        ("2024-03-01T00:00:00Z", True),
        ("2024-03-01t01:00+01:00", True),
        ("2024-03-01 00:00:00 UTC", True),
        ("1709251200", True),
        ("2024/03/01 00:00", False),
    ],
)
def test_times(cell, zoned):
    assert cells.instant(cell, "x") == (1709251200, zoned)


@pytest.mark.parametrize("cell", ["01/03/2024", "1.3.2024 00:00", "45352", "45352.5", "1709251200000", "0001-01-01"])
def test_doubtful_times_are_refused(cell):
    with pytest.raises(ValueError, match=cell):
        cells.instant(cell, "x")
