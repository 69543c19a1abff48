"""A cloud's own credential files. No complaint quotes one, since any line of it may be a secret."""

from pathlib import Path
from typing import Any

import yaml

from overlay.files.text import read_text
from overlay.model.errors import BadInput
from overlay.sites.backend import Refused

MOST_CHARACTERS = 1_000_000


def credentials_text(path: Path) -> str:
    try:
        text = read_text(path).content
    except BadInput as error:
        raise Refused(str(error)) from None
    if len(text) > MOST_CHARACTERS:
        raise Refused(f"{path} has more than {MOST_CHARACTERS:,} characters. Check that it is the right file")
    return text


def parsed(text: str, path: Path, loader: type[yaml.BaseLoader] | type[yaml.SafeLoader]) -> dict[str, Any]:
    try:
        content = yaml.load(text, loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        place = f"{path}:{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else path
        raise Refused(f"{place}: not valid YAML. Check the indentation and quotes") from None
    if not isinstance(content, dict):
        raise Refused(f'{path} has no "key: value" lines. Check that it is the right file')
    return content
