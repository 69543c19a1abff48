"""python -m tests.simulation: run many seeds, or tell the story of one."""

import gc
import json
import sys
import time
from collections import Counter
from pathlib import Path

import click

from tests.simulation.scenario import draw
from tests.simulation.world import disk, simulate


def seeds(text):
    first, _, last = text.partition(":")
    return range(int(first), int(last or int(first) + 1))


def replay(seed):
    print(draw(seed))
    result = simulate(seed, print)
    print(result)
    return bool(result.violation)


def sweep(wanted, journal):
    lines = journal.read_text().splitlines(keepends=True) if journal and journal.exists() else []
    done = {row["seed"]: row for row in (json.loads(line) for line in lines if line.endswith("}\n"))}
    disk()
    gc.freeze()
    gc.set_threshold(50_000)
    for seed in (seed for seed in wanted if seed not in done):
        began_s = time.process_time()
        done[seed] = row = simulate(seed)._asdict() | {"cpu_s": round(time.process_time() - began_s, 4)}
        if row["violation"]:
            print(f"seed {seed}:", *row["violation"], flush=True)
        if journal:
            with journal.open("a") as file:
                file.write(json.dumps(row) + "\n")
    rows = [done[seed] for seed in wanted]
    for name, count in sorted(sum((Counter(row["counts"]) for row in rows), Counter()).items()):
        print(f"{count:10,} {name}")
    failed = [row["seed"] for row in rows if row["violation"]]
    hours, cpu_s = sum(row["took_s"] for row in rows) / 3600, sum(row["cpu_s"] for row in rows)
    print(f"{len(rows):,} seeds, {hours:,.0f} virtual hours, {cpu_s:,.1f} CPU-seconds. Failed: {failed or 'none'}")
    return bool(failed)


@click.command()
@click.option("--seeds", "wanted", type=seeds, metavar="FIRST:END", help="Run these seeds, without END.")
@click.option("--journal", type=click.Path(path_type=Path), help="Add each result here, and skip the seeds in it.")
@click.option("--replay", "seed", type=int, metavar="SEED", help="Print all that happens in this one.")
def main(wanted, journal, seed):
    """Run the daemon among simulated faults. The exit status is 1 if an invariant is broken."""
    if (wanted is None) == (seed is None):
        raise click.UsageError("give one of --seeds and --replay")
    sys.exit(replay(seed) if wanted is None else sweep(wanted, journal))


if __name__ == "__main__":
    main()
