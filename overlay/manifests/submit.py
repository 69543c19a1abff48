"""Writes a run's files into a new folder, and hands them to the user's own HTCondor commands."""

import re
import shlex
import shutil
import subprocess
from itertools import count
from pathlib import Path

from overlay.manifests.condor import Bundle
from overlay.model.errors import Failure
from overlay.model.wording import one_line


def submit(bundle: Bundle, parent: Path, name: str) -> tuple[Path, int]:
    """The folder, and the cluster id of the job or of its DAGMan."""
    if not shutil.which(program := bundle.command[0]):
        raise Failure(f"{program} is not on the PATH. Run this on a submit host, or see the files with --dry-run.")
    try:
        folder = _new_folder(parent, name)
        for file, text in bundle.files.items():
            (folder / file).write_bytes(text.encode())
        for inner in bundle.folders:
            (folder / inner).mkdir(parents=True)
    except OSError as error:
        raise Failure(f"Cannot write {error.filename or parent}: {error.strerror}. Name a folder with --dir.") from None
    done = subprocess.run(
        bundle.command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode or not (found := re.search(r"submitted to cluster ([0-9]+)", done.stdout)):
        again = f"cd {shlex.quote(str(folder))} && {shlex.join(bundle.command)}"
        raise Failure(f"{program} failed: {one_line(done.stderr or done.stdout)}\nOnce that is mended, run: {again}")
    return folder, int(found[1])


def _new_folder(parent: Path, name: str) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    for n in count(1):
        folder = parent / (name if n == 1 else f"{name}-{n}")
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    return folder
