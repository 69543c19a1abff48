"""A burst of short jobs through the daemon, measured from Slurm's and HTCondor's own records."""

import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click
import msgspec
import yaml

from overlay.lab.figures import measure
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from overlay.setup import load_setup

QUIET_S = 15


def burst(config: Path, run: Callable[..., str], jobs: int, seconds: int) -> None:
    prefix = f"{load_setup(config).config.name}."
    with subprocess.Popen([sys.executable, "-m", "overlay", "run", "-c", config]) as daemon:
        try:
            time.sleep(QUIET_S)
            early = run("squeue", "--noheader", "--format=%j").count(prefix)
            description = f"executable = /bin/sleep\narguments = {seconds}\nqueue {jobs}\n"
            cluster = run("condor_submit", "-terse", "-", input=description).partition(".")[0]
            wait_for(lambda: not run("condor_q", cluster, "-af", "ProcId"), "the jobs", 3600)
            wait_for(lambda: prefix not in run("squeue", "--noheader", "--format=%j"), "the drones to go", 3600)
        finally:
            daemon.terminate()
    figures = measure(run, [int(cluster)], prefix)
    more = {"drones_while_queue_empty": early, "efficiency": round(figures.efficiency, 3)}
    print(msgspec.json.format(msgspec.json.encode(msgspec.to_builtins(figures) | more)).decode())


@click.command(help=__doc__)
@click.option("--jobs", default=96, show_default=True)
@click.option("--seconds", default=20, show_default=True)
@click.option("-c", "--config", type=click.Path(path_type=Path), help="Use this running pool and site, not a new lab.")
@click.option("--through", default="", help="With -c: a command to put before condor_submit, squeue and the like.")
def main(jobs: int, seconds: int, config: Path | None, through: str) -> None:
    def run(*words: str, input: str | None = None) -> str:
        return subprocess.check_output([*shlex.split(through), *words], input=input, text=True)

    if config:
        burst(config, run, jobs, seconds)
        return
    with Lab() as lab:
        (config := lab.dir / "overlay.yaml").write_text(yaml.safe_dump(lab.config()))
        burst(config, lab.run, jobs, seconds)


if __name__ == "__main__":
    main()
