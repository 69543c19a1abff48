"""Drones, their events, and notes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

DRONE_COLUMNS: tuple[tuple[sa.types.TypeEngine[Any], bool, str], ...] = (
    (sa.String(64), False, "site shape state job_class design"),
    (sa.BigInteger(), False, "cores memory_mb disk_mb gpus held_cores walltime_s idle_exit_s"),
    (sa.Double(), False, "price requested_at"),
    (sa.Double(), True, "submitted_at pending_at started_at joined_at ends_at ended_at missing_since"),
    (sa.Boolean(), False, "standing worked"),
    (sa.Text(), False, "reason detail"),
    (sa.Text(), True, "remote_id retiring outcome log"),
)


def upgrade() -> None:
    op.create_table(
        "drones",
        sa.Column("name", sa.String(128), primary_key=True),
        *(sa.Column(name, kind, nullable=null) for kind, null, names in DRONE_COLUMNS for name in names.split()),
    )
    op.create_index("drones_by_end", "drones", ["site", "ended_at"])
    op.create_table(
        "events",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("drone", sa.String(128), nullable=False, index=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table(
        "notes", sa.Column("key", sa.String(128), primary_key=True), sa.Column("value", sa.Text, nullable=False)
    )
