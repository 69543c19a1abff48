import pytest

from overlay.config.units import attribute, count, duration, instant, number, size


def unquoted(text):
    return attribute(text, quoted=False)


RIGHT = {
    duration: {"90s": 90, "1h30m": 5400, "1h 30min": 5400, "1.5d": 129600, "2w": 1209600, "2 Hours": 7200, "1H": 3600}
    | {"24:00:00": 86400, "2-01:00:30": 176430},
    size: {"512MiB": 512, "8GiB": 8192, "8GB": 8192, "8 g": 8192, "8Gi": 8192, "1.5TiB": 1572864},
    number: {"0": 0.0, "0.010": 0.01, "2e6": 2e6, "2_000": 2000.0},
    count: {"0": 0, "10": 10, "1_024": 1024, "4.0": 4},
    instant: {"2027-01-01": 1798761600.0, "2027-01-01T02:00+02:00": 1798761600.0},
    unquoted: {"True": True, "false": False, "NO": "NO", "-8": -8, "8.0": 8.0, "0.00001": 1e-5, "1.2.3": "1.2.3"},
}
WRONG = {
    duration: ["90", "1:30", "0s", "-1h", "1M", "10ms", "1 month", "1h30", "1 0m", "2 00:00:00", "1:60:00", "999w"],
    size: ["8", "8KB", "8h", "0GB", "1,5GB", "-1GB"],
    number: ["0,01", "-1", "nan", "inf", "$5", "010"],
    count: ["1.5", "1.000", "010", "0x10", "1__0", "1k", "9999999999"],
    instant: ["01/02/2027", "2027-02-30", "9999-12-31T23:00-05:00"],
    unquoted: ["1.10", "007", "1e5"],
}


@pytest.mark.parametrize(("read", "text"), [(read, text) for read in RIGHT for text in RIGHT[read]])
def test_value(read, text):
    assert repr(read(text)) == repr(RIGHT[read][text])


@pytest.mark.parametrize(("read", "text"), [(read, text) for read in WRONG for text in WRONG[read]])
def test_refusal_has_a_cure(read, text):
    with pytest.raises(ValueError, match=r"\. [A-Z]"):
        read(text)
