"""One configured file or feed, followed over time. All that is slow happens off the event loop."""

from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from overlay.config.schema import Signal
from overlay.config.signals import Kind, is_marginal, stale_s
from overlay.model.errors import BadInput
from overlay.model.signal import Curve
from overlay.model.wording import moment, one_line
from overlay.predict.forecast import Forecaster
from overlay.signals.cache import Cache, CacheError, Record, feed_name
from overlay.signals.known import Guess, Known
from overlay.signals.threads import off_loop


class Reading(Struct, frozen=True, kw_only=True):
    """A signal at one moment."""

    value: float  # in g/kWh, per kWh or W
    source: str
    state: Literal["ok", "dead", "unknown"] = "ok"  # `unknown` has never given a value, so `value` stands in
    age_s: float | None = None
    marginal: bool = False
    known_until: float | None = None  # where the file's future rows, or the feed's own forecast, end
    forecast: Literal["none", "source", "overlay", "both"] = "none"
    warning: str | None = None


class Track:
    def __init__(self, kind: Kind, signal: Signal) -> None:
        self.kind, self.signal = kind, signal
        self._known: Known | None = None
        self._trouble: str | None = None
        self._version: object = ()
        self._edition: object = None  # changes when a new forecast of our own is worth its time
        self._forecaster = Forecaster()
        self._guess: Guess | None = None
        self._guessed_for: object = None
        self._guess_trouble: str | None = None

    def read(self, cache: Cache) -> None:
        """Blocks. A file that has not changed is not read again."""
        try:
            if self.signal.file is None:
                self.take(cache.read(feed_name(self.kind, self.signal), Record) or Record())
            elif (version := _version(self.signal.file)) != self._version:
                self._version = version
                self._known, self._trouble = Known.of_file(self.kind, self.signal), None
                self._edition = version
        except (BadInput, CacheError) as error:
            self._trouble = str(error)

    def take(self, record: Record, cache_trouble: str | None = None) -> None:
        if record is not self._version and record.points:
            self._known = Known.of_feed(self.kind, self.signal, record)
        self._version, self._edition = record, record.history_until
        self._trouble = f"{self.signal.feed}: {record.error}" if record.error else cache_trouble

    async def forecast(self, now: float) -> None:
        """Make our own, if one is needed and the hour or the data have changed."""
        if (known := self._known) is None or self._is_dead(known, now) or not (hour := known.first_unknown_hour(now)):
            self._guess_trouble = None
        elif (occasion := (hour, self._edition)) != self._guessed_for:
            self._guessed_for = occasion
            try:
                self._guess, self._guess_trouble = await off_loop(known.guess, self._forecaster, hour), None
            except Exception as error:  # what is known still counts
                self._guess, self._guess_trouble = None, f"forecasting it failed: {one_line(repr(error))}"

    def reading(self, now: float) -> Reading:
        signal, known, trouble = self.signal, self._known, self._trouble or self._guess_trouble
        reading = partial(Reading, source=source_of(signal), marginal=is_marginal(signal))
        if known is None:
            value = signal.fallback_w or 0.0
            meanwhile = (
                f"its cap is {value:g} W" if self.kind == "power" else "it counts as worse than any other site's"
            )
            cause = trouble or f"{signal.feed or signal.file} has given no value yet"
            return reading(value=value, state="unknown", warning=f"{cause}. Meanwhile {meanwhile}")
        if self._is_dead(known, now):
            # A price for the day ahead is no guess, so it outlives its feed.
            value, meanwhile = known.series.at(now if self.kind == "electricity" else known.fresh_at), "last value"
            if signal.fallback_w is not None:
                value, meanwhile = signal.fallback_w, "fallback"
            cause = f"{signal.file} ends at" if signal.file else f"{signal.feed} has had no fresh value since"
            warning = f"{cause} {moment(known.fresh_at)}, and its {meanwhile} holds" + (
                f". {trouble}" if trouble else ""
            )
            return reading(value=value, state="dead", age_s=now - known.fresh_at, warning=warning)
        has_future, is_guessed = known.series.last_at > now, known.first_unknown_hour(now) and not self._guess_trouble
        return reading(
            value=known.series.at(now),
            age_s=max(0.0, now - (known.series.step_at(now) if signal.file else known.fresh_at)),
            known_until=float(known.ends[-1]) if has_future else None,
            forecast=("both" if has_future else "overlay") if is_guessed else "source" if has_future else "none",
            warning=trouble and f"{trouble}. Meanwhile what was last read holds",
        )

    def curve(self, now: float, ahead_s: float) -> Curve | None:
        known = self._known
        return None if known is None or self._is_dead(known, now) else known.curve(now, ahead_s, self._guess)

    def _is_dead(self, known: Known, now: float) -> bool:
        return now - known.fresh_at > stale_s(self.signal)


def source_of(signal: Signal) -> str:
    return f"{signal.file.name}: {signal.column}" if signal.file else f"{signal.feed} {signal.zone or ''}".strip()


def _version(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
