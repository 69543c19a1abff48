"""The files that a simulation writes."""

from pathlib import Path

import msgspec

from overlay.model.errors import BadInput, Failure
from overlay.twin.figures import Figures
from overlay.twin.records import Run, write_records
from overlay.twin.report.summary import summarise


def make_folder(folder: Path) -> None:
    """Before a long run, not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"{folder}: {error.strerror}. Name another folder with --out.") from None


def write_run(folder: Path, title: str, run: Run, figures: Figures) -> Path:
    """Returns the path of the report."""
    from overlay.twin.report.page import write_report  # matplotlib takes a second to import

    try:
        write_records(run, folder)
        (folder / "figures.json").write_bytes(msgspec.json.format(msgspec.json.encode(figures)) + b"\n")
        write_report(report := folder / "report.html", title, [summarise(run, figures, run.policy.name)])
    except OSError as error:
        raise Failure(f"{error.filename or folder}: {error.strerror}.") from None
    return report
