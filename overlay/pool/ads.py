"""Reading ClassAds, in which any value may be undefined, an error or of the wrong type."""

import hashlib
import math
import time
from contextlib import suppress
from typing import Any

from classad2 import ClassAd, ClassAdException, ExprTree

from overlay.pool import expressions

LARGEST = 2**50
# What the bindings raise over an odd ad, such as one with text that is not UTF-8 or with a circular reference.
UNREADABLE = (ClassAdException, ValueError, RuntimeError, OverflowError)
# The bindings give up on an expression that is a few hundred operators deep, and some negotiators do not.
LONGEST_CHAIN = 100
# Names are stored as keys, of which PostgreSQL refuses long ones.
LONGEST_NAME = 500
LONGEST_RUN_S, CLOCK_SKEW_S = 366 * 86400, 86400


def plain(value: Any) -> bool | int | float | str | None:
    """The exact types, because `undefined` and `error` come as members of an integer enumeration."""
    if type(value) in (int, float):
        return value if math.isfinite(value) and abs(value) < LARGEST else None
    return value if type(value) in (bool, str) else None


def value(ad: ClassAd, name: str) -> bool | int | float | str | None:
    try:
        found = ad[name]
        # This runs a dozen times for each job of a long queue, and most of those values are one of these.
        if type(found) is str or (type(found) is int and abs(found) < LARGEST):
            return found
        return plain(ad.eval(name) if isinstance(found, ExprTree) else found)
    except (KeyError, *UNREADABLE):
        return None


def evaluate(expression: str, my: ClassAd, target: ClassAd) -> bool | int | float | str | None:
    try:
        return plain(ExprTree(expression).eval(my, target))
    except UNREADABLE:
        return None


def as_number(found: object) -> float | None:
    return found if isinstance(found, int | float) and not isinstance(found, bool) else None


def as_count(found: object) -> int:
    return max(0, found if type(found) is int else int(as_number(found) or 0)) if found else 0


def as_time(found: object, within_s: float = 20 * LONGEST_RUN_S) -> int:
    """Of something that has happened, or 0. A job's owner can set even the times that HTCondor keeps."""
    at = as_count(found)
    return at if -CLOCK_SKEW_S < time.time() - at < within_s else 0


def number(ad: ClassAd, name: str) -> float | None:
    return as_number(value(ad, name))


def text(ad: ClassAd, name: str) -> str:
    found = value(ad, name)
    return found if isinstance(found, str) else ""


def label(ad: ClassAd, name: str) -> str:
    """Text that names something, and may be stored or shown."""
    return text(ad, name)[:LONGEST_NAME]


def source(ad: ClassAd, name: str) -> str:
    """An attribute as written, or "" if there is none. Unlike `in`, this takes any bytes."""
    try:
        return repr(ad.lookup(name))
    except KeyError:
        return ""


def balance(ad: ClassAd, name: str) -> None:
    if (written := source(ad, name)).count("&&") + written.count("||") > LONGEST_CHAIN:
        with suppress(*UNREADABLE):
            ad[name] = ExprTree(expressions.balanced(written))


def matches(job: ClassAd, slot: ClassAd) -> bool | None:
    """None if the bindings cannot tell."""
    try:
        return bool(job.symmetricMatch(slot))
    except UNREADABLE:
        return None


def references(ad: ClassAd, name: str) -> tuple[set[str], set[str]]:
    """The attributes, in lower case, that an expression may read of its own ad and of the one that it is matched to."""
    try:
        expression = ad.lookup(name)
        own, outer = {reference.lower() for reference in ad.internalRefs(expression)}, ad.externalRefs(expression)
    except KeyError:
        return set(), set()
    except UNREADABLE:
        own, outer = set(), _names_reached(ad, name)
    other = set()
    for reference in map(str.lower, outer):
        scope, _, rest = reference.partition(".")
        attribute = rest.partition(".")[0] if scope in ("my", "target") else scope
        if scope != "target":
            own.add(attribute)
        if scope != "my":
            other.add(attribute)
    return own, {attribute for attribute in other if attribute.isidentifier()}


def _names_reached(ad: ClassAd, name: str) -> list[str]:
    found, seen = [name], {name}
    for reference in found:
        found += (new := set(expressions.names(source(ad, reference.removeprefix("my.")).lower())) - seen)
        seen |= new
    return found[1:]


def digest(*parts: object) -> str:
    """Equal for ads with equal attributes, in whatever order."""
    lines = [_lines(part) if isinstance(part, ClassAd) else part for part in parts]
    return hashlib.sha256(repr(lines).encode()).hexdigest()[:12]


def _lines(ad: ClassAd) -> list[str]:
    try:
        return sorted(ad.printOld().splitlines())
    except UnicodeDecodeError:
        return sorted(f"{name} = {source(ad, name)}" for name in ad)


def startd_in(slot_name: str) -> str:
    """What the slots of one node have in common."""
    return slot_name.partition("@")[2]


def drone_in(slot_name: str, instance: str) -> str | None:
    """Our drone, if any, in a name like `slot1_2@DRONE@host`."""
    parts = slot_name[:LONGEST_NAME].split("@")
    return parts[1] if len(parts) == 3 and parts[1].startswith(f"{instance}.") and parts[1].count(".") == 3 else None
