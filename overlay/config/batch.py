"""The keys of the back ends for batch systems."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal

from overlay.config.values import Endpoint, Line, Section, Switch, like

OLDEST_API = 40


def _api_version(text: str) -> str:
    if not (match := re.fullmatch(r"[vV]?0\.0\.([0-9]{2,3})", text)) or int(match[1]) < OLDEST_API:
        raise ValueError(f"not a version from v0.0.{OLDEST_API} on. Write it like v0.0.42, or leave it out")
    return f"v0.0.{match[1]}"


def _command(text: str) -> str:
    try:
        words = shlex.split(like(r"[^\x00-\x1f\x7f]*", "one line of text", "Remove the line breaks")(text))
    except ValueError as error:
        raise ValueError(f"not a command: {error}. Close its quotes, and keep it on one line") from None
    if not words or {"|", "&&", ";", ">", "<"} & {*words}:
        raise ValueError("not one command. It runs without a shell: put a pipeline in a script, and name that")
    return text


class RestConfig(Section, frozen=True, kw_only=True):
    url: Endpoint
    user: Line | None = None
    token_file: Path | None = None
    token_command: Annotated[str, _command] | None = None
    ca_file: Path | None = None
    version: Annotated[str, _api_version] | None = None


class PbsConfig(Section, frozen=True, kw_only=True):
    dialect: Literal["pbs", "torque"] = "pbs"
    shrink_to_fit: Switch = True
