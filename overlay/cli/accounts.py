"""`overlay report` and `overlay migrate`."""

import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from overlay.cli.options import Unit, config_option, json_option
from overlay.model.errors import BadInput
from overlay.model.wording import counted, one_line

if TYPE_CHECKING:
    from overlay.daemon.accounts import Report

KEYS = ("month", "site", "group", "owner")
HEADINGS = ("CORE-HOURS", "IDLE", "MONEY", "ELECTRICITY", "KWH", "CO2E KG")
TABLE_DECIMALS = 3
# Where a spreadsheet would begin a formula. Many split a line at ";", whatever its quotes.
FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")


def _day(text: str) -> float:
    try:
        found = re.fullmatch(r"([0-9]{4})-([0-9]{1,2})(?:-([0-9]{1,2}))?", text.strip())
        if found and 1970 <= int(found[1]) <= 2999:
            return datetime(int(found[1]), int(found[2]), int(found[3] or 1), tzinfo=UTC).timestamp()
    except ValueError:
        pass
    raise ValueError(f'"{one_line(text, 40)}" is not a day or a month. Write it like 2027-03-15 or 2027-03')


def _month(text: str) -> float:
    if text.count("-") > 1:
        raise ValueError(f'"{one_line(text, 40)}" is not a month. Write it like 2027-03, or use --from and --until')
    return _day(text)


def _keys(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(re.findall(r"[^\s,]+", " ".join(given).lower())))
    if unknown := [key for key in keys if key not in KEYS]:
        raise click.BadParameter(f'"{one_line(unknown[0], 40)}" is not one of {", ".join(KEYS)}.')
    return keys or KEYS


@click.command()
@config_option
@click.option("--by", multiple=True, callback=_keys, metavar="KEYS", help=f"Any of {','.join(KEYS)}. Default: all.")
@click.option("--from", "since", type=Unit("day", _day), help="The first day or month, in UTC.")
@click.option("--until", type=Unit("day", _day), help="The first day or month that is left out.")
@click.option("--month", type=Unit("month", _month), help="Only this month, like 2027-03.")
@click.option("--site", metavar="NAME", help="Only this site.")
@click.option("--group", metavar="NAME", help="Only this group.")
@click.option("--owner", metavar="NAME", help="Only this owner.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV instead.")
@json_option
def report(
    path: Path,
    by: tuple[Any, ...],
    since: float | None,
    until: float | None,
    month: float | None,
    as_csv: bool,
    as_json: bool,
    **only: str | None,
) -> None:
    """Show core-hours, money, energy and carbon by owner, group, site and month."""
    if as_csv and as_json:
        raise click.UsageError("Give one of --csv and --json.")
    if month is not None and (since, until) != (None, None):
        raise click.UsageError("Give either --month, or --from and --until.")
    if until is not None and until <= (since or 0):
        raise click.UsageError("--until is the first day that is left out. Give a later one than --from.")
    import time

    from overlay.cli.tables import print_json
    from overlay.daemon import accounts
    from overlay.setup import load_setup
    from overlay.store.accounts import month_of
    from overlay.store.lock import daemon_runs
    from overlay.store.store import Store

    setup = load_setup(path, credentials=False)
    if month is not None:
        since, until = month_of(month)
    with Store(setup.state, write=False) as store:
        found = accounts.report(
            store,
            setup,
            by=by,
            since=since,
            until=until,
            only={key: wanted for key in accounts.KEYS if (wanted := only.get(key)) is not None},
            now=time.time(),
            watched=daemon_runs(setup.state),
            decimals=accounts.DECIMALS if as_csv or as_json else TABLE_DECIMALS,
        )
    for warning in () if as_json else found.warnings:
        click.echo(warning, err=True)
    (print_json if as_json else _print_csv if as_csv else _print_table)(found)


def _print_table(found: "Report") -> None:
    from overlay.cli.tables import print_table

    if not found.rows:
        click.echo("No drone time matches.")
        return
    rows: list[dict[str, Any]] = [*found.rows, dict.fromkeys(found.by, " ") | {found.by[0]: "total"} | found.total]
    labels = [[row[key] if row[key] == " " else one_line(row[key]) or "-" for key in found.by] for row in rows]
    numbers = [[f"{row[name]:.{TABLE_DECIMALS}f}" for name in found.total] for row in rows]
    widths = [max(map(len, column)) for column in zip(HEADINGS, *numbers, strict=True)]
    headings, *numbers = [list(map(str.rjust, cells, widths)) for cells in (HEADINGS, *numbers)]
    print_table([*map(str.upper, found.by), *headings], (a + b for a, b in zip(labels, numbers, strict=True)))


def _print_csv(found: "Report") -> None:
    """Without the total, so that a column can be summed."""
    import csv

    from overlay.daemon.accounts import DECIMALS

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*found.by, *found.total])
    for row in found.rows:
        labels = (FORMULA.sub("'", one_line(str(row[key]))) for key in found.by)
        writer.writerow([*labels, *(f"{row[name]:.{DECIMALS}f}" for name in found.total)])


@click.command()
@config_option
@click.argument("file", type=click.Path(path_type=Path))
def migrate(path: Path, file: Path) -> None:
    """Copy the state in an SQLite FILE into the configuration's PostgreSQL database."""
    from overlay.setup import load_setup
    from overlay.store.transfer import transfer

    setup = load_setup(path, credentials=False)
    if isinstance(database := setup.state, Path):
        raise BadInput(setup.source.locate(("state",), "this is not PostgreSQL. Name the new database here first"))
    counts = transfer(file, database)
    click.echo(f"Copied {counted(counts['drones'], 'drone')} and {counted(counts['runs'], 'run')} to {database}.")
