"""Reading a job log in any of the formats."""

import re
from collections.abc import Callable
from pathlib import Path

from overlay.files.cells import quoted
from overlay.files.text import Text, blaming, read_text
from overlay.model.errors import BadInput
from overlay.twin.traces import condor, plain, sacct, swf, wfformat
from overlay.twin.traces.draft import Draft
from overlay.twin.traces.trace import Trace

_READERS: dict[str, Callable[[Text, Draft], None]] = {
    "swf": swf.read,
    "condor-json": condor.read_json,
    "condor-long": condor.read_long,
    "sacct": sacct.read,
    "wfformat": wfformat.read,
    "csv": plain.read,
}
FORMATS = tuple(_READERS)


def read_trace(path: Path, format: str | None = None) -> Trace:
    if format is not None and format not in FORMATS:
        raise BadInput(f"{quoted(format)} is not a trace format. Choose one of {', '.join(FORMATS)}")
    text = read_text(path)
    with blaming(path, text):
        format = format or _format_of(text)
        draft = Draft(text)
        _READERS[format](text, draft)
        return draft.finish(format)


def _format_of(text: Text) -> str:
    if opening := re.match(r"\s*([\[{])", text.content):
        is_workflow = opening[1] == "{" and re.search(r'"workflow"\s*:\s*\{', text.content, re.IGNORECASE)
        return "wfformat" if is_workflow else "condor-json"
    head = [line.strip()[:10_000].lower() for _, line in text.head()]
    content = [line for line in head if not line.startswith(("#", "--"))]
    if sum(bool(condor.ATTRIBUTE.match(line)) for line in content) > len(content) / 2:
        return "condor-long"
    # A header comes before the rows, whose cells may hold any word. Comments in SWF may name its fields.
    for line in content:
        names = {name.strip(' "') for name in re.split(r"[,;\t|]", line)}
        if len(names.intersection(plain.REQUIRED)) > 2:
            return "csv"
        if not names.isdisjoint(sacct.IDS) and not line.startswith(";"):
            return "sacct"
        if re.fullmatch(r"\d+([\s;]+-?\d[\d.]*){4,}[\s;]*", line):
            return "swf"
    if "{" in content:  # JSON after something else, which its reader points out
        return "condor-json"
    if content and content[0].startswith(";"):
        return "swf"
    if any("|" in line or line.split()[0] in sacct.IDS for line in content):
        return "sacct"
    if any(re.search(r"[,;\t]", line) for line in content):
        return "csv"
    raise ValueError(
        "this is not a job log in a known format. Give SWF, WfFormat, the output of condor_history -json or sacct -P,"
        f" or CSV with the columns {', '.join(plain.REQUIRED)}"
    )
