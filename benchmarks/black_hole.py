"""How many jobs a black hole eats on the lab. Its peer is one healthy drone, and all jobs are one user's.

Run it with `python -m benchmarks.black_hole`.
"""

import time

import click

from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from tests.daemon.two_nodes import BLACK_HOLE, ended, on_two_nodes, waiting_without_node1
from tests.harness import Overlay


@click.command(help=__doc__)
@click.option("--cycle", default="30s")
@click.option("--cores", default=4)
@click.option("--seconds", default=10, help="That a job takes on a healthy node.")
def main(cycle: str, cores: int, seconds: int) -> None:
    with Lab() as lab:
        overlay = Overlay(lab)
        on_two_nodes(overlay, BLACK_HOLE, cores=cores)
        overlay.config["cycle"] = cycle
        del overlay.config["drone"]["idle_exit"]
        overlay.submit("+MaxRuntime = 1800", seconds=seconds, count=1000)
        try:
            overlay.start()
            overlay.says("node hpc/node1 eats jobs", 1800)
            starts = lab.run("condor_history", "-constraint", "ExitCode != 0", "-af", "JobCurrentStartDate").split()
            print(f"found {time.time() - min(map(int, starts)):.0f} s after its first job")
            wait_for(lambda: waiting_without_node1(overlay), "its drone to be replaced", 1800)
            print(f"drained and excluded, having eaten {ended(overlay, 'ExitCode != 0')} jobs")
        finally:
            overlay.kill()
            click.echo(overlay.log, err=True)


if __name__ == "__main__":
    main()
