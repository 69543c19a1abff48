"""The schema. A change here needs a script in migrations/versions/."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, String, Table, Text

metadata = MetaData()

# Keyed by our own name: two sites, or one site on two days, may issue the same job id.
drones = Table(
    "drones",
    metadata,
    Column("name", String(128), primary_key=True),
    *(Column(name, String(64), nullable=False) for name in ("site", "shape", "state", "job_class", "design")),
    *(Column(name, BigInteger, nullable=False) for name in ("cores", "memory_mb", "disk_mb", "gpus")),
    *(Column(name, BigInteger, nullable=False) for name in ("held_cores", "walltime_s", "idle_exit_s")),
    *(Column(name, Double, nullable=False) for name in ("price", "requested_at")),
    *(Column(name, Double) for name in ("submitted_at", "pending_at", "started_at", "joined_at", "ends_at")),
    *(Column(name, Double) for name in ("ended_at", "missing_since", "joules")),
    *(Column(name, Boolean, nullable=False) for name in ("standing", "worked")),
    *(Column(name, Text, nullable=False) for name in ("reason", "detail")),
    *(Column(name, Text) for name in ("remote_id", "retiring", "outcome", "energy_source")),
    # Set once the drone has ended and its site has been asked for its log. Then the row is closed.
    Column("log", Text),
    Index("drones_by_end", "site", "ended_at"),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("drone", String(128), nullable=False, index=True),
    Column("at", Double, nullable=False),
    Column("text", Text, nullable=False),
)

# One row for each attempt at a job that has ended.
runs = Table(
    "runs",
    metadata,
    Column("job", Text, primary_key=True),
    Column("started_at", Double, primary_key=True),
    Column("submission", Text, nullable=False),  # JSON
    *(Column(name, Text, nullable=False) for name in ("shape", "drone")),
    Column("ended_at", Double, nullable=False),
    Column("finished", Boolean, nullable=False),
    *(Column(name, Double) for name in ("cpu_s", "joules")),
    Column("energy_source", Text),
    Index("runs_by_end", "ended_at"),
    Index("runs_by_drone", "drone", "energy_source"),
)

# How far each schedd's history has been read.
cursors = Table("cursors", metadata, Column("schedd", Text, primary_key=True), Column("cursor", Text, nullable=False))

# What the daemon knows beside its drones, as JSON.
notes = Table("notes", metadata, Column("key", String(128), primary_key=True), Column("value", Text, nullable=False))
