"""More of each run, the accounts, the dashboard's samples, and what two daemons share."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

Columns = tuple[tuple[sa.types.TypeEngine[Any], str], ...]

RUN_COLUMNS: Columns = (
    (sa.Text(), "name node account"),
    (sa.BigInteger(), "exit_code exit_signal bytes_in bytes_out"),
    (sa.Double(), "queued_at read_s"),
)
# The key of each table, and its other columns, of which none may be null.
TABLES: dict[str, tuple[Columns, Columns]] = {
    "samples": (((sa.Integer(), "step_s"), (sa.Double(), "at")), ((sa.Text(), "value"),)),
    "rates": (((sa.Text(), "series"), (sa.Double(), "at")), ((sa.Double(), "value"),)),
    "sightings": (
        ((sa.Text(), "job"), (sa.Double(), "started_at")),
        ((sa.Text(), "drone owner group"), (sa.BigInteger(), "cores gpus"), (sa.Double(), "ended_at")),
    ),
    "usage": (
        ((sa.Text(), "drone"), (sa.Double(), "day"), (sa.Text(), "owner group")),
        ((sa.Double(), "held_s held_carbon held_price busy_s busy_carbon busy_price"),),
    ),
    "booked": (((sa.BigInteger(), "digest"),), ((sa.Double(), "started_at"),)),
    "accounts": (
        ((sa.Double(), "starts_at ends_at"), (sa.Text(), "site use owner group")),
        ((sa.Double(), "core_hours money electricity kwh co2e_kg"),),
    ),
    "spending": (((sa.Text(), "site"), (sa.Double(), "starts_at ends_at")), ((sa.Double(), "core_hours money"),)),
    "lease": (((sa.BigInteger(), "epoch"),), ((sa.Text(), "holder session"), (sa.Double(), "expires_at"))),
    "files": (((sa.Text(), "name"),), ((sa.Double(), "written_at"), (sa.LargeBinary(), "data"))),
}


def upgrade() -> None:
    for column in _columns(RUN_COLUMNS):
        op.add_column("runs", column)
    op.add_column("drones", sa.Column("audited", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("drones_by_request", "drones", ["requested_at"])
    for name, (key, rest) in TABLES.items():
        op.create_table(name, *_columns(key, primary_key=True, autoincrement=False), *_columns(rest, nullable=False))
    op.create_index("booked_by_start", "booked", ["started_at"])
    op.create_index("sightings_by_drone", "sightings", ["drone"])
    op.create_index("drones_by_audit", "drones", ["audited", "name"])
    op.create_index("runs_by_account", "runs", ["account", "ended_at"])
    if op.get_bind().dialect.name == "postgresql":
        op.execute("INSERT INTO lease (epoch, holder, session, expires_at) VALUES (0, '', 'nobody yet', 0)")
        op.alter_column("events", "id", type_=sa.BigInteger())
        op.execute("ALTER SEQUENCE events_id_seq AS bigint")
        # SQLite has never held text to these lengths, and orders it by its bytes.
        op.alter_column("runs", "job", type_=sa.Text(collation="C"))
        for table, names in (("drones", "name site shape job_class design"), ("events", "drone"), ("notes", "key")):
            for name in names.split():
                op.alter_column(table, name, type_=sa.Text())


def _columns(columns: Columns, **rest: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, **rest) for kind, names in columns for name in names.split()]
