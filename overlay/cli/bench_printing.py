"""Standings as people read them, on a terminal and in the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from overlay.cli.tables import print_table
from overlay.model.wording import counted, one_line
from overlay.twin.bench.cells import Cell
from overlay.twin.bench.significance import Estimate, Ranking
from overlay.twin.bench.standings import Standings
from overlay.twin.bench.tune import LADDERS, Searches, best_of
from overlay.twin.report.page import Table, write_report
from overlay.twin.report.summary import Summary

Scores = Mapping[str, Mapping[str, Estimate | None]]  # by policy and measure
# With the scale and the digits of each.
SERVICE = {
    "on_time": ("On time %", 100, 1),
    "latency_s": ("Latency min", 1 / 60, 1),
    "throughput": ("Jobs an hour", 1, 1),
    "quality": ("Quality", 1, 3),
    "reduced": ("Reduced %", 100, 1),
    "needless": ("Needlessly %", 100, 1),
}


def print_standings(
    overall: Standings,
    groups: Mapping[str, Standings],
    notes: Sequence[str],
    cells: Sequence[Cell] = (),
    service: Scores | None = None,
) -> None:
    for table in _tables(overall, groups) + _cell_tables(cells) + _service_tables(service or {}):
        click.echo(f"{table.title}\n")
        print_table([heading.upper() for heading in table.headings], table.rows)
        click.echo(f"\n{table.caption}\n")
    for note in notes:
        click.echo(f"note: {one_line(note, 2000)}")


def print_warnings(overall: Standings) -> None:
    for warning in overall.warnings:
        click.secho(f"warning: {one_line(warning, 2000)}", err=True, bold=True)


def report(
    folder: Path,
    title: str,
    overall: Standings,
    groups: Mapping[str, Standings],
    notes: Sequence[str],
    summaries: Sequence[Summary] = (),
    cells: Sequence[Cell] = (),
    service: Scores | None = None,
) -> None:
    path = folder / "report.html"
    write_report(
        path,
        title,
        summaries,
        notes=[*overall.warnings, *notes],
        tables=_tables(overall, groups) + _cell_tables(cells) + _service_tables(service or {}),
    )
    click.echo(f"Wrote {path}.", err=True)


def print_searches(found: Searches) -> None:
    rows = []
    for scenario, policies in found.items():
        for policy, trials in policies.items():
            best, ladders = best_of(trials), LADDERS[policy]
            settings = (
                f"{option} {round(value, 3):g}" + "*" * (value in (ladders[option][0], ladders[option][-1]))
                for option, value in best.options.items()
            )
            rows.append(
                (scenario, policy, len(trials), f"{trials[0].bill:.1f}", f"{best.bill:.1f}", ", ".join(settings))
            )
    print_table(
        ("SCENARIO", "POLICY", "TRIALS", "DEFAULT BILL", "BEST BILL", "SETTINGS (* AT AN END OF ITS RANGE)"), rows
    )


def _tables(overall: Standings, groups: Mapping[str, Standings]) -> list[Table]:
    rows = [
        (
            contender.name,
            f"{contender.bill:,.2f}",
            _interval(contender.relative_bill, 1, 3),
            *(_interval(share, 100, 1) for share in (contender.raw_slo, contender.steady_slo, contender.switch_cost)),
            f"{contender.decision_mean_ms:.2f}",
            f"{contender.decision_p99_ms:.2f}",
            f"{sum(contender.unfinished.values()):,}",
        )
        for contender in overall.contenders
    ]
    headings = ("Contender", "Total bill", "Relative bill", "Raw SLO %", "Steady SLO %", "Switch cost")
    tables = [
        Table(
            f"Standings over {counted(overall.samples, 'sample')}",
            (*headings, "Decision ms", "p99 ms", "Unfinished"),
            rows,
            f"By bill: {overall.by_bill.verdict}\nBy steady-state SLO: {overall.by_steady_slo.verdict}",
        )
    ]
    if groups:
        names = overall.by_bill.order
        by_group = []
        for group, own in groups.items():
            bills = {contender.name: _interval(contender.relative_bill, 1, 3) for contender in own.contenders}
            by_group.append((group, *(bills[name] for name in names), "yes" if own.by_bill.significant else "no"))
        caption = "Each row is ranked on its own, with no correction for the number of rows."
        tables.append(Table("Relative bill by group", ("Group", *names, "Significant"), by_group, caption))
    if overall.by_bill.pairs:
        rankings = overall.by_bill, overall.by_steady_slo
        pairs = [
            (
                pair.better,
                pair.worse,
                *(cell for ranking in rankings for cell in _duel(ranking, pair.better, pair.worse)),
            )
            for pair in overall.by_bill.pairs
        ]
        headings = ("Cheaper", "Dearer", "Bill won:lost", "Bill p", "Steady SLO won:lost", "Steady SLO p")
        caption = "The samples that the cheaper won and lost, and Wilcoxon's signed-rank test with Holm's correction."
        tables.append(Table("Pairs", headings, pairs, caption))
    return tables


def _cell_tables(cells: Sequence[Cell]) -> list[Table]:
    behind = sorted((cell for cell in cells if cell.behind.mean > 0), key=lambda cell: -cell.behind.mean)
    rows = [(cell.name, cell.first, _interval(cell.behind, 100, 1), "yes" if cell.is_lost else "no") for cell in behind]
    lost = sum(cell.is_lost for cell in cells)
    caption = (
        f"Of {counted(len(cells), 'cell')}, the default is first in {len(cells) - len(behind)}, tied for first in"
        f" {len(behind) - lost} and beaten in {lost}, by a paired t-test over the seeds."
    )
    headings = ("Cell", "First", "The default bills % more", "Significant")
    return [Table("Cells in which the default is not first", headings, rows, caption)] if cells else []


def _service_tables(service: Scores) -> list[Table]:
    rows = [(name, *(_interval(own[key], *SERVICE[key][1:]) for key in SERVICE)) for name, own in service.items()]
    caption = (
        "Latency is from submission to end. Quality is 1 for a full run and 0 for none. A job is reduced needlessly"
        " if a full run from the same start would have been in time. Shares are of all jobs."
    )
    headings = ("Contender", *(heading for heading, _, _ in SERVICE.values()))
    return [Table("Deadlines and modes", headings, rows, caption)] if service else []


def _duel(ranking: Ranking, one: str, other: str) -> tuple[str, str]:
    for pair in ranking.pairs:
        if {pair.better, pair.worse} == {one, other}:
            score = (pair.wins, pair.losses) if pair.better == one else (pair.losses, pair.wins)
            return "{}:{}".format(*score), f"{pair.p:.2g}"
    return "-", "-"


def _interval(estimate: Estimate | None, scale: float, digits: int) -> str:
    if estimate is None:
        return "-"
    margin = "" if estimate.margin is None else f" ±{scale * estimate.margin:.{digits}f}"
    return f"{scale * estimate.mean:z.{digits}f}{margin}"
