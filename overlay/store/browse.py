"""What the dashboard asks of the stored drones and runs. Every call blocks."""

from collections.abc import Sequence
from typing import Literal

import sqlalchemy as sa
from msgspec import Struct

from overlay.model.drone import NOT_STARTED, Drone, Outcome, State
from overlay.model.history import JobRun
from overlay.store.runs import run_in
from overlay.store.store import Store, drone_in
from overlay.store.tables import drones, runs, usage

Which = Literal["all", "running", "pending", "ended", "failed"]
FILTERS: dict[Which, sa.ColumnElement[bool]] = {
    "all": sa.true(),
    "running": drones.c.state.not_in([state.value for state in (*NOT_STARTED, State.ENDED)]),
    "pending": drones.c.state.in_([state.value for state in NOT_STARTED]),
    "ended": drones.c.state == State.ENDED.value,
    "failed": drones.c.outcome.in_([outcome.value for outcome in (Outcome.FAILED, Outcome.REFUSED, Outcome.LOST)]),
}


class Results(Struct, frozen=True):
    """Of the runs that ended on drones."""

    runs: int
    succeeded: int
    failed: int
    mean_wait_s: float | None
    bytes_moved: int


def find_drones(store: Store, which: Which, site: str, words: str, offset: int, limit: int) -> tuple[int, list[Drone]]:
    """How many there are, and some of them, the newest first. Each word must be somewhere in the record."""
    columns = drones.c.name, drones.c.remote_id, drones.c.state, drones.c.outcome, drones.c.detail
    wanted = [FILTERS[which], drones.c.site == site if site else sa.true()]
    wanted += [sa.or_(*(column.icontains(word, autoescape=True) for column in columns)) for word in words.split()]
    page = sa.select(drones).where(*wanted).order_by(drones.c.requested_at.desc(), drones.c.name)
    with store.transaction() as connection:
        total = connection.execute(sa.select(sa.func.count()).select_from(drones).where(*wanted)).scalar_one()
        return total, [drone_in(row) for row in connection.execute(page.offset(offset).limit(limit))]


def runs_on(store: Store, names: Sequence[str]) -> list[JobRun]:
    with store.transaction() as connection:
        return [run_in(row) for row in connection.execute(sa.select(runs).where(runs.c.drone.in_(names)))]


def dropped_core_s(store: Store, names: Sequence[str]) -> dict[str, float]:
    """By drone, what its jobs held in the runs of which only sums are left."""
    query = sa.select(usage.c.drone, sa.func.sum(usage.c.held_s)).where(usage.c.drone.in_(names))
    with store.transaction() as connection:
        return dict(connection.execute(query.group_by(usage.c.drone)).all())


def results_since(store: Store, since: float) -> Results:
    # An earlier release stored no exit status.
    completed = sa.and_(runs.c.finished, runs.c.exit_code.is_(None), runs.c.exit_signal.is_(None))
    query = sa.select(
        sa.func.count(),
        sa.func.count().filter(sa.or_(runs.c.exit_code == 0, completed)),
        sa.func.count().filter(sa.or_(runs.c.exit_code != 0, runs.c.exit_signal.is_not(None))),
        sa.func.avg(runs.c.started_at - runs.c.queued_at),
        sa.func.sum(sa.func.coalesce(runs.c.bytes_in, 0) * 1.0 + sa.func.coalesce(runs.c.bytes_out, 0)),
    ).where(runs.c.ended_at > since, runs.c.drone != "")
    with store.transaction() as connection:
        count, succeeded, failed, wait_s, moved = connection.execute(query).one()
    return Results(count, succeeded, failed, wait_s, int(moved or 0))
