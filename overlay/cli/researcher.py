"""`overlay estimate`, and how it and `overlay explain` do without the admin's configuration."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from overlay.cli.options import DURATION, Unit, config_option, json_option
from overlay.config import units
from overlay.model.errors import BadInput, Failure

if TYPE_CHECKING:
    from overlay.setup import Setup

instance_option = click.option("--instance", metavar="NAME", help="Which overlay to ask, if several share the pool.")


def admins_setup(path: Path, *, credentials: bool = True) -> "Setup | None":
    """None if no configuration is named, and this account cannot use the usual one."""
    from overlay.setup import load_setup
    from overlay.store.store import Store

    if click.get_current_context().get_parameter_source("path") is not ParameterSource.DEFAULT:
        return load_setup(path, credentials=credentials)
    if not os.access(path, os.R_OK):
        return None
    try:
        with Store((setup := load_setup(path, credentials=credentials)).state, write=False):
            return setup
    except (BadInput, Failure, OSError):
        click.echo(f"Asking the pool, as this account cannot use {path}. Name it with -c to see why.", err=True)
        return None


@click.command()
@click.argument("file", type=click.Path(path_type=Path), metavar="FILE.sub")
@click.argument("settings", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--runtime", "runtime_s", type=Unit("duration", units.duration), help="What a job usually takes.")
@click.option(
    "--max-delay", "delays_s", type=DURATION, multiple=True, help="A delay to price, instead of 4h, 12h and 24h."
)
@instance_option
@config_option
@json_option
def estimate(
    file: Path,
    settings: tuple[str, ...],
    runtime_s: float | None,
    delays_s: tuple[float, ...],
    instance: str | None,
    path: Path,
    as_json: bool,
) -> None:
    """Say where and when a submit file's jobs would run, at what cost and carbon, and what a delay would save.

    It submits nothing, and needs no configuration.
    """
    from overlay.cli.estimate_printing import print_outlook
    from overlay.cli.tables import print_json
    from overlay.client import estimate, sources
    from overlay.client.dry_run import dry_run
    from overlay.pool.leeway import LONGEST_DELAY_S

    if max(delays_s, default=0) > LONGEST_DELAY_S:
        raise BadInput("--max-delay: no job may allow more than 30d.")
    papers, warnings = dry_run(file, settings)
    for warning in warnings:
        click.echo(f"{file}: {warning}", err=True)
    source = sources.of_admin(setup) if (setup := admins_setup(path)) else sources.of_researcher(instance)
    (print_json if as_json else print_outlook)(estimate.estimate(papers, source, runtime_s, delays_s))
