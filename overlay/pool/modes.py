"""A job's reduced mode, as its owner writes it, and the attribute that tells the job which mode to run in."""

from contextlib import suppress

from classad2 import ClassAd

from overlay.model.mode import Mode, checked_mode
from overlay.pool import ads

ATTRIBUTES = ("OverlayReducedRuntime", "OverlayReducedQuality", "OverlayMinQuality")
CHOICE, FULL, REDUCED = "OverlayMode", "full", "reduced"


def mode_of(ad: ClassAd) -> Mode | str | None:
    """Text says what is wrong with it. None if the job declares none."""
    try:
        runtime, quality, least = values = tuple(_number(ad, name) for name in ATTRIBUTES)
        return None if values == (None, None, None) else checked_mode((runtime, quality, least), ATTRIBUTES)
    except ValueError as error:
        return str(error)


def reduced_runtime(ad: ClassAd) -> float | None:
    """Of a job that has started: None in the full mode, and else its share of that time, or 1 if that is unknown."""
    if ads.value(ad, CHOICE) != REDUCED:
        return None
    return mode.runtime if isinstance(mode := mode_of(ad), Mode) else 1.0


def _number(ad: ClassAd, name: str) -> float | None:
    if ads.source(ad, name) in ("", "undefined"):
        return None
    if isinstance(found := ads.value(ad, name), str):
        with suppress(ValueError):
            found = ads.plain(float(found))
    if (number := ads.as_number(found)) is None:
        raise ValueError(f"{name} is not a number. Write a share like 0.8")
    return number
