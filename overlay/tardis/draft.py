"""A configuration in the making: values that were checked, blanks, and notes on what was left behind."""

import re
from collections.abc import Iterator
from typing import Any, get_args

import yaml
from msgspec import Struct

from overlay.config.token import redact
from overlay.config.units import LONGEST_S, SWITCHES
from overlay.model.wording import one_line
from overlay.tardis.document import TYPE, Part, beside

SENSITIVE = r"passw|passphrase|secret|token|credential|totp|api[_-]?key|access[_-]?key|bearer"
# As in `--token abc` and `PASSWORD=abc`, but not `--token-file /path`.
GIVEN_SECRET = re.compile(rf"(?:{SENSITIVE})[\w-]{{0,40}}[=:\s]+['\"]?[^\s'\"/~$-]|-----BEGIN", re.IGNORECASE)
LONGEST = 2000
UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class Blank(Struct, frozen=True):
    """Written as a key without a value, which `overlay check` refuses."""

    hint: str


class Draft:
    def __init__(self, *documents: Part) -> None:
        self.notes: dict[str, None] = {}
        self._secrets = {secret for document in documents for secret in _secrets(document.value, False)}

    def note(self, part: Part, message: str) -> None:
        """Names keys and never values. A slip such as {password:abc} makes a key of a secret."""
        keys = tuple(key if re.fullmatch(r"\+?[\w.-]{1,40}", key) else "..." for key in part.keys)
        place = part.source.locate(part.keys, "").partition(": ")[0]
        self.notes[one_line(redact(f"{place}: {'.'.join(keys)}: {message}."), 1000)] = None

    def note_the_rest(self, part: Part, message: str = "overlay has nothing like it") -> None:
        for entry in part.unseen():
            if entry.keys[-1] != TYPE:
                self.note(entry, message)

    def value(self, part: Part, kind: Any, hint: str, text: str | None = None) -> Any:
        """The part, or `text` that was made from it, if our key of this kind takes it. Else a blank."""
        text = part.text if text is None else text
        if not text:
            if part:
                self.note(part, "not a plain value, and nothing in this file is evaluated")
            return Blank(hint)
        if len(text) > LONGEST or self._may_be_secret(part, text):
            self.note(part, "not copied, as it may hold a secret")
            return Blank(hint)
        try:
            return get_args(kind)[1](text)
        except ValueError:
            self.note(part, "overlay cannot take this value")
            return Blank(hint)

    def path(self, part: Part, kind: Any, hint: str) -> Any:
        return self.value(part, kind, hint, str(beside(part)) if part.text and part.text[0] != "~" else None)

    def _may_be_secret(self, part: Part, text: str) -> bool:
        words = {part.text, *re.split(r"[\s=,;'\"]+", text)}
        named = f"{part.keys[-1]}={text}" if not part.keys[-1].isdigit() else text
        return bool(words & self._secrets or GIVEN_SECRET.search(named) or redact(text) != text)


def _secrets(value: Any, sensitive: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _secrets(inner, bool(re.search(SENSITIVE, key, re.IGNORECASE)))
    elif isinstance(value, list):
        for inner in value:
            yield from _secrets(inner, sensitive)
    elif sensitive and value:
        yield value.strip()


def lines_of(section: dict[str, Any], indent: str = "") -> Iterator[str]:
    """As YAML, without what is None or empty."""
    for key, value in section.items():
        start = f"{indent}{_scalar(key)}:"
        if isinstance(value, Blank):
            yield f"{start}  # FILL IN: {value.hint}"
        elif isinstance(value, dict):
            if inner := list(lines_of(value, indent + "  ")):
                yield from (start, *inner)
        elif value is not None:
            yield f"{start} {_scalar(value)}"


def _scalar(value: object) -> str:
    if not isinstance(value, str):
        return str(value).lower()
    plain = re.fullmatch(r"[A-Za-z/][\w./@-]*|[0-9]+[dhms]|[0-9]+[MG]iB", value, re.ASCII)
    if plain and value.lower() not in (*SWITCHES, "null"):
        return value
    return yaml.safe_dump(value, default_style='"', width=10 * LONGEST).strip()


def duration(seconds: int, hint: str) -> str | Blank:
    if not 0 < seconds <= LONGEST_S:
        return Blank(hint)
    return next(f"{seconds // size}{unit}" for unit, size in UNITS.items() if not seconds % size)
