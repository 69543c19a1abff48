"""One account's runs, a page at a time."""

import sqlalchemy as sa

from overlay.model.history import JobRun
from overlay.store.runs import run_in
from overlay.store.store import Store
from overlay.store.tables import drones, runs

EndedKey = tuple[float, float, str]  # its end, its start and its job


def ended_runs(
    store: Store, account: str | None, *, limit: int, before: EndedKey | None, job: tuple[str | None, str] | None
) -> list[tuple[JobRun, float | None]]:
    """The latest first, each with its drone's price. `job` is a schedd, if that is known, and an id."""
    order = runs.c.ended_at, runs.c.started_at, runs.c.job
    query = sa.select(runs).order_by(*(column.desc() for column in order)).limit(limit)
    if account is not None:
        query = query.where(runs.c.account == account)
    if before:
        query = query.where(runs.c.ended_at <= before[0], sa.tuple_(*order) < before)
    if job and job[0]:
        query = query.where(runs.c.job >= f"{job[0]}#{job[1]}#", runs.c.job < f"{job[0]}#{job[1]}$")
    elif job:
        query = query.where(runs.c.job.contains(f"#{job[1]}#", autoescape=True))
    with store.transaction() as connection:
        found = [run_in(row) for row in connection.execute(query)]
        priced = sa.select(drones.c.name, drones.c.price).where(drones.c.name.in_({run.drone for run in found}))
        prices = {row.name: row.price for row in connection.execute(priced)}
    return [(run, prices.get(run.drone)) for run in found]
