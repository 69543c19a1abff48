"""A command with placeholders, and how its words are written so that HTCondor takes them for text."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from overlay.client.inputs import Name, base_name
from overlay.model.errors import BadInput

PLACEHOLDER = re.compile(r"(?<!\$)\{(input|stem|index)\}")
OPERATORS = frozenset({"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&"})
INTERPRETER = re.compile(r"(ba|da|k|z|c|tc)?sh|python[0-9.]*|perl|ruby|Rscript|node")
SAFE_FORM = """["sh", "-c", 'sort "$1" >out', "sh", "{input}"]"""


class Command:
    def __init__(self, given: Name | Sequence[Name]) -> None:
        given = [given] if isinstance(given, os.PathLike) else given
        try:
            words = shlex.split(given) if isinstance(given, str) else [str(word) for word in given]
        except ValueError as error:
            raise BadInput(f"The command {given!r} cannot be split into words: {error}. Give it as a list.") from None
        if not words or not words[0] or PLACEHOLDER.search(words[0]):
            raise BadInput('The command must begin with a program, as in "./analyse {input}".')
        if isinstance(given[0], os.PathLike) and "/" not in words[0]:  # Path drops the ./
            words[0] = f"./{words[0]}"
        if isinstance(given, str) and (found := OPERATORS.intersection(words)):
            raise BadInput(f"No shell reads the command, so {min(found)} would be an argument. Write {SAFE_FORM}.")
        if not any(PLACEHOLDER.search(word) for word in words):
            words.append("{input}")
        self.program, *self._arguments = words
        self._is_code = [
            re.fullmatch("-[a-z]*[ce]", before) is not None
            and any(INTERPRETER.fullmatch(base_name(word)) for word in words[:at])
            for at, before in enumerate(words[:-1])
        ]

    def arguments(self, name: str, index: int) -> list[str]:
        for word, is_code in zip(self._arguments, self._is_code, strict=True):
            if is_code and set(PLACEHOLDER.findall(word)) - {"index"} and not re.fullmatch(r"[\w.+-]+", name):
                raise BadInput(f"The name {name!r} would be read as code in {word!r}. Pass it apart: {SAFE_FORM}.")
        words = [filled(word, name, index) for word in self._arguments]
        # A name must not be taken for an option.
        return [
            f"./{word}" if word.startswith("-") and PLACEHOLDER.match(given) else word
            for word, given in zip(words, self._arguments, strict=True)
        ]


def filled(text: str, name: str, index: int) -> str:
    values = {"input": name, "stem": PurePosixPath(name).stem, "index": str(index)}
    return PLACEHOLDER.sub(lambda found: values[found[1]], text)


def literal(text: str) -> str:
    """As a value in a submit file. Nothing protects `$$(`, which a match expands, or `$(DOLLAR)` itself."""
    if (found := re.search(r"(?i)\$\$\w*\(|\$\(DOLLAR", text)) or not text.isprintable():
        what = found[0] if found else "a line break, a control character or bytes that are not UTF-8"
        raise BadInput(f"HTCondor cannot carry {text!r}, which holds {what}. Rename it, or put it into a script.")
    # No more than needed: HTCondor misreads two of these in a row.
    return re.sub(r"\$(?=\w*\()", "$(DOLLAR)", text)


def quoted(words: Sequence[str]) -> str:
    """For the inside of `arguments = "..."`."""
    return " ".join("'{}'".format(literal(word).replace("'", "''").replace('"', '""')) for word in words)


def list_item(text: str, forbidden: str = ',"') -> str:
    """For one of HTCondor's lists, which have no quoting."""
    if (found := set(forbidden) & set(text)) or text != text.strip() or text.endswith("\\"):
        what = repr(min(found)) if found else "a blank or backslash at its edge"
        raise BadInput(f"HTCondor cannot move {text!r}, which holds {what}. Rename it.")
    if re.search(r"\$( |$)", text):  # it would join the macro that stands for a separator
        raise BadInput(f"HTCondor cannot move {text!r}, in which a word ends with $. Rename it.")
    return literal(text)
