"""The submit file of a machine type of the HTCondor adapter. Its macros are not expanded, and its includes not read."""

import re
from typing import Any

from overlay.config.reader import Source
from overlay.config.values import Count, Line
from overlay.tardis.document import Part, beside, is_plain_file
from overlay.tardis.draft import Blank, Draft

MOST_CHARACTERS = 100_000
CARRIED = re.compile(
    r"requirements|rank|priority|accounting_group(_user)?|concurrency_limits|universe|(container|docker)_image"
)
# Overlay's drone brings its own.
REPLACED = re.compile(r"output|error|log|request_(cpus|memory|disk)|should_transfer_files|when_to_transfer_output")
LITERAL = re.compile(r'"([^"\\$]+)"|(-?(?:0|[1-9][0-9]{0,14}))|(?i:(true|false))')


class Jdl:
    def __init__(self, named_by: Part, commands: dict[str, Part] | None) -> None:
        self._named_by, self._commands = named_by, commands
        self.is_grid = any(key == "universe" and part.text.lower() == "grid" for key, part in (commands or {}).items())
        self.attributes = {key: part.text for key, part in (commands or {}).items() if key.startswith("+")}

    def carried_over(self, shared: set[str], draft: Draft) -> tuple[dict[str, Any], dict[str, Any]]:
        """The shape's keys, and those of the `shared` attributes that are plain values."""
        if self._commands is None:
            draft.note(self._named_by, "this file cannot be read here. Put its requirements into options")
        shape: dict[str, Any] = {"options": {}}
        attributes: dict[str, Any] = {}
        for key, part in (self._commands or {}).items():
            if key in shared and (literal := LITERAL.fullmatch(part.text)):
                text = draft.value(part, Line, "the attribute's value", literal[literal.lastindex or 0])
                typed = isinstance(text, Blank) or literal[1]
                attributes[key[1:]] = text if typed else int(text) if literal[2] else text.lower() == "true"
            elif key == "request_gpus":
                shape["gpus"] = draft.value(part, Count, "the GPUs of one drone")
            elif CARRIED.fullmatch(key) and "$" not in part.text:
                shape["options"][key] = draft.value(part, Line, f"what {key} was")
            elif key in ("executable", "arguments"):
                draft.note(part, "overlay starts a drone of its own. See drone.setup and drone.command")
            elif not REPLACED.fullmatch(key):
                draft.note(part, "not copied. If it is needed, add it to options or htcondor.attributes")
        return shape, attributes


def read_jdl(part: Part) -> Jdl:
    found = (path for path in (beside(part), part.source.path.parent / beside(part).name) if is_plain_file(path))
    try:
        with (path := next(found)).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except (StopIteration, OSError):
        return Jdl(part, None)
    if len(text) > MOST_CHARACTERS:
        raise part.error(f"that file has more than {MOST_CHARACTERS:,} characters. Is it a submit file?")
    source, commands = Source(path), {}
    for match in re.finditer(r"(?m)^[ \t]*(\+|(?i:my)\.)?([A-Za-z_]\w*)[ \t]*=((?:.*\\\n)*.*)", text, re.ASCII):
        key = f"+{match[2]}" if match[1] else match[2].lower()
        source.lines[key,] = text.count("\n", 0, match.start()) + 1
        commands[key] = Part(re.sub(r"\\\n\s*", "", match[3]), source, (key,))
    return Jdl(part, commands)
