"""From a pattern or a list to the files of a run."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from overlay.model.errors import BadInput
from overlay.storage import patterns

MOST_JOBS = 20_000  # a schedd's default for one submission
Name = str | os.PathLike[str]


def is_url(name: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", name) is not None


def base_name(name: str) -> str:
    """What HTCondor calls the file in the job's folder."""
    return name.rpartition("/")[2]


def listed(what: str, given: Name | Iterable[Name]) -> list[str]:
    """One name or many, as plain texts. No more are read than show that they are too many."""
    many = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    names = list(islice(many, MOST_JOBS + 1))
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise BadInput(f"{what}: {name!r} is no name. Give texts or paths.")
    return [str(os.fspath(name)) for name in names]


def expand(given: Name | Iterable[Name], token: Name | None) -> list[str]:
    """One text is a pattern. The items of a list are names, whatever signs they hold."""
    if isinstance(given, str | os.PathLike):
        pattern = str(os.fspath(given))
        if not (names := _remote(pattern, token) if is_url(pattern) else _local(pattern)):
            raise BadInput(f"No file matches {pattern!r}. Check the pattern, and the folder that you are in.")
    elif not (names := listed("inputs", given)):
        raise BadInput("The list of inputs is empty. Give a pattern, or at least one file.")
    if len(names) > MOST_JOBS:
        raise BadInput(f"There are more than {MOST_JOBS:,} inputs. Split them into several runs.")
    return [checked(name) for name in names]


def checked(name: str) -> str:
    """A URL, or the absolute path of something that can be read."""
    if is_url(name):
        if not base_name(name):
            raise BadInput(f"{name!r} names no file. Add a name or a pattern, such as *.")
        return name
    # Not resolved: a link keeps its own name.
    path = Path(name).expanduser().absolute()
    if not name or "\0" in name or not os.access(path, os.R_OK):
        raise BadInput(f"Cannot read {name!r}. Check its name and its permissions.")
    return str(path)


def _local(pattern: str) -> list[str]:
    if os.path.lexists(pattern):
        return [pattern]
    found = glob.iglob(os.path.expanduser(pattern), recursive=True)  # noqa: PTH111, PTH207
    return sorted(islice((name for name in found if not Path(name).is_dir()), MOST_JOBS + 1))


def _remote(pattern: str, token: Name | None) -> list[str]:
    if patterns.is_remote(pattern):
        return patterns.expand(pattern, token_file=token)
    if "*" in pattern:
        raise BadInput(f"Cannot list {pattern!r}: only root:// takes a pattern. Give a list of URLs.")
    return [pattern]
