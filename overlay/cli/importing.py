"""`overlay import`: other tools' configurations."""

from pathlib import Path

import click

from overlay.model.wording import counted


@click.group(name="import")
def importing() -> None:
    """Turn another tool's configuration into one of overlay's."""


@importing.command()
@click.argument("file", type=click.Path(path_type=Path))
def tardis(file: Path) -> None:
    """Print the equivalent of a COBalD pipeline, or of TARDIS's own file. Nothing in it is evaluated."""
    from overlay.tardis.importer import import_tardis

    text, notes = import_tardis(file)
    click.echo(text, nl=False)
    for note in notes:
        click.echo(note, err=True)
    click.echo(f"Fill in the {counted(text.count('  # FILL IN: '), 'blank')} marked FILL IN.", err=True)
