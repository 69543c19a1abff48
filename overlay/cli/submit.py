"""`overlay submit`: Kubernetes Jobs and Argo Workflows."""

import shlex
from pathlib import Path
from typing import BinaryIO

import click

from overlay.model.wording import counted, one_line


def _pairs(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    pairs = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals) or name in pairs or word != word.encode(errors="replace").decode():
            raise click.BadParameter(f'"{one_line(word, 80)}". Give each parameter once, as NAME=VALUE in UTF-8.')
        pairs[name] = value
    return pairs


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Print the HTCondor files, and write and submit nothing.")
@click.option(
    "-p", "--parameter", "parameters", multiple=True, callback=_pairs, metavar="NAME=VALUE", help="Of the Workflow."
)
@click.option(
    "--dir",
    "parent",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="Where to make the run's folder. Default: here.",
)
@click.option("-c", "--config", expose_value=False, metavar="FILE", help="Not read: jobs go where condor_submit's do.")
def submit(file: BinaryIO, dry_run: bool, parameters: dict[str, str], parent: Path) -> None:
    """Submit a Kubernetes Job or an Argo Workflow as HTCondor jobs. FILE is YAML or JSON, or - for standard input."""
    from overlay.manifests import submit as submitting
    from overlay.manifests.condor import DAG, OUTPUT, bundle
    from overlay.manifests.read import read_runs

    runs, idle = read_runs(file, getattr(file, "name", "<stdin>"), parameters)
    if idle:
        click.echo(f"These have no effect outside Kubernetes: {', '.join(idle)}.", err=True)
    for run in runs:
        made = bundle(run)
        what = f"{run.kind} {run.name} ({counted(len(made.folders), 'job')})"
        if dry_run:
            for name, text in made.files.items():
                click.echo(f"# ==> {run.name}/{name} <==\n{text}", color=True)
            click.echo(f"{what} was not submitted. Its command would be: {shlex.join(made.command)}", err=True)
            continue
        folder, cluster = submitting.submit(made, parent, run.name)
        log = f"{DAG}.dagman.log" if DAG in made.files else "jobs.log"
        click.echo(
            f"Submitted {what} as cluster {cluster}.\n"
            f"  Files:  {folder}/\n"
            f"  Output: {folder}/{OUTPUT}/, a folder for each job\n"
            f"  Watch:  condor_q {cluster}\n"
            f"  Wait:   condor_wait {shlex.quote(str(folder / log))}\n"
            f"  Stop:   condor_rm {cluster}"
        )
