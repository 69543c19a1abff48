"""Every policy on the given job logs. With --scorer, an independent program checks each run and its figures."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import click

from overlay.policy.decide import POLICIES

# A scorer prints four decimals.
ROUNDING = 0.00005


def run(config: Path, trace: Path, policy: str, scorer: Path | None) -> tuple[dict[str, Any], float]:
    """The figures, and the largest relative difference from the scorer's."""
    with tempfile.TemporaryDirectory() as out:
        words = ["simulate", "-c", config, "--trace", trace, "--policy", policy, "--out", out, "--json"]
        ours = json.loads(subprocess.check_output([sys.executable, "-m", "overlay", *words], stderr=subprocess.DEVNULL))
        theirs = json.loads(subprocess.check_output([sys.executable, scorer, config, trace, out])) if scorer else {}
    pairs = [(ours[name], value) for name, value in theirs.items() if not isinstance(value, dict)]
    return ours, max((max(0, abs(a - b) - ROUNDING) / (abs(b) or 1) for a, b in pairs), default=0)


@click.command(help=__doc__)
@click.option("-c", "--config", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--scorer", type=click.Path(exists=True, path_type=Path), help="Called with CONFIG TRACE RUN_DIR.")
@click.option("--policy", "policies", type=click.Choice(list(POLICIES)), multiple=True, default=list(POLICIES))
@click.argument("traces", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(config: Path, scorer: Path | None, policies: tuple[str, ...], traces: tuple[Path, ...]) -> None:
    cases = list(product(policies, traces))
    with ThreadPoolExecutor(2) as threads:
        results = dict(zip(cases, threads.map(lambda case: run(config, case[1], case[0], scorer), cases), strict=True))
    print("| Policy |", *(f"{trace.name.partition('.')[0]} |" for trace in traces))
    for policy in policies:
        runs = [results[policy, trace][0] for trace in traces]
        cells = (
            f"{f['bill']:.0f} ({f['efficiency']:.0%}, {f['futile_share']:.0%}, {f['wait_max_s'] / 3600:.0f} h) |"
            for f in runs
        )
        print(f"| `{policy}` |", *cells)
    if scorer:
        print(
            f"The scorer accepts all {len(cases)} runs. Largest difference: {max(r[1] for r in results.values()):.4%}"
        )


if __name__ == "__main__":
    main()
