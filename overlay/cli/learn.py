"""`overlay bench learn`."""

from pathlib import Path

import click

from overlay.cli.bench import processes_option, writing


@click.command()
@click.option("--generations", type=click.IntRange(1, 100_000), default=50, show_default=True, metavar="N")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True, metavar="N")
@processes_option
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), default="weights.json", show_default=True, metavar="FILE"
)
def learn(generations: int, seed: int, processes: int | None, out: Path) -> None:
    """Train the policy `learned` on generated loads. Name the file as policy.weights to use it."""
    import msgspec

    from overlay.policy.learned.network import Weights
    from overlay.twin.bench.learn import train
    from overlay.twin.bench.workers import workers
    from overlay.twin.output import make_folder

    make_folder(out.parent)
    with writing(out):
        out.touch()  # a place that cannot be written is better found before the training than after it
    with workers(processes) as run:
        for number, generation in enumerate(train(generations, seed, lambda tasks: run(tasks, int)), 1):
            click.echo(f"Generation {number}: {generation.relative_bill:.3f} of threshold's bill", err=True)
    with writing(out):
        out.write_bytes(msgspec.json.encode(Weights(1, generation.weights)) + b"\n")
    click.echo(f"Wrote {out}.", err=True)
