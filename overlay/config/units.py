"""Scalars of the configuration, read from their text. YAML's own guesses (24:00:00, NO, 010) are never used."""

import math
import re
from datetime import UTC, datetime

SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
MEGABYTES = {"m": 1, "g": 1024, "t": 1024**2}
LONGEST_S = 10 * 365 * 86400
LARGEST = 10**12
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"


def duration(text: str) -> int:
    """`90s`, `1h30m`, `1.5d`, or a batch system's `24:00:00` and `2-00:00:00`."""
    compact = text.replace(" ", "")
    if clock := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9])", compact):
        seconds = float(
            sum(int(part or 0) * size for part, size in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
        )
    elif re.fullmatch(rf"(?:{_NUMBER}(?:sec|min|[smhdwSHDW]))+", compact) and not re.search(r"[0-9] +[0-9]", text):
        seconds = sum(float(n) * SECONDS[unit] for n, unit in re.findall(rf"({_NUMBER})([a-z]+)", compact.lower()))
    elif re.fullmatch(_NUMBER, compact):
        raise ValueError(f"{text} has no unit. Write {text}s, {text}m or {text}h")
    elif re.fullmatch(r"[0-9]+:[0-9]+", compact):
        first, second = compact.split(":")
        raise ValueError(f"{text} could be hours or minutes. Write {first}h{second}m or {first}m{second}s")
    else:
        raise ValueError(f'"{text}" is not a duration. Write it like 90s, 10m, 1h30m or 2d')
    if not 1 <= seconds <= LONGEST_S:
        raise ValueError(f"{text} is out of range. Give at least 1s and at most ten years")
    return round(seconds)


def size(text: str) -> int:
    """In MiB. As in HTCondor and Slurm, G and GB mean GiB: a shape of 8GB must hold a job that asks for 8GB."""
    match = re.fullmatch(rf"({_NUMBER}) *([mgt])(?:i?b|i)?", text, re.IGNORECASE)
    if not match:
        if re.fullmatch(_NUMBER, text):
            raise ValueError(f"{text} has no unit. Write {text}MiB or {text}GiB")
        raise ValueError(f'"{text}" is not a size. Write it like 512MiB, 8GiB or 1.5TiB')
    megabytes = int(float(match[1]) * MEGABYTES[match[2].lower()])
    if not 1 <= megabytes <= LARGEST:
        raise ValueError(f"{text} is out of range. Give between 1MiB and {LARGEST // 1024**2}TiB")
    return megabytes


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        cure = "Use a point for decimals, and no other separator" if "," in text else "Write it like 0.5, with no unit"
        raise ValueError(f'"{text}" is not a number. {cure}') from None
    if not math.isfinite(value) or not 0 <= value <= LARGEST:
        raise ValueError(f"{text} is out of range. Give a number from 0 to {LARGEST:.0e}")
    return value


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9][0-9_]{0,11}(?<!_)(\.0)?", text) or number(text) > 10**9:
        raise ValueError(f'"{text}" is not a count. Write a whole number from 0 to 1000000000, with no unit')
    return int(number(text))


def positive(text: str) -> int:
    if not (value := count(text)):
        raise ValueError("0 is too few. Give at least 1")
    return value


def instant(text: str) -> float:
    """Unix time of an ISO date or time, in UTC unless it says otherwise."""
    try:
        parsed = datetime.fromisoformat(text)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except ValueError:
        raise ValueError(f'"{text}" is not a date. Write it like 2027-03-31') from None


def attribute(text: str, quoted: bool) -> bool | int | float | str:
    """A ClassAd value: `true`, `false` and plain numbers are such unless quoted; everything else is a string."""
    if quoted:
        return text
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not re.fullmatch(rf"-?{_NUMBER}", text):
        return text
    value = float(text) if "." in text else int(text)
    if str(value) != text:
        raise ValueError(f'{text} could be a number or text. Write {value} or "{text}"')
    return value
