"""Sick nodes on the command line."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from overlay.cli import completion
from overlay.cli.options import config_option, json_option
from overlay.model.errors import BadInput
from overlay.model.wording import counted, moment

if TYPE_CHECKING:
    from overlay.model.sickness import SickNode


@click.command()
@config_option
@click.argument("key", metavar="SITE/NODE", shell_complete=completion.names(completion.nodes))
@json_option
def clear(path: Path, key: str, as_json: bool) -> None:
    """Put a sick node back into service now, and forget that it was sick."""
    from overlay.cli.tables import print_json
    from overlay.setup import load_setup
    from overlay.web.remote import ask

    site, _, node = key.strip().partition("/")
    if not (site and node):
        raise BadInput(f"{key!r} names no node. Write it as `overlay status` does, like hpc/node17.")
    answer = ask(load_setup(path, credentials=False), "POST", "sites", site, "nodes", node, "clear")
    print_json(answer) if as_json else click.echo(answer["message"])


def print_sick_nodes(nodes: Sequence["SickNode"]) -> None:
    from overlay.cli.tables import print_table

    if nodes:
        rows = ((node.key, moment(node.until), f"{node.symptom}: {node.cause}") for node in nodes)
        print_table(("SICK NODE", "OUT UNTIL", "WHY"), rows)
        click.echo()


def print_node(node: "SickNode") -> None:
    click.echo(f"At {moment(node.since)}, it was found that node {node.key} {node.symptom}: {node.cause}.")
    if time.time() < node.until:
        click.echo(f"It is out of service until {moment(node.until)}, or until `overlay clear {node.key}`.")
    else:
        click.echo(f"It has been back in service since {moment(node.until)}.")
    click.echo(f"It has been found sick {counted(node.times, 'time')}, and each time doubles the pause.")
