"""The model file's copy in the database, from which a successor on another machine starts. Every call blocks."""

import os
from contextlib import suppress

import sqlalchemy as sa

from overlay.store.model_file import ModelFile
from overlay.store.store import Store, put
from overlay.store.tables import files

NAME = "model"
_COPY = files.c.name == NAME


def share_model(store: Store, file: ModelFile) -> None:
    """The newer of the file and the copy replaces the other."""
    with store.transaction() as connection:
        copied_at = connection.scalar(sa.select(files.c.written_at).where(_COPY)) or 0
    written_at = 0
    with suppress(OSError):
        written_at = int(file.path.stat().st_mtime)
    if written_at < copied_at:
        with store.transaction() as connection:
            data = connection.execute(sa.select(files.c.data).where(_COPY)).scalar_one()
        file.write(data)
        os.utime(file.path, (copied_at, copied_at))
    elif written_at > copied_at:
        with suppress(ValueError):  # the learner warns of a file that cannot be read
            if data := file.read():
                with store.transaction() as connection:
                    put(connection, files, [{"name": NAME, "written_at": written_at, "data": data}])
