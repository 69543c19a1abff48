"""The report: one HTML file that needs nothing else."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from overlay.model.wording import moment, span
from overlay.twin.report.charts import Charts
from overlay.twin.report.measures import DETAILS, HEADLINES, OPTIONAL, Measure, amount, count, percent
from overlay.twin.report.summary import Summary


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


def write_report(
    path: Path, title: str, summaries: Sequence[Summary], *, notes: Sequence[str] = (), tables: Sequence[Table] = ()
) -> None:
    templates = Environment(
        loader=PackageLoader("overlay.twin.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(amount=amount, count=count, percent=percent, span=span, moment=moment)
    templates.globals.update(zip=zip, text_columns=_text_columns)
    # A run that drops jobs is cheap for the wrong reason, so it wins nothing.
    fewest = min((summary.figures.jobs_unfinished for summary in summaries), default=0)
    contenders = [summary for summary in summaries if summary.figures.jobs_unfinished == fewest]
    details = [*DETAILS, *(m for m in OPTIONAL if any(m.value(summary.figures) for summary in summaries))]
    own_notes = [_notes(summary) for summary in summaries]
    shared = [note for own in own_notes[:1] for note in own if all(note in other for other in own_notes)]
    page = templates.get_template("page.html").render(
        title=title,
        summaries=summaries,
        tables=tables,
        notes=list(dict.fromkeys([*notes, *shared])),
        own_notes=[[note for note in own if note not in shared] for own in own_notes],
        ranked=sorted(contenders, key=lambda summary: summary.figures.bill),
        fewest_unfinished=fewest,
        headlines=HEADLINES,
        details=details,
        best={measure.name: _best(measure, summaries, contenders) for measure in (*HEADLINES, *details)},
        charts=Charts(summaries),
    )
    path.write_bytes(page.encode(errors="replace"))  # a file's name in a title need not be valid Unicode


def _notes(summary: Summary) -> list[str]:
    return [
        *(f"Jobs that did not finish ({jobs:,}): {why}" for why, jobs in summary.unfinished.items()),
        *(f"Rows of the trace left out ({rows:,}): {why}" for why, rows in summary.left_out.items()),
        *summary.notes,
    ]


def _best(measure: Measure, summaries: Sequence[Summary], contenders: Sequence[Summary]) -> str | None:
    """As text, so that values which look the same are marked the same. None if all runs tie."""
    values = [value for summary in contenders if (value := measure.value(summary.figures)) is not None]
    differ = len({measure.text(summary.figures) for summary in summaries}) > 1
    return measure.form(measure.best(values)) if values and differ else None


def _text_columns(table: Table) -> set[int]:
    """Those that hold words, and so are set flush left."""
    return {column for row in table.rows for column, cell in enumerate(row) if re.match(r"[^\W\d]{2}", cell)}
