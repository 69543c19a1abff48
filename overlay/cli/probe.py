"""`overlay probe`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from overlay.cli.completion import names, sites
from overlay.cli.options import DURATION, config_option, json_option
from overlay.model.errors import BadInput

if TYPE_CHECKING:
    from overlay.config.design import Design
    from overlay.daemon.probe import Findings, Stage
    from overlay.setup import Setup


@click.command()
@config_option
@click.argument("site", shell_complete=names(sites))
@click.option("--shape", metavar="NAME", help="Default: the site's smallest.")
@click.option("--wait", "wait_s", type=DURATION, default="1h", help="How long it may be pending. Default: 1h.")
@json_option
def probe(path: Path, site: str, shape: str | None, wait_s: float, as_json: bool) -> None:
    """Send one real drone to a site, and report each stage of its life. It takes no job."""
    import asyncio
    import signal

    from overlay.cli.tables import print_json
    from overlay.daemon.probe import Probe
    from overlay.setup import load_setup

    def tell(stage: "Stage") -> None:
        line = f"{'ok' if stage.ok else 'FAILED':7} {stage.stage:8} {stage.seconds:6.1f}s  {stage.detail}"
        click.echo(line, err=as_json)

    async def follow() -> "Findings":
        running = asyncio.create_task(Probe(setup, design, wait_s, tell).run())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)
        return await running

    design = _chosen(setup := load_setup(path), site, shape)
    found = asyncio.run(follow())
    if as_json:
        print_json(found)
    elif found.ok:
        click.echo(f"Drones of {design.shape.key} work.")
    elif found.log:
        click.echo("\n  ".join(["The end of its log:", *found.log.splitlines()]))
    if found.left_behind:
        click.echo(f"{found.drone} may still be at {site}: {found.left_behind}. Cancel it there.", err=True)
    sys.exit(0 if found.ok else 1)


def _chosen(setup: "Setup", site: str, shape: str | None) -> "Design":
    from overlay.config.reader import suggest

    if site not in setup.config.sites:
        raise BadInput(f"{setup.source.path} has no site {site!r}. {suggest(site, setup.config.sites)}")
    designs = {design.shape.name: design for design in setup.designs.values() if design.shape.site == site}
    if shape is None:
        return min(designs.values(), key=lambda design: (design.shape.size.gpus, design.shape.held_cores))
    if shape not in designs:
        raise BadInput(f"Site {site} has no shape {shape!r}. {suggest(shape, designs)}")
    return designs[shape]
