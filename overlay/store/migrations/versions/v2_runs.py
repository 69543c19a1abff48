"""Jobs' runs, how far each schedd's history has been read, and drones' energy."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

RUN_COLUMNS: tuple[tuple[sa.types.TypeEngine[Any], bool, str], ...] = (
    (sa.Text(), False, "submission shape drone"),
    (sa.Double(), False, "ended_at"),
    (sa.Boolean(), False, "finished"),
    (sa.Double(), True, "cpu_s joules"),
    (sa.Text(), True, "energy_source"),
)


def upgrade() -> None:
    op.add_column("drones", sa.Column("joules", sa.Double))
    op.add_column("drones", sa.Column("energy_source", sa.Text))
    op.create_table(
        "runs",
        sa.Column("job", sa.Text, primary_key=True),
        sa.Column("started_at", sa.Double, primary_key=True),
        *(sa.Column(name, kind, nullable=null) for kind, null, names in RUN_COLUMNS for name in names.split()),
    )
    op.create_index("runs_by_end", "runs", ["ended_at"])
    op.create_index("runs_by_drone", "runs", ["drone", "energy_source"])
    op.create_table(
        "cursors", sa.Column("schedd", sa.Text, primary_key=True), sa.Column("cursor", sa.Text, nullable=False)
    )
