"""`overlay init`."""

from pathlib import Path
from typing import Any

import click

from overlay.cli.options import config_option


@click.command()
@config_option
@click.option("--name", metavar="NAME", help="Of this instance. Default: overlay.")
@click.option("--collector", metavar="HOST:PORT", help="The pool's collector.")
@click.option("--pool-token", metavar="FILE", help="The daemon's token for the pool.")
@click.option("--drone-token", metavar="FILE", help="The drones' token for the pool.")
@click.option("--site", metavar="NAME", help="Default: hpc.")
@click.option("--backend", metavar="slurm|pbs", help="Default: slurm.")
@click.option("--host", metavar="HOST", help="The login node. Default: this machine, without SSH.")
@click.option("--port", metavar="PORT", help="Of its sshd. Not asked for.")
@click.option("--user", metavar="NAME", help="The account there. Default: as here.")
@click.option("--key-file", metavar="FILE", help="Its SSH key. Default: the usual ones in ~/.ssh.")
@click.option("--known-hosts", metavar="FILE", help="Default: ~/.ssh/known_hosts. Not asked for.")
@click.option("--command-dir", metavar="DIR", help="Holds the batch system's commands. Not asked for.")
@click.option("--condor-dir", metavar="DIR", help="HTCondor on the workers. Default: on their PATH.")
@click.option("--condor-config", metavar="KEY=VALUE", multiple=True, help="For the drones' HTCondor. Not asked for.")
@click.option("--account", metavar="NAME", help="To charge at the site. Default: the site's choice.")
@click.option("--partitions", metavar="A,B", help="Or queues. Default: the site's default.")
@click.option("--cores", metavar="N", help="The most to hold at once. Default: 256, or what the site allows.")
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, and take the defaults.")
def init(path: Path, yes: bool, **flags: Any) -> None:
    """Write a first configuration, from a few questions and from what the site says. Overwrites nothing."""
    from overlay.cli.interview import write_first_config

    write_first_config(path, flags, yes)
