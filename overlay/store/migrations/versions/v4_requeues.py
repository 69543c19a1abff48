"""What a drone ran before its site requeued it."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("drones", sa.Column("ran_before_s", sa.Double, nullable=False, server_default="0"))
