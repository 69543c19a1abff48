"""A submit description's macros, and putting them in. Nothing is run, and no function or condition is evaluated."""

import re
from collections.abc import Iterable, Mapping
from itertools import takewhile

from overlay.dag.limits import MOST_MACRO_CHARACTERS, MOST_MACRO_DEPTH, Tally, Unreadable
from overlay.dag.syntax import Variable, macro_name
from overlay.predict.submission import LONGEST_TEXT

# For a value that only condor_submit can tell. Like a function such as $ENV(), it leaves a `$` in the result.
UNKNOWN = "$?"
# In characters that are copied, the work of one macro or quote, and of one character that goes into a digest.
STEP, DIGEST_STEP = 50, 4
_ASSIGNMENT = re.compile(r"(\+?[\w.]++)\s*+(@?)=\s*+(.*)")
_ITEMS = re.compile(r"\s(?:in|from|matching)\b", re.IGNORECASE)
_REFERENCE = re.compile(r"(?<!\$)\$\(([\w.^]++)(?::([^()]*+))?\)")
_AT_FIRST = dict.fromkeys(
    ("retry", "dag_status", "failed_count", "cluster", "clusterid", "process", "procid", "step", "row", "itemindex"),
    "0",
) | {"dagmanjobid": "0", "dag_parent_names": UNKNOWN, "dollar": "\0"}

Macros = dict[str, str]


def macros_in(lines: Iterable[str]) -> Macros:
    """As they stand at the first `queue`. An earlier value that a later one builds on is kept as `name^N`."""
    macros: Macros = {}
    conditions = 0
    remaining = iter(lines)
    for line in remaining:
        if assignment := _ASSIGNMENT.match(line):
            name, value = macro_name(assignment[1]), assignment[3]
            if assignment[2]:
                value = "\n".join(takewhile(f"@{value}".__ne__, remaining))
            _assign(macros, name, UNKNOWN if conditions else value)
            continue
        keyword = line.split(maxsplit=1)[0].lower()
        if keyword == "queue":
            if items := _ITEMS.search(line):
                names = line[len(keyword) : items.start()].lower().replace(",", " ").split(maxsplit=100)
                macros |= dict.fromkeys(["item", *names], UNKNOWN)
            break
        if keyword not in ("if", "elif", "else", "endif"):
            raise Unreadable("a submit description includes another, or has a line that is no assignment")
        conditions += (keyword == "if") - (keyword == "endif")
    return macros


def _assign(macros: Macros, name: str, value: str) -> None:
    if f"$({name}" in value.lower():
        earlier = f"{name}^{len(macros)}"
        if name in macros:
            macros[earlier] = macros[name]
        if len(value) + value.count("$(") * len(earlier) > MOST_MACRO_CHARACTERS:
            value = UNKNOWN
        value = _REFERENCE.sub(
            lambda match: f"$({earlier}{match[0][2 + len(name) :]}" if match[1].lower() == name else match[0], value
        )
    macros[name] = value


class Settings:
    """What a submit description says for one node."""

    def __init__(self, macros: Macros, variables: Mapping[str, Variable], given: Macros, tally: Tally) -> None:
        self._macros, self._variables, self._given, self._tally = macros, variables, given, tally
        self._left = MOST_MACRO_CHARACTERS
        self.asked: set[str] = set()  # the names on which its answers have depended

    def get(self, *names: str) -> str:
        """The first of these that has a value."""
        self.asked.update(names)
        for name in names:
            if name in self._macros or name in self._variables or name in self._given:
                value = self._written(name)
                if value := value.strip() if len(value) < STEP and "$" not in value else self._expanded(value):
                    return value
        return ""

    def _written(self, name: str) -> str:
        self.asked.add(plain := name.partition("^")[0])
        variable = self._variables.get(name)
        if name in self._macros and not (variable and variable.appended):
            return self._macros[name]
        if variable := variable or self._variables.get(plain):
            return variable.value
        return self._given.get(plain) or _AT_FIRST.get(plain, "")

    def _expanded(self, text: str) -> str:
        for _ in range(MOST_MACRO_DEPTH):
            self._spend(len(text))
            if "$(" not in text or (expanded := _REFERENCE.subn(self._replacement, text))[1] == 0:
                self._spend(STEP * text.count("'") + DIGEST_STEP * min(len(text), LONGEST_TEXT))
                return text.replace("\0", "$").strip()
            text = expanded[0]
        raise Unreadable("macros nest too deep")

    def _replacement(self, reference: re.Match[str]) -> str:
        value = self._written(reference[1].lower()) or reference[2] or ""
        self._spend(STEP + len(value))
        return value

    def _spend(self, characters: int) -> None:
        self._left -= characters
        self._tally.count("characters from macros", min(characters, MOST_MACRO_CHARACTERS))
        if self._left < 0:
            raise Unreadable("macros grow too long")
