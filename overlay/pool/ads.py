"""Reading ClassAds, in which any value may be undefined, an error or of the wrong type."""

import hashlib
import math
from typing import Any

from classad2 import ClassAd, ExprTree

LARGEST = 2**50


def plain(value: Any) -> bool | int | float | str | None:
    """The exact types, because `undefined` and `error` come as members of an integer enumeration."""
    if type(value) in (int, float):
        return value if math.isfinite(value) and abs(value) < LARGEST else None
    return value if type(value) in (bool, str) else None


def value(ad: ClassAd, name: str) -> bool | int | float | str | None:
    try:
        found = ad.get(name)
        return plain(ad.eval(name) if isinstance(found, ExprTree) else found)
    except (ValueError, RuntimeError, OverflowError):  # such as text that is not UTF-8
        return None


def as_number(found: object) -> float | None:
    return found if isinstance(found, int | float) and not isinstance(found, bool) else None


def number(ad: ClassAd, name: str) -> float | None:
    return as_number(value(ad, name))


def text(ad: ClassAd, name: str) -> str:
    found = value(ad, name)
    return found if isinstance(found, str) else ""


def references(ad: ClassAd, name: str) -> tuple[set[str], set[str]]:
    """The attributes, in lower case, that an expression may read of its own ad and of the one that it is matched to."""
    if name not in ad:
        return set(), set()
    expression = ad.lookup(name)
    own = {reference.lower() for reference in ad.internalRefs(expression)}
    other = set()
    for reference in map(str.lower, ad.externalRefs(expression)):
        scope, _, rest = reference.partition(".")
        attribute = rest.partition(".")[0] if scope in ("my", "target") else scope
        if scope != "target":
            own.add(attribute)
        if scope != "my":
            other.add(attribute)
    return own, {attribute for attribute in other if attribute.isidentifier()}


def digest(*parts: object) -> str:
    """Equal for ads with equal attributes, in whatever order."""
    lines = [sorted(part.printOld().splitlines()) if isinstance(part, ClassAd) else part for part in parts]
    return hashlib.sha256(repr(lines).encode()).hexdigest()[:12]


def drone_in(slot_name: str, instance: str) -> str | None:
    """Our drone, if any, in a name like `slot1_2@DRONE@host`."""
    parts = slot_name.split("@")
    return parts[1] if len(parts) == 3 and parts[1].startswith(f"{instance}.") and parts[1].count(".") == 3 else None
