"""Three small workloads, each run on the lab and in the twin under one configuration."""

import random
import subprocess
import sys
import time

import click
import yaml

from overlay.lab.figures import measure
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from overlay.setup import load_setup
from overlay.twin.engine import simulate
from overlay.twin.figures import figures
from overlay.twin.traces.trace import Trace, TraceJob
from overlay.twin.world import load_world

# From sbatch to the start of a job in the new drone, on an idle lab. It is the twin's only input from the lab.
TWIN = {"queue_wait": "1s", "boot": "4s"}

Batch = tuple[int, int, int, int]  # submitted after so many seconds: how many jobs, of how many cores and seconds


def workloads(seed: int) -> dict[str, list[Batch]]:
    dice = random.Random(seed)
    return {
        "burst": [(0, 72, 1, 25)],
        "stream": [(6 * n, dice.randint(1, 4), 1, dice.randint(15, 35)) for n in range(12)],
        "widths": [(0, 2, 8, 40), (0, 6, 4, 25), (0, 8, 2, 20), (0, 12, 1, 30), (60, 3, 8, 20)],
    }


def on_the_lab(lab: Lab, batches: list[Batch]) -> tuple[float, float]:
    command = [sys.executable, "-m", "overlay", "run", "-c", str(lab.dir / "overlay.yaml")]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
        try:
            wait_for(lambda: "Accepted" in lab.ssh_log.read_text(), "the daemon to reach its site")
            began, clusters = time.monotonic(), []
            for at_s in sorted({batch[0] for batch in batches}):
                time.sleep(max(0, began + at_s - time.monotonic()))
                queued = (f"request_cpus = {c}\narguments = {s}\nqueue {n}\n" for at, n, c, s in batches if at == at_s)
                clusters.append(lab.submit("executable = /bin/sleep\n" + "".join(queued)))
            wait_for(lambda: not lab.run("condor_q", "-af", "ProcId") and not lab.run("squeue", "-h"), "the end", 600)
        finally:
            daemon.terminate()
    measured = measure(lab.run, clusters, "lab.")
    return measured.allocated_core_s, measured.makespan_s


def in_the_twin(lab: Lab, batches: list[Batch]) -> tuple[float, float]:
    world = load_world(load_setup(lab.dir / "overlay.yaml"))
    jobs = [(at, cores, seconds) for at, count, cores, seconds in batches for _ in range(count)]
    trace = [TraceJob(id=str(n), submit_s=at, cores=cores, runtime_s=s) for n, (at, cores, s) in enumerate(jobs)]
    result = figures(simulate(world, Trace(time.time(), trace), world.setup.policy))
    return 3600 * sum(result.core_hours.values()), result.makespan_s


@click.command(help=__doc__)
@click.option("--seed", default=0, help="For the stream of jobs.")
@click.argument("names", nargs=-1)
def main(seed: int, names: tuple[str, ...]) -> None:
    print("| Workload | Core-seconds: lab | twin | Difference | Makespan in s: lab | twin | Difference |")
    for name, batches in workloads(seed).items():
        if names and name not in names:
            continue
        with Lab() as lab:
            config = lab.config()
            site = config["sites"]["hpc"]
            site["twin"] = TWIN
            if name == "widths":
                site["shapes"]["wide"] = site["shapes"]["node"] | {"cores": 8}
            (lab.dir / "overlay.yaml").write_text(yaml.safe_dump(config))
            pairs = zip(on_the_lab(lab, batches), in_the_twin(lab, batches), strict=True)
            print(f"| {name} |", *(f"{real:.0f} | {twin:.0f} | {twin / real - 1:+.0%} |" for real, twin in pairs))


if __name__ == "__main__":
    main()
