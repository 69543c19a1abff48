"""Overlay against the real TARDIS on the lab. docs/race.md has the method."""

from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import msgspec

from benchmarks.race.heat import OVERLAY, Result, heat
from benchmarks.race.move import move
from benchmarks.race.table import table
from benchmarks.race.tools import TUNINGS, install_tardis
from benchmarks.race.workloads import NAMES

# Those that wasted least in `tune`.
BEST = {"burst": "double", "stream": "step", "mix": "step"}
FOLDER = click.Path(file_okay=False, path_type=Path)
environment = click.option("--env", type=FOLDER, default=".venv/race/tardis", show_default=True, help="For TARDIS.")
workloads = click.option("--workload", "names", type=click.Choice(NAMES), multiple=True, default=NAMES)


def race(turns: Mapping[str, list[tuple[str, int]]], env: Path, out: Path) -> None:
    cobald = install_tardis(env)
    with ProcessPoolExecutor(len(turns)) as labs:
        heats = [labs.submit(heat, name, its_turns, cobald, out) for name, its_turns in turns.items()]
    print(table([result for done in heats for result in done.result()]))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Of each tool on each workload.")
@click.option("--out", type=FOLDER, default=".venv/race/run", show_default=True)
@workloads
@environment
def run(runs: int, out: Path, names: tuple[str, ...], env: Path) -> None:
    """Race overlay against TARDIS's best tuning for each workload. They take turns to go first."""
    seeds = range(1, runs + 1)
    race({n: [(tool, seed) for seed in seeds for tool in (BEST[n], OVERLAY)[:: (-1) ** seed]] for n in names}, env, out)


@main.command()
@click.argument("tools", type=click.Choice([*TUNINGS, OVERLAY]), nargs=-1)
@click.option("--out", type=FOLDER, default=".venv/race/tune", show_default=True)
@workloads
@environment
def tune(tools: tuple[str, ...], out: Path, names: tuple[str, ...], env: Path) -> None:
    """Try these tunings of TARDIS, or all, once each, with a seed that the race does not use."""
    race({name: [(tool, 0) for tool in tools or TUNINGS] for name in names}, env, out)


@main.command()
@click.argument("out", type=click.Path(exists=True, file_okay=False, path_type=Path))
def report(out: Path) -> None:
    """Print the table of the runs that are kept in OUT."""
    if not (files := list(out.glob("*/result.json"))):
        raise click.ClickException(f"{out} holds no finished run")
    print(table([msgspec.json.decode(file.read_bytes(), type=Result) for file in files]))


@main.command("move")
@click.option("--keep-pilot", is_flag=True, help="Keep the site's start-up script, in place of overlay's drone.")
@environment
def move_a_site(keep_pilot: bool, env: Path) -> None:
    """Move a site from a running TARDIS to overlay, and check that no job is lost or restarted."""
    move(install_tardis(env), keep_pilot, print)


if __name__ == "__main__":
    main()
