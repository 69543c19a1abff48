"""Showing the demo: redrawn in place on a terminal, and a line for each change elsewhere."""

from collections import Counter

import click
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from overlay.cli.printing import print_jobs
from overlay.lab.demo import Ending, Scene, run_demo
from overlay.model.wording import counted

COLOURS = {"waiting": "yellow", "running": "green", "done": "blue", "serving": "green", "booting": "cyan"}


def show_demo() -> None:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    last = ""

    def show(scene: Scene) -> None:
        nonlocal last
        if console.is_terminal:
            live.update(_picture(scene), refresh=True)
        elif (line := _line(scene)) != last:
            console.print(f"{scene.elapsed_s:3.0f}s  {(last := line)}")

    with Live(console=console, auto_refresh=False) as live:
        ending = run_demo(console.print, show)
    _report(ending)


def _line(scene: Scene) -> str:
    jobs = ", ".join(f"{count} {state}" for state, count in scene.jobs.items())
    drones = ", ".join(f"{count} {state}" for state, count in Counter(d.state for d, _ in scene.drones).items())
    return f"jobs: {jobs}; drones: {drones or 'none'}"


def _picture(scene: Scene) -> Group:
    bar = Text.assemble(*(("■" * scene.jobs[state], COLOURS[state]) for state in ("done", "running", "waiting")))
    table = Table("DRONE", "SLURM JOB", "STATE", "CORES", "JOBS", box=None, pad_edge=False)
    for drone, jobs in scene.drones:
        state = Text(drone.state, COLOURS.get(drone.state, "yellow"))
        table.add_row(drone.name, drone.remote_id, state, str(drone.size.cores), Text("■" * jobs, "green"))
    return Group("", Text(f"{scene.elapsed_s:.0f}s  {_line(scene)}"), bar, "", table if scene.drones else "")


def _report(ending: Ending) -> None:
    figures = ending.figures
    click.echo(
        f"\n{counted(figures.jobs_done, 'job')} ran in {counted(figures.drones, 'drone')}"
        f" ({figures.drones_unused} unused), and {figures.jobs_started_twice} had to start again.\n"
        f"The first started {figures.first_start_s}s after condor_submit, and all were done in {figures.makespan_s}s."
        f" The last drone left {figures.last_drone_gone_s}s later.\n"
        f"Jobs used {figures.efficiency:.0%} of the {figures.allocated_core_s} core-seconds that Slurm allocated,"
        f" which cost {ending.spent:.4f} at the demo's prices.\n\n"
        "`overlay explain` on the job that is left:"
    )
    print_jobs(ending.misfit)
    click.echo("\nEverything is stopped and removed. To use a real site, start from site-configs/slurm-ssh.yaml.")
