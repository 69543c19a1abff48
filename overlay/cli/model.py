"""`overlay model`: the predictions of run time and energy."""

from pathlib import Path

import click

from overlay.cli.evaluate import evaluate
from overlay.cli.options import config_option, json_option


@click.group()
def model() -> None:
    """Train, show and evaluate the models of run time and energy."""


model.add_command(evaluate)


@model.command()
@config_option
@json_option
def train(path: Path, as_json: bool) -> None:
    """Train on the stored runs and the pool's history. The new model is used only if it is better."""
    import asyncio

    from overlay.cli.model_printing import print_trained
    from overlay.cli.tables import print_json
    from overlay.daemon.training import train_now
    from overlay.setup import load_setup

    (print_json if as_json else print_trained)(asyncio.run(train_now(load_setup(path))))


@model.command()
@config_option
@json_option
def show(path: Path, as_json: bool) -> None:
    """Show what predicts now and how well, and what has been learnt of each shape."""
    from overlay.cli.model_printing import print_knowledge
    from overlay.cli.tables import print_json
    from overlay.daemon.training import knowledge
    from overlay.setup import load_setup

    (print_json if as_json else print_knowledge)(knowledge(load_setup(path, credentials=False)))
