"""Scalars of the configuration, read from their text. YAML's own guesses (24:00:00, NO, 010) are never used."""

import math
import re
from datetime import UTC, datetime

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
MEGABYTES = {"m": 1, "g": 1024, "t": 1024**2}
KILOWATT_HOURS = {"wh": 0.001, "kwh": 1.0}
WATTS = {"w": 1.0, "kw": 1e3, "mw": 1e6}
SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
LONGEST_S = 10 * 365 * 86400
LARGEST = 10**12
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"
# A lone capital M could be months.
_TERM = rf"({_NUMBER}) *(m|(?i:[shdw]|(?:sec|second|min|minute|hr|hour|day|week)s?)) *"


def duration(text: str) -> int:
    """`90s`, `1h30m`, `1.5d`, or a batch system's `24:00:00` and `2-00:00:00`."""
    if clock := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9])", text):
        seconds = sum(float(part or 0) * size for part, size in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    elif re.fullmatch(rf"(?:{_TERM})+", text, re.ASCII):
        seconds = sum(float(n) * SECONDS[unit[0].lower()] for n, unit in re.findall(_TERM, text))
    elif re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text} has no unit. Write {text}s, {text}m or {text}h")
    elif re.fullmatch(r"[0-9]{1,5}:[0-9]{1,2}", text):
        first, second = text.split(":")
        raise ValueError(f"{text} could be hours or minutes. Write {first}h{second}m or {first}m{second}s")
    else:
        raise ValueError(f'"{text}" is not a duration. Write it like 90s, 10m, 1h30m or 2d')
    if not 1 <= seconds <= LONGEST_S:
        raise ValueError(f"{text} is out of range. Give at least 1s and at most ten years")
    return round(seconds)


def delay(text: str) -> int:
    """A duration, or none at all."""
    return 0 if re.fullmatch(r"0 *[smhd]?", text) else duration(text)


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


def energy(text: str) -> float:
    """In kWh. Not MWh, which only its capital tells from mWh."""
    if match := re.fullmatch(rf"({_NUMBER}) *(k?wh)", text, re.IGNORECASE | re.ASCII):
        return float(match[1]) * KILOWATT_HOURS[match[2].lower()]
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text} has no unit. Write {text}Wh or {text}kWh")
    raise ValueError(f'"{text}" is not an amount of energy. Write it like 500Wh or 1.5kWh')


def power(text: str) -> float:
    """In W. Only its capital tells a megawatt from a milliwatt."""
    if match := re.fullmatch(rf"({_NUMBER}) *([kKM]?[wW])", text):
        return float(match[1]) * WATTS[match[2].lower()]
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text} has no unit. Write {text}W or {text}kW")
    raise ValueError(f'"{text}" is not a power. Write it like 500W, 20kW or 1.5MW')


def switch(text: str) -> bool:
    if text.lower() not in SWITCHES:
        raise ValueError(f'"{text}" is neither on nor off. Write true or false')
    return SWITCHES[text.lower()]


def number(text: str) -> float:
    if re.fullmatch(r"0[0-9]+", text):
        raise ValueError(f"{text} is octal to some YAML tools. Remove the leading 0")
    try:
        value = float(text)
    except ValueError:
        cure = "Use a point for decimals, and no other separator" if "," in text else "Write it like 0.5, with no unit"
        raise ValueError(f'"{text}" is not a number. {cure}') from None
    if not math.isfinite(value) or not 0 <= value <= LARGEST:
        raise ValueError(f"{text} is out of range. Give a number from 0 to {LARGEST:.0e}")
    return value


def signed(text: str) -> float:
    return -number(text[1:]) if re.match(r"[-\u2212][0-9.]", text) else number(text)


def share(text: str) -> float:
    if (value := number(text)) > 1:
        raise ValueError(f"{text} is not a share. Give a number from 0 to 1, like 0.2 for 20%")
    return value


def speed(text: str) -> float:
    if not 0.001 <= (value := number(text)) <= 1000:
        raise ValueError(f"{text} is out of range. Give 0.001 to 1000, where 2 runs a job in half the usual time")
    return value


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9][0-9_]{0,11}(?<!_)(\.0)?", text) or "__" in text or number(text) > 10**9:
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
    except ValueError:
        raise ValueError(f'"{text}" is not a date. Write it like 2027-03-31') from None
    if not 1970 <= parsed.year <= 2999:
        raise ValueError(f"{text} is out of range. Give a year from 1970 to 2999")
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def attribute(text: str, quoted: bool) -> bool | int | float | str:
    """A ClassAd value: `true`, `false` and plain numbers are such unless quoted; everything else is a string."""
    if quoted:
        return text
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.(0|[0-9]{0,14}[1-9]))?", text):
        return float(text) if "." in text else int(text)
    if re.fullmatch(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
        raise ValueError(f"{text} could be a number or text. Quote it, or write it like 10 or 1.5, with no spare zero")
    return text
