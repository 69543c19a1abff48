"""`status --watch`."""

import asyncio
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from overlay.cli.printing import print_status
from overlay.daemon import queries
from overlay.daemon.queries import Status
from overlay.model.errors import BadInput, Failure
from overlay.model.wording import counted, moment, span
from overlay.setup import load_setup

# The lines of a status that are neither a site, a node, a warning nor a drone.
OTHER_LINES = 10


def watch_status(path: Path, every_s: float, *, as_json: bool) -> None:
    """Until Ctrl-C. After the first, a reading that fails is shown, and tried again."""
    on_screen, last = sys.stdout.isatty() and not as_json, None
    with suppress(KeyboardInterrupt):
        while True:
            try:
                found: Status | str = asyncio.run(queries.status(load_setup(path, credentials=False)))
            except (BadInput, Failure) as error:
                if last is None:
                    raise
                found = str(error)
            if on_screen:
                click.clear()
                click.echo(f"{moment(time.time())}, every {span(every_s)}. Ctrl-C ends it.")
            if on_screen or _gist(found) != last:
                _show(found, on_screen=on_screen, as_json=as_json)
            last = _gist(found)
            time.sleep(every_s)


def _show(found: Status | str, *, on_screen: bool, as_json: bool) -> None:
    if isinstance(found, str):
        click.echo(found, err=True)
    elif as_json:
        click.echo(msgspec.json.encode(found))
    elif on_screen:
        warnings = len(found.warnings) + sum(len(site.warnings) for site in found.sites.values())
        taken = OTHER_LINES + 2 * len(found.sites) + 2 * len(found.sick_nodes) + 3 * warnings
        room = max(1, shutil.get_terminal_size().lines - taken)
        print_status(replace(found, drones=found.drones[:room]))
        if left_out := found.drones[room:]:
            click.echo(f"\nThere is no room for {counted(len(left_out), 'more drone')}.")
    else:
        click.echo(moment(time.time()))
        print_status(found)
        click.echo()


def _gist(found: Status | str) -> object:
    """Without what changes with the time alone, as spending does."""
    if isinstance(found, str):
        return found
    sites = {name: (site.state, site.limits, site.warnings, site.downtimes) for name, site in found.sites.items()}
    drones = [(drone.name, drone.state, drone.retiring) for drone in found.drones]
    return sites, drones, replace(found, sites={}, drones=[])
