"""The queue and the supply over time, as stored. Every call blocks."""

from collections.abc import Mapping

import msgspec
import sqlalchemy as sa

from overlay.store.store import Store, put
from overlay.store.tables import samples

# By the length and the start of a step.
Samples = dict[tuple[int, float], dict[str, float]]


def read_samples(store: Store) -> Samples:
    with store.transaction() as connection:
        return {(step_s, at): msgspec.json.decode(text) for step_s, at, text in connection.execute(sa.select(samples))}


def save_samples(store: Store, changed: Samples, kept_from: Mapping[int, float]) -> None:
    """Those that start before `kept_from`, which is by step, are dropped."""
    rows = [
        {"step_s": step_s, "at": at, "value": msgspec.json.encode(values).decode()}
        for (step_s, at), values in changed.items()
    ]
    old = (sa.and_(samples.c.step_s == step_s, samples.c.at < at) for step_s, at in kept_from.items())
    with store.transaction() as connection:
        put(connection, samples, rows)
        connection.execute(sa.delete(samples).where(sa.or_(*old)))
