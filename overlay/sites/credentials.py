"""A cloud's own credential files. No complaint quotes one, since any line of it may be a secret."""

from pathlib import Path
from typing import Any

import yaml

from overlay.config.bounded import BoundedLoader, Refusal
from overlay.files.text import MOST_SMALL_BYTES, read_text
from overlay.model.errors import BadInput
from overlay.sites.backend import Refused


def credentials_text(path: Path) -> str:
    try:
        return read_text(path, MOST_SMALL_BYTES).content
    except BadInput as error:
        raise Refused(str(error)) from None


def parsed(text: str, path: Path, loader: type[yaml.BaseLoader] | type[yaml.SafeLoader]) -> dict[str, Any]:
    try:
        yaml.compose(text, BoundedLoader)
        content = yaml.load(text, loader)
    except Refusal as refusal:
        raise Refused(f"{path}:{refusal.args[1]}: {refusal.args[0]}") from None
    # PyYAML does not check what follows a tag such as !!bool.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        place = f"{path}:{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else path
        raise Refused(f"{place}: not valid YAML. Check the indentation and quotes") from None
    if not isinstance(content, dict):
        raise Refused(f'{path} has no "key: value" lines. Check that it is the right file')
    return content
