"""Single values, read from their text. Each fault is a ValueError that names the column, the cause and the cure."""

import re
from datetime import UTC, datetime

from overlay.model.wording import one_line

LARGEST = 1e15
GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


def quoted(cell: str) -> str:
    return f'"{one_line(cell, 60)}"'


def number(cell: str, name: str) -> float:
    try:
        value = float(cell)
    except ValueError:
        if cell.startswith("\u2212"):  # the minus sign of some locales
            return number(f"-{cell[1:]}", name)
        if GROUPED.fullmatch(cell):
            raise ambiguous(cell, name) from None
        if not re.fullmatch(r"[-+]?\d+,\d+", cell):
            raise ValueError(
                f"{name}: {quoted(cell)} is not a number. Write it like 1234.5, with no unit or thousands separator"
            ) from None
        value = float(cell.replace(",", "."))
    if not -LARGEST < value < LARGEST:
        raise ValueError(f"{name}: {quoted(cell)} is not a usable number. Give a finite one, below {LARGEST:.0e}")
    return value


def ambiguous(cell: str, name: str) -> ValueError:
    return ValueError(
        f"{name}: the mark in {quoted(cell)} could set off decimals or thousands."
        f" Write {cell[:-4]}.{cell[-3:]}0 or {cell[:-4]}{cell[-3:]}"
    )


def whole(value: float, name: str) -> int:
    if value < 0 or not value.is_integer():
        raise ValueError(f"{name}: {value:g} is not a count. Give a whole number that is not negative")
    return int(value)


def instant(cell: str, name: str) -> tuple[float, bool]:
    """Unix time, and whether the cell settles its time zone. If it does not, UTC is taken."""
    if re.fullmatch(r"\d{9,10}(\.\d+)?", cell):
        return float(cell), True
    try:
        parsed = datetime.fromisoformat(cell.upper().replace("/", "-").replace(" UTC", "Z"))
    except ValueError:
        cause = "does not begin with its year" if re.match(r"\d\d?[-./]\d\d?[-./]", cell) else "is not a known time"
        raise ValueError(
            f"{name}: {quoted(cell)} {cause}. Write it like 2027-03-31T14:30:00Z, or in seconds since 1970"
        ) from None
    if not 1970 <= parsed.year < 2300:
        raise ValueError(f"{name}: {quoted(cell)} is out of range. Give a year from 1970 to 2299")
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp(), parsed.tzinfo is not None
