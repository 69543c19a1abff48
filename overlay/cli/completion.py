"""Shell completion: the command that prints the script, and the names that it offers."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from overlay.cli.options import DEFAULT_CONFIG
from overlay.model.errors import BadInput, Failure

if TYPE_CHECKING:
    from overlay.setup import Setup


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and names.

    \b
    ~/.bashrc                   eval "$(overlay completion bash)"
    ~/.zshrc, after compinit    eval "$(overlay completion zsh)"
    ~/.config/fish/config.fish  overlay completion fish | source
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    click.echo(script(ctx.find_root().command, {}, "overlay", "_OVERLAY_COMPLETE").source())


def names(*sources: Callable[["Setup"], Iterable[str]]) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(ctx: click.Context, _: click.Parameter, begun: str) -> list[str]:
        from overlay.setup import load_setup

        # The shell has not expanded what is being typed.
        path = Path(ctx.params.get("path") or os.environ.get("OVERLAY_CONFIG") or DEFAULT_CONFIG)
        found: list[str] = []
        with suppress(BadInput, Failure, OSError, RuntimeError):  # the command itself says what is wrong
            setup = load_setup(path.expanduser(), credentials=False)
            for source in sources:
                found += (name for name in source(setup) if name.startswith(begun))
        return sorted(found)

    return complete


def sites(setup: "Setup") -> Iterable[str]:
    return setup.config.sites


def drones(setup: "Setup") -> Iterable[str]:
    from overlay.store.store import Store

    with Store(setup.state, write=False) as store:
        return [drone.name for drone in store.open_drones()]


def nodes(setup: "Setup") -> Iterable[str]:
    import json

    from overlay.store.store import Store

    with Store(setup.state, write=False) as store:
        return list(json.loads(store.notes().get("sick_nodes", "{}")))
