"""A signal as one series in our units, for those who replay it."""

from pathlib import Path

from overlay.config.schema import Signal
from overlay.config.signals import Kind, scale
from overlay.model.errors import BadInput
from overlay.signals.cache import Cache, CacheError, Record, feed_name
from overlay.signals.series import Series, read_series


def signal_series(kind: Kind, given: Signal | float, state_file: Path) -> Series:
    """In g/kWh, per kWh or W. A feed gives the history that the daemon has cached, and is not called."""
    if not isinstance(given, Signal):
        return Series.constant(given)
    if given.file:
        return file_series(kind, given)
    cure = "Run the daemon until `overlay status` shows a value, or give a {file, column} instead"
    try:
        record = Cache(state_file).read(feed_name(kind, given), Record) or Record()
    except CacheError as error:
        raise BadInput(f"{error}. {cure}") from None
    if not (past := [point for point in record.points if point.start <= record.fresh_at]):
        raise BadInput(f"no history of {kind} from {given.feed} is cached beside {state_file}. {cure}")
    return Series([point.start for point in past], [point.value * scale(kind, given) for point in past])


def file_series(kind: Kind, signal: Signal) -> Series:
    assert signal.file and signal.column is not None
    series = read_series(signal.file, signal.column)
    if kind != "electricity" and series.values.min() < 0:
        raise BadInput(f"{signal.file} has a negative value in {signal.column}. Correct it")
    return Series(series.times, series.values * scale(kind, signal))
