"""How well run times are predicted on the given job logs, and energy on the C6EnPLS measurements."""

import csv
import gzip
import statistics
import time
from pathlib import Path

import click
from msgspec.structs import replace

from overlay.twin.evaluation import Scores, predict, score
from overlay.twin.traces.read import read_trace
from overlay.twin.traces.trace import TraceJob

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
CORES_PER_NODE = 48  # energy was measured for whole nodes
JOULES_PER_KWH = 3.6e6
PARAMETERS = (
    *("matrix_size", "computing_proc", "total_proc", "fault_tolerance", "fault_happened"),
    *("precision", "balanced", "rank_assignment"),
)


def measured_jobs(path: Path) -> list[TraceJob]:
    """The file has no times of submission, so each job is predicted as it starts."""
    with gzip.open(path, "rt", newline="") as file:
        jobs = [
            TraceJob(
                id=row["jobid"],
                submit_s=float(row["start_ts"]),
                runtime_s=float(row["runtime"]),
                cores=CORES_PER_NODE * int(row["number_of_nodes"]),
                declared_s=60 * int(row["req_whole_time"]),
                executable=row["algorithm"],
                arguments=" ".join(f"--{name} {row[name]}" for name in PARAMETERS),
                joules=JOULES_PER_KWH * float(row["energy_from_delta_e"]) or None,
            )
            for row in csv.DictReader(file)
        ]
    return sorted(jobs, key=lambda job: job.submit_s)


def gain(scores: Scores) -> float:
    return 1 - scores.error_s / scores.baseline_error_s


@click.command(help=__doc__)
@click.option("--energy", type=FILE, help="c6enpls_jobs.csv.gz")
@click.option("--hide-declared", is_flag=True, help="From the model and the baseline alike.")
@click.argument("traces", nargs=-1, type=FILE)
def main(energy: Path | None, hide_declared: bool, traces: tuple[Path, ...]) -> None:
    if traces:
        print("| Log | Jobs scored | Error | Baseline's | Below it by | Coverage | CPU time |\n" + "|---" * 7 + "|")
        gains = []
        for path in traces:
            jobs = [replace(job, declared_s=None) if hide_declared else job for job in read_trace(path).jobs]
            began = time.process_time()
            scores = score(jobs, predict(jobs))
            gains.append(gain(scores))
            print(
                f"| {path.name.partition('.')[0]} | {scores.jobs:,} | {scores.error_s:,.0f} s",
                f"| {scores.baseline_error_s:,.0f} s | {gains[-1]:.1%} | {scores.coverage:.1%}",
                f"| {time.process_time() - began:.0f} s |",
                flush=True,
            )
        print(f"| mean | | | | {statistics.mean(gains):.1%} | | |\n")
    if energy:
        jobs = measured_jobs(energy)
        found = score(jobs, predict(jobs)).energy
        print("| Jobs scored | By the model | Error | Of watts x predicted time | Below it by |\n" + "|---" * 5 + "|")
        print(
            f"| {found.jobs:,} | {found.modelled:,} | {found.error_j / 1000:.1f} kJ",
            f"| {found.plain_error_j / 1000:.1f} kJ | {1 - found.error_j / found.plain_error_j:.1%} |",
        )


if __name__ == "__main__":
    main()
