"""Policies on the given job logs. With --scorer, an independent program checks each run and its figures."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import click

from overlay.policy.decide import DEFERRING, WITHOUT_DELAYS
from overlay.policy.registry import POLICIES

# A scorer prints four decimals.
ROUNDING = 0.00005
SWITCHES = {f"no-{part}": ["--policy", "overlay", "--without", part] for part in ("prediction", "routing", "backfill")}
CONTENDERS = {name: ["--policy", name] for name in POLICIES} | SWITCHES


def run(
    config: Path, trace: Path, flags: list[str], terms: list[str], scorer: Path | None
) -> tuple[dict[str, Any], float]:
    """The figures, and the largest relative difference from the scorer's."""
    with tempfile.TemporaryDirectory() as out:
        words = ["simulate", "-c", config, "--trace", trace, *flags, *terms, "--out", out, "--json"]
        ours = json.loads(subprocess.check_output([sys.executable, "-m", "overlay", *words], stderr=subprocess.DEVNULL))
        theirs = (
            json.loads(subprocess.check_output([sys.executable, scorer, config, trace, out, *terms])) if scorer else {}
        )
    ours["delay"] = "--max-delay" in terms
    click.echo(f"{trace.name} {' '.join(flags)}: {cell(ours)}", err=True)
    pairs = [(ours[name], value) for name, value in theirs.items() if not isinstance(value, dict)]
    return ours, max((max(0, abs(a - b) - ROUNDING) / (abs(b) or 1) for a, b in pairs), default=0)


def cell(f: dict[str, Any]) -> str:
    manners = f"{f['futile_share']:.0%}, {f['wait_max_s'] / 3600:.1f} h"
    if f["delay"]:
        return f"{f['bill']:.0f} ({f['carbon_kg']:.0f} kg, {f['late_share']:.2%}, {manners})"
    return f"{f['bill']:.0f} ({f['efficiency']:.0%}, {f['killed_share']:.1%}, {manners})"


@click.command(help=__doc__)
@click.option("-c", "--config", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--scorer", type=click.Path(exists=True, path_type=Path), help="Called with CONFIG TRACE RUN_DIR.")
@click.option("--policy", "names", type=click.Choice(list(CONTENDERS)), multiple=True)
@click.option("--hide-declared", is_flag=True, help="As if no job declared a run time.")
@click.option("--max-delay", help="That every job allows.")
@click.option("--carbon-price")
@click.argument("traces", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(
    config: Path,
    scorer: Path | None,
    names: tuple[str, ...],
    hide_declared: bool,
    max_delay: str | None,
    carbon_price: str | None,
    traces: tuple[Path, ...],
) -> None:
    names = names or (tuple(sorted(DEFERRING)) if max_delay else (*WITHOUT_DELAYS, *SWITCHES))
    terms = ["--max-delay", max_delay] * bool(max_delay) + ["--carbon-price", carbon_price] * bool(carbon_price)
    cases, hide = list(product(names, traces)), ["--hide-declared"] * hide_declared
    with ThreadPoolExecutor(2) as threads:
        runs = threads.map(lambda case: run(config, case[1], CONTENDERS[case[0]] + hide, terms, scorer), cases)
        results = dict(zip(cases, runs, strict=True))
    print("| Policy |", *(f"{trace.name.partition('.')[0]} |" for trace in traces))
    for name in names:
        print(f"| `{name}` |", *(f"{cell(results[name, trace][0])} |" for trace in traces))
    if scorer:
        print(
            f"The scorer accepts all {len(cases)} runs. Largest difference: {max(r[1] for r in results.values()):.4%}"
        )


if __name__ == "__main__":
    main()
