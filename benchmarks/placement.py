"""The CPU time that predicting and planning take for each job that is placed.

A log's first half is the history. Then batches of its later jobs wait at once, before a fleet that is half full.
"""

import time
from collections import Counter
from pathlib import Path

import click
from msgspec.structs import replace

from overlay.model.drone import Drone, State
from overlay.model.history import JobRun
from overlay.model.job import JobClass, RunningJob
from overlay.model.resources import Resources
from overlay.model.site import Limits, Shape
from overlay.model.snapshot import Snapshot
from overlay.policy.decide import decide
from overlay.predict.predictor import Predictor, train
from overlay.setup import Setup, load_setup
from overlay.twin.traces.read import read_trace
from overlay.twin.traces.trace import TraceJob, submission_of

HISTORY = 20_000


def half_full(shape: Shape, number: int, now: float) -> Drone:
    left_s, used = shape.usable_s * (number % 7 + 1) / 7, shape.size.cores // 2
    return Drone(
        name=f"{shape.key}-{number}",
        site=shape.site,
        shape=shape.name,
        size=shape.size,
        held_cores=shape.size.cores,
        price=shape.price,
        walltime_s=shape.walltime_s,
        requested_at=now - 600,
        started_at=now - 500,
        joined_at=now - 400,
        ends_at=now + left_s,
        state=State.SERVING,
        worked=True,
        kind=shape.key,
        used=Resources(used),
        jobs=(RunningJob(used, now - 400, now + left_s / 2, now + left_s),),
    )


def place(setup: Setup, predictor: Predictor, jobs: list[TraceJob], now: float) -> tuple[float, int, int]:
    """The seconds taken, the classes, and the jobs that got room or a drone."""
    shapes = [design.shape for design in setup.designs.values()]
    sites = [setup.site(name, tuple(s for s in shapes if s.site == name), None, None) for name in setup.config.sites]
    drones = tuple(half_full(shapes[n % len(shapes)], n, now) for n in range(max(6, len(jobs) // 10)))
    counts, keys = Counter(map(submission_of, jobs)), tuple(shape.key for shape in shapes)
    began = time.process_time()
    classes = [
        JobClass(
            id=str(n),
            count=counts[kind],
            need=Resources(kind.cores),
            runtime_s=kind.declared_s or setup.default_runtime_s,
            basis="declared" if kind.declared_s else "assumed",
            waiting_since=now,
            shapes=keys,
            kinds=keys,
            estimate=estimate,
        )
        for n, (kind, estimate) in enumerate(zip(counts, predictor.estimates(list(counts), now), strict=True))
    ]
    unlimited = tuple(replace(site, limits=Limits()) for site in sites)
    plan = decide(Snapshot(now=now, policy=setup.policy, sites=unlimited, drones=drones, jobs=tuple(classes)))
    return time.process_time() - began, len(classes), sum(job.count for job in classes if job.id not in plan.waits)


@click.command(help=__doc__)
@click.option("-c", "--config", type=click.Path(exists=True, path_type=Path), required=True)
@click.argument("traces", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(config: Path, traces: tuple[Path, ...]) -> None:
    setup, sizes = load_setup(config, credentials=False), (10, 100, 1000)
    print("| Log |", *(f"{size} at once |" for size in sizes))
    for path in traces:
        trace = read_trace(path)
        half, cells = len(trace.jobs) // 2, []
        now = trace.epoch + trace.jobs[half].submit_s
        (predictor := Predictor()).replay(
            JobRun(job=job.id, submission=submission_of(job), started_at=at, ended_at=at + job.runtime_s)
            for job in trace.jobs[:half][-HISTORY:]
            if (at := trace.epoch + job.submit_s) + job.runtime_s < now
        )
        if lesson := predictor.lesson(now, force=True):
            predictor.adopt(train(lesson))
        for size in sizes:
            batches = [trace.jobs[start : start + size] for start in range(half, half + 2000, size)]
            # Hours apart, so that no estimate is left over from the batch before.
            results = [place(setup, predictor, batch, now + 7200 * (n + 1)) for n, batch in enumerate(batches)]
            seconds, classes, placed = map(sum, zip(*results, strict=True))
            cells.append(f"{1000 * seconds / placed:.2f} ms ({classes / placed:.2f} classes a job) |")
        print(f"| {path.name.partition('.')[0]} |", *cells)


if __name__ == "__main__":
    main()
