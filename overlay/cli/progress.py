"""A progress bar on stderr: redrawn on a terminal, and printed once at the end elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total)
        shown = 0

        def update(completed: int) -> None:
            nonlocal shown
            if completed != shown:
                progress.update(task, completed=(shown := completed))

        yield update
        update(total)
