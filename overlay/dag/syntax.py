"""HTCondor's ways to write lines, commands and arguments."""

import re
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from msgspec import Struct

from overlay.dag.limits import Unreadable

NODES = ("JOB", "NODE", "FINAL", "SERVICE", "PROVISIONER")
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_PLACE = re.compile(r"(PREPEND|APPEND)\s++(?!=)", re.IGNORECASE)
_VARIABLE = re.compile(r'\s*+(\+?[\w.]++)\s*+=\s*+"((?:[^"\\]++|\\.)*+)"')
_ESCAPE = re.compile(r'\\(["\\])')
_ARGUMENT = re.compile(r"(?:[^\s']++|'[^']*+')++")
_QUOTED = re.compile(r"'((?:[^']++|'')*+)'")
_SPECIAL = re.compile(r"[\s']+")


class Command(Struct, frozen=True, gc=False):
    line: int
    keyword: str  # in upper case
    rest: str
    block: list[str] | None = None  # an inline submit description, for which `rest` has a `{`

    def fault(self, cause: str) -> Unreadable:
        return Unreadable(f"line {self.line} of a DAG file {cause}")

    def words(self, least: int, most: int) -> list[str]:
        words = _words(self.rest, most + 1)
        if not least <= len(words) <= most:
            raise self.fault("has too few or too many words")
        return words


class Variable(Struct, frozen=True, gc=False):
    value: str
    appended: bool  # it overrides the submit description


def lines(text: str) -> Iterator[tuple[int, str]]:
    """With their numbers; continued lines are joined, and comments and blank lines left out."""
    parts: list[str] = []
    for number, line in enumerate(f"{text}\n".split("\n"), 1):
        line = line.strip()
        if line.startswith("#"):
            line = "\\" if parts and line.endswith("\\") else ""
        if line.endswith("\\"):
            parts.append(line[:-1])
        elif parts:
            if line := "".join([*parts, line]).strip():
                yield number - len(parts), line
            parts = []
        elif line:
            yield number, line


def commands(text: str) -> Iterator[Command]:
    remaining = lines(text)
    for number, line in remaining:
        keyword, *rest = line.split(maxsplit=1)
        command = Command(number, keyword.upper(), "".join(rest))
        if ("{" in line or "@=" in line) and command.keyword in (*NODES, "SUBMIT-DESCRIPTION"):
            command = _with_block(command, remaining)
        yield command


def variables(command: Command) -> tuple[str, dict[str, Variable]]:
    """The node that a VARS command names, and what it sets."""
    name, text, *_ = *command.rest.split(maxsplit=1), "", ""
    place = _PLACE.match(text)
    at, appended = (place.end(), place[1].upper() == "APPEND") if place else (0, False)
    found = {}
    while match := _VARIABLE.match(text, at):
        value = _ESCAPE.sub(itemgetter(1), match[2]) if "\\" in match[2] else match[2]
        found[macro_name(match[1])] = Variable(value, appended)
        at = match.end()
    if not found or at < len(text):
        raise command.fault('has a variable that is not written as name="value"')
    return name, found


def macro_name(written: str) -> str:
    return written.lower().replace("+", "my.", 1)


def split_arguments(text: str) -> list[str]:
    """Of a job's `Arguments`, in which single quotes keep blanks, and two of them within those are one."""
    return [_QUOTED.sub(lambda match: match[1].replace("''", "'"), word) for word in _ARGUMENT.findall(text)]


def arguments_in_ad(written: str) -> str:
    """What a submit description's `arguments`, in the old syntax or the new, become in the job's ad."""
    if not written.startswith('"'):
        return " ".join(written.replace('\\"', '"').split())
    text = written[1:-1].replace('""', '"')
    if "'" not in text:
        return " ".join(text.split())
    return " ".join(
        _SPECIAL.sub(lambda match: "'" + match[0].replace("'", "''") + "'", word) or "''"
        for word in split_arguments(text)
    )


def _words(text: str, most: int) -> list[str]:
    if '"' not in text:
        return text.split(maxsplit=most)
    return [match[1] or match[2] or "" for match in islice(_WORD.finditer(text), most)]


def _with_block(command: Command, remaining: Iterator[tuple[int, str]]) -> Command:
    name, opening, options, *_ = *command.rest.split(maxsplit=2), "", ""
    if not opening.startswith(("{", "@=")):
        return command
    closing = "}" if opening.startswith("{") else f"@{opening[2:]}"
    block: list[str] = []
    for _number, line in remaining:
        if line.startswith(closing):
            return Command(command.line, command.keyword, f"{name} {{ {options} {line.removeprefix(closing)}", block)
        block.append(line)
    raise command.fault("opens a submit description that is never closed")
