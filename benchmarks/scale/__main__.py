"""Overlay's speed and size against their targets. Without ROWS, all are measured. Exits with 1 if one is missed."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from benchmarks.scale import following, placing, planning
from benchmarks.scale.figure import Figure
from benchmarks.scale.timing import median_of
from overlay.daemon.garbage import collect_garbage_sparingly


def help_text() -> Iterator[Figure]:
    command = [Path(sys.executable).with_name("overlay"), "--help"]
    took = median_of(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL), 9)
    yield Figure("overlay --help", took.wall_s, "s", 0.3, f"CPU {took.cpu_s:.2f} s")


ROWS = {
    "large": planning.large,
    "different": planning.different,
    "placing": placing.placing,
    "growth": planning.growth,
    "schedd": following.long_queue,
    "idle": following.idle,
    "help": help_text,
}


@click.command(help=__doc__)
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
def main(rows: tuple[str, ...]) -> None:
    collect_garbage_sparingly()  # as the daemon does
    click.echo(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    missed = False
    for row in rows or ROWS:
        for figure in ROWS[row]():
            click.echo(figure)
            missed |= figure.is_missed
    sys.exit(missed)


if __name__ == "__main__":
    main()
