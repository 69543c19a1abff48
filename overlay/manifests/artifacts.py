"""Argo's artifacts: files and folders that go from step to step as tar files, by way of the submit host."""

import posixpath
import re
from collections.abc import Callable

from overlay.manifests.document import Section, Text
from overlay.manifests.run import Input
from overlay.manifests.values import Values

# How an artifact is referred to. It has no text, so only `from` can take it.
REFERENCE = re.compile(r"(inputs|(steps|tasks)\.[^.]+\.outputs)\.artifacts\.[^.]+")
WRITABLE = ("/tmp/", "/var/tmp/")


def content(artifact: Section, values: Values, lookup: Callable[[str], str | None]) -> str | None:
    """Its text, or an earlier task's archive. None if it names neither."""
    if "raw" in artifact:
        if "from" in artifact:
            values.report.complain(artifact, 'both "from" and "raw" are given. Keep one')
        return values.text(artifact["raw"]["data"]) if "data" in artifact["raw"] else ""
    if (text := artifact.get("from")) is None:
        return "" if artifact.refused else None
    name = text.strip().removeprefix("{{").removesuffix("}}").strip()
    if not REFERENCE.fullmatch(name) or (found := lookup(name)) is None:
        cure = "Name an input, or the artifact of an earlier step that is no loop and cannot be skipped or fail"
        values.report.complain(text, f'"{text[:100]}" is unknown here or not supported. {cure}')
        return ""
    return found


def path_of(artifact: Section, values: Values) -> str | None:
    if (text := values.report.required(artifact, "path")) is None or (path := values.fixed(text)) is None:
        return None
    if posixpath.basename(path := posixpath.normpath(path)) in ("", ".", ".."):
        values.report.complain(text, "this names no file or folder. Give one, like /tmp/result")
    return path


def placed(artifact: Section, path: str, given: str, others: list[Input], values: Values) -> Input:
    values.budget.spend(10 * len(others), artifact)
    if not path.startswith(WRITABLE):
        values.report.complain(artifact["path"], "the image is read-only. Use a path below /tmp")
    elif any(
        posixpath.commonpath([path, other.path]) in (path, other.path) for other in others if other.path[0] == "/"
    ):
        values.report.complain(artifact["path"], "this overlaps with another artifact. Give each a path of its own")
    return Input(path, given, _mode(artifact["mode"], values) if "mode" in artifact else None)


def _mode(text: Text, values: Values) -> int | None:
    """YAML and Argo read 0755 as octal, and 755 as decimal."""
    if re.fullmatch("0o?[0-7]{1,3}", text):
        return int(text, 8)
    if re.fullmatch("[1-9][0-9]{0,2}", text) and int(text) <= 0o777:
        return int(text)
    values.report.complain(text, f'"{text[:80]}" is no mode. Write it like 0755')
    return None
