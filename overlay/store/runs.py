"""The stored runs of jobs. Every call blocks, and takes the store in short turns, so that drones are saved between."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import sqlalchemy as sa

from overlay.model.drone import Drone
from overlay.model.history import JobRun, Submission
from overlay.store.store import Store, batches, drone_in, put
from overlay.store.tables import cursors, drones, runs
from overlay.store.usage import book_stints, stints_in

MOST_RUNS = 50_000
# Counted back from the newest run, so that a pool which has been quiet keeps what it knew.
OLDEST_S = 180 * 86400
BATCH = 500
_NAMES = [str(column.name) for column in runs.columns]


class Runs:
    def __init__(self, store: Store) -> None:
        self._store = store

    def all(self) -> list[JobRun]:
        """In the order of their ends."""
        found: list[JobRun] = []
        order = runs.c.ended_at, runs.c.job, runs.c.started_at
        query = page = sa.select(runs).order_by(*order).limit(4 * BATCH)
        while batch := self._read(page):
            found += batch
            page = query.where(sa.tuple_(*order) > (batch[-1].ended_at, batch[-1].job, batch[-1].started_at))
        return found

    def of_job(self, schedd: str, job_id: str) -> list[JobRun]:
        """A job is named SCHEDD#ID#TIME. Of two that a schedd has given the same id, this is the later."""
        named = (runs.c.job >= f"{schedd}#{job_id}") & (runs.c.job <= f"{schedd}#{job_id}$")
        found = self._read(sa.select(runs).where(named).order_by(runs.c.started_at))
        return [run for run in found if run.job == found[-1].job]

    def cursors(self) -> dict[str, str]:
        with self._store.transaction() as connection:
            return {row.schedd: row.cursor for row in connection.execute(sa.select(cursors))}

    def add(self, ended: Sequence[JobRun]) -> list[JobRun]:
        """Returns those that are news: runs that were not known, and the ends of those known as lower bounds."""
        news: dict[tuple[str, float], JobRun] = {}
        for batch in batches(ended, BATCH):
            known = self._read(sa.select(runs).where(runs.c.job.in_({run.job for run in batch})))
            fresh = merged(known, batch).items() - merged(known, ()).items()
            self.replace([run for _, run in fresh])
            news.update(fresh)
        oldest_at = self._prune() if news else 0.0
        kept = (run for run in news.values() if (run.ended_at or 0) > oldest_at)
        return sorted(kept, key=lambda run: (run.ended_at, run.job))

    def move_cursor(self, schedd: str, cursor: str) -> None:
        """After `add`: a crash in between has the same runs read again, which doubles none."""
        with self._store.transaction() as connection:
            put(connection, cursors, [{"schedd": schedd, "cursor": cursor}])

    def replace(self, changed: Sequence[JobRun]) -> None:
        for batch in batches(changed, BATCH):
            rows = [_row(run) for run in batch]
            with self._store.transaction() as connection:
                put(connection, runs, rows)

    def unsettled(self) -> Iterator[tuple[Drone, list[JobRun]]]:
        """The drones whose measured energy has not been shared among all of their runs, with those runs."""
        unmeasured = sa.select(runs.c.drone).where(sa.func.coalesce(runs.c.energy_source, "modelled") == "modelled")
        query = sa.select(drones).where(drones.c.name.in_(unmeasured), drones.c.joules.is_not(None))
        with self._store.transaction() as connection:
            found = [drone_in(row) for row in connection.execute(query)]
        return ((drone, self._read(sa.select(runs).where(runs.c.drone == drone.name))) for drone in found)

    def _prune(self) -> float:
        """Returns the time up to which none is kept. The accounts keep their sums."""
        ends = sa.select(runs.c.ended_at).order_by(runs.c.ended_at.desc()).limit(1)
        with self._store.transaction() as connection:
            too_old_at = connection.execute(ends).scalar_one() - OLDEST_S
            until: float = max(too_old_at, connection.scalar(ends.offset(MOST_RUNS)) or 0)
        due = sa.select(runs.c.ended_at).where(runs.c.ended_at <= until).order_by(runs.c.ended_at)
        while True:
            with self._store.transaction() as connection:
                step_at = connection.scalar(due.offset(BATCH).limit(1))
                leaving = runs.c.ended_at <= (until if step_at is None else step_at)
                book_stints(connection, list(stints_in(connection, leaving & (runs.c.drone != ""))))
                connection.execute(sa.delete(runs).where(leaving))
            if step_at is None:
                return until

    def _read(self, query: sa.Select[*tuple[Any, ...]]) -> list[JobRun]:
        with self._store.transaction() as connection:
            rows = connection.execute(query).all()
        return [run_in(row) for row in rows]


def merged(known: Iterable[JobRun], found: Iterable[JobRun]) -> dict[tuple[str, float], JobRun]:
    """One for each attempt. What was known stands, unless it was a lower bound and the run has finished after all."""
    attempts = {(run.job, run.started_at): run for run in known}
    for run in found:
        if (before := attempts.get(key := (run.job, run.started_at))) is None or run.finished > before.finished:
            attempts[key] = run
    return attempts


def run_in(row: sa.Row[*tuple[Any, ...]]) -> JobRun:
    values: dict[str, Any] = dict(zip(_NAMES, row, strict=True))
    values["submission"] = _submission(values["submission"])
    return JobRun(**values)


def _row(run: JobRun) -> dict[str, Any]:
    return msgspec.structs.asdict(run) | {"submission": msgspec.json.encode(run.submission).decode()}


@lru_cache(2**12)
def _submission(text: str) -> Submission:
    return msgspec.json.decode(text, type=Submission)
