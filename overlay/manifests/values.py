"""Reads single values: fills in what they refer to, and parses numbers, quantities and names."""

import math
import re
import secrets
from collections.abc import Callable
from fractions import Fraction

from overlay.manifests.document import Report, Section, Text
from overlay.manifests.run import MARK

MOST_WORK = 20_000_000  # characters of expanded text, or the like of them
LARGEST = 2**31 - 1
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}


class Budget:
    """Loops and references multiply, so all that they produce in one file is counted."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.jobs = 0
        self._left = MOST_WORK

    def spend(self, amount: int, where: Text | Section) -> None:
        self._left -= amount
        if self._left < 0:
            self.report.stop(where, f"the manifest expands to more than {MOST_WORK // 10**6} MB. Split it up")


class Values:
    """Each method complains of a bad value, and returns one with which the search for problems can go on."""

    def __init__(self, budget: Budget, fill: Callable[[Text], str] = str) -> None:
        self.budget, self.report, self._fill = budget, budget.report, fill

    def text(self, text: Text) -> str:
        self.budget.spend(len(text) + 10, text)
        return self._fill(text)

    def fixed(self, text: Text) -> str | None:
        """For what must be known at submission. None if it is not."""
        problems = self.report.complaints
        value = self.text(text)
        if MARK in value:
            cure = "Use it only in a command, args, env, workingDir or a script's source"
            self.report.complain(text, f"this is needed at submission, but has a value from the run itself. {cure}")
        return value if self.report.complaints == problems else None

    def whole(self, section: Section, key: str, least: int = 0) -> int | None:
        if key not in section or (value := self.fixed(section[key])) is None:
            return None
        # YAML would read 010 as eight.
        if re.fullmatch(r"0|[-+]?[1-9][0-9]{0,9}", value) and least <= int(value) <= LARGEST:
            return int(value)
        wanted = "a whole number" + (f" from {least} to {LARGEST}" if least >= 0 else "")
        self.report.complain(section[key], f'"{value[:80]}" cannot be used. Give {wanted}, with no leading zero')
        return None

    def seconds(self, section: Section, key: str) -> int | None:
        """A number of seconds, or a duration of Go's."""
        if key not in section or (value := self.fixed(section[key])) is None:
            return None
        units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}
        if re.fullmatch(r"[0-9]{1,9}|([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}", value):
            return math.ceil(sum(float(n) * units[unit] for n, unit in re.findall(r"([0-9.]+)([a-z]*)", value)))
        self.report.complain(section[key], f'"{value[:80]}" is not a duration. Write it like 30s or 1h30m')
        return None

    def quantity(self, section: Section, key: str) -> Fraction | None:
        if key not in section or (value := self.fixed(section[key])) is None:
            return None
        found = re.fullmatch(r"\+?((?:[0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(?:[eE][-+]?[0-9]{1,2}$)?)(\w*)", value)
        if found and found[2] in _SUFFIXES:
            return Fraction(found[1]) * _SUFFIXES[found[2]]
        self.report.complain(section[key], f'"{value[:80]}" is not a quantity. Write it like 2, 500m, 512Mi or 4G')
        return None

    def run_name(self, manifest: Section) -> str:
        metadata = manifest.part("metadata")
        if not (given := metadata.get("name") or metadata.get("generateName")):
            self.report.lacks(metadata, '"name" is missing. Add it, or "generateName"')
            return "unnamed"
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,199}", given, re.ASCII):
            cure = "Use up to 200 letters, digits, dots and hyphens, starting with a letter or digit"
            self.report.complain(given, f'"{given[:80]}" cannot be a name. {cure}')
        ending = (
            "" if metadata.get("name") else "".join(secrets.choice("bcdfghjklmnpqrstvwxz2456789") for _ in range(5))
        )
        return f"{given}{ending}"
