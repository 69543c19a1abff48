"""The kinds of value that the configuration's keys take."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Struct

from overlay.config import units
from overlay.config.reader import BESIDE_THE_FILE

LONGEST_NAME = 32


def like(pattern: str, what: str, cure: str) -> Callable[[str], str]:
    """The complaint leaves the text out: a URL or a set-up line may hold a password."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
            raise ValueError(f"not {what}. {cure}")
        return text

    return check


_line = like(r"[^\x00-\x1f\x7f]*", "one line of text", "Remove the line breaks and control characters")


def _folder(text: str) -> str:
    """A folder at a site. Its name is quoted there, so no shell expands it."""
    if re.search(r"\$[A-Za-z{]|^~(?!/)", _line(text)):
        raise ValueError("variables and ~user are not expanded here. Write the folder out, or start it with ~/")
    return text


def _option_value(text: str) -> str:
    return text.lower() if text.lower() in ("true", "false") else _line(text)


def _port(text: str) -> int:
    if not 1 <= (port := units.count(text)) <= 65535:
        raise ValueError(f"{text} is not a port. Give a number from 1 to 65535")
    return port


def _collectors(text: str) -> str:
    for address in re.split(r"[,\s]+", text):
        if not (
            match := re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::([0-9]+))?(?:\?sock=[\w-]+)?", address, re.ASCII)
        ):
            raise ValueError("not an address. Write it like cm.example.org:9618")
        _port(match[1] or "9618")
    return text


def _endpoint(text: str) -> str:
    if not (
        match := re.fullmatch(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::([0-9]+))?(?:/[\w./~%+-]*)?", text, re.A)
    ):
        raise ValueError("not a plain URL. Write it like https://host:port/path, and put any password in key_file")
    _port(match[1] or "443")
    return text


Duration = Annotated[int, units.duration]
Size = Annotated[int, units.size]
Number = Annotated[float, units.number]
Switch = Annotated[bool, units.switch]
Energy = Annotated[float, units.energy]
Power = Annotated[float, units.power]
Signed = Annotated[float, units.signed]
Share = Annotated[float, units.share]
Speed = Annotated[float, units.speed]
Count = Annotated[int, units.count]
Positive = Annotated[int, units.positive]
Instant = Annotated[float, units.instant]
Attribute = Annotated[Any, units.attribute]
Name = Annotated[
    str,
    like(rf"(?![_-])[\w-]{{1,{LONGEST_NAME}}}", "a name", f"Use up to {LONGEST_NAME} ASCII letters, digits, - and _"),
]
Identifier = Annotated[str, like(r"[A-Za-z_]\w*", "an attribute name", "Use letters, digits and _")]
Knob = Annotated[str, like(r"[A-Za-z_][\w.]*", "an HTCondor setting", "Use letters, digits, _ and .")]
Option = Annotated[str, like(r"[A-Za-z][\w-]+", "an option", "Give its long name, without the leading dashes")]
Word = Annotated[str, like(r"\w[\w.+-]{0,63}", "a single word", "Use up to 64 ASCII letters, digits and . _ + -")]
Host = Annotated[
    str,
    like(
        r"\w[\w.-]*|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*",
        "a host",
        "Give its name alone, with user and port under their own keys",
    ),
]
Group = Annotated[str, like(r"\w[\w.+-]*", "a group", "Use letters, digits and . _ + -, and list several like [a, b]")]
Line = Annotated[str, _line]
Folder = Annotated[str, _folder]
SharedFolder = Annotated[str, _folder, BESIDE_THE_FILE]
OptionValue = Annotated[str, _option_value]
Script = Annotated[str, like(r"[^\x00\r]*", "shell code", "Remove the control characters")]
Url = Annotated[str, like(r"(https?|file)://[!-~]+", "a URL", "Start it with https://, http:// or file://")]
Query = Annotated[str, like(r"\s*\S[^\x00]{0,4000}", "a query", "Give up to 4000 characters of PromQL")]
FeedName = Literal["electricity-maps", "uk-carbon-intensity", "watttime", "entsoe", "energy-charts", "prometheus"]
Sha256 = Annotated[str, like(r"[0-9a-fA-F]{64}", "a checksum", "Give the 64 digits that sha256sum prints")]
Port = Annotated[int, _port]
Collectors = Annotated[str, _collectors]
Endpoint = Annotated[str, _endpoint]


class Section(Struct, frozen=True, kw_only=True):
    pass
