"""The schema. A change here needs a script in migrations/versions/."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, String, Table, Text
from sqlalchemy.sql import false

metadata = MetaData()

# SQLite ignores the lengths.
NAME, WORD = (String(length).with_variant(Text(), "postgresql") for length in (128, 64))

# Keyed by our own name: two sites, or one site on two days, may issue the same job id.
drones = Table(
    "drones",
    metadata,
    Column("name", NAME, primary_key=True),
    *(Column(name, WORD, nullable=False) for name in ("site", "shape", "job_class", "design")),
    Column("state", String(64), nullable=False),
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
    Column("audited", Boolean, nullable=False, server_default=false()),  # AUDITOR has it as it is here
    Column("ran_before_s", Double, nullable=False, server_default="0"),
    Index("drones_by_end", "site", "ended_at"),
    Index("drones_by_request", "requested_at"),
    Index("drones_by_audit", "audited", "name"),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer().with_variant(BigInteger(), "postgresql"), primary_key=True),
    Column("drone", NAME, nullable=False, index=True),
    Column("at", Double, nullable=False),
    Column("text", Text, nullable=False),
)

# One row for each attempt at a job that has ended.
runs = Table(
    "runs",
    metadata,
    Column("job", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
    Column("started_at", Double, primary_key=True),
    Column("submission", Text, nullable=False),  # JSON
    *(Column(name, Text, nullable=False) for name in ("shape", "drone")),
    Column("ended_at", Double, nullable=False),
    Column("finished", Boolean, nullable=False),
    *(Column(name, Double) for name in ("cpu_s", "joules", "queued_at", "read_s")),
    *(Column(name, Text) for name in ("energy_source", "name", "node", "account")),
    *(Column(name, BigInteger) for name in ("exit_code", "exit_signal", "bytes_in", "bytes_out")),
    Index("runs_by_end", "ended_at"),
    Index("runs_by_account", "account", "ended_at"),
    Index("runs_by_drone", "drone", "energy_source"),
)

# How far each schedd's history has been read.
cursors = Table("cursors", metadata, Column("schedd", Text, primary_key=True), Column("cursor", Text, nullable=False))

# What the daemon knows beside its drones, as JSON.
notes = Table("notes", metadata, Column("key", NAME, primary_key=True), Column("value", Text, nullable=False))

# The queue and the supply over time.
samples = Table(
    "samples",
    metadata,
    Column("step_s", Integer, primary_key=True, autoincrement=False),
    Column("at", Double, primary_key=True),
    Column("value", Text, nullable=False),  # JSON
)

# Carbon intensity, price of electricity, PUE and watts, each time that one changed.
rates = Table(
    "rates",
    metadata,
    Column("series", Text, primary_key=True),
    Column("at", Double, primary_key=True),
    Column("value", Double, nullable=False),
)

# Runs that were seen on a drone, and of which no history has told yet.
sightings = Table(
    "sightings",
    metadata,
    Column("job", Text, primary_key=True),
    Column("started_at", Double, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("drone", "owner", "group")),
    *(Column(name, BigInteger, nullable=False) for name in ("cores", "gpus")),
    Column("ended_at", Double, nullable=False),  # 0 while it runs
    Index("sightings_by_drone", "drone"),
)

# The sums of the runs that have left `runs` and `sightings` before their drone was rolled up.
usage = Table(
    "usage",
    metadata,
    Column("drone", Text, primary_key=True),
    Column("day", Double, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in ("owner", "group")),
    *(Column(f"{part}_{by}", Double, nullable=False) for part in ("held", "busy") for by in ("s", "carbon", "price")),
)

# Which runs those are, so that one which is read again is not counted again.
booked = Table(
    "booked",
    metadata,
    Column("digest", BigInteger, primary_key=True, autoincrement=False),
    Column("started_at", Double, nullable=False),
    Index("booked_by_start", "started_at"),
)

# What is left of the drones that have been rolled up: by day, and later by month.
accounts = Table(
    "accounts",
    metadata,
    *(Column(name, Double, primary_key=True) for name in ("starts_at", "ends_at")),
    *(Column(name, Text, primary_key=True) for name in ("site", "use", "owner", "group")),
    *(Column(name, Double, nullable=False) for name in ("core_hours", "money", "electricity", "kwh", "co2e_kg")),
)

# The same for budgets: by day, and cut where a budget begins.
spending = Table(
    "spending",
    metadata,
    Column("site", Text, primary_key=True),
    *(Column(name, Double, primary_key=True) for name in ("starts_at", "ends_at")),
    *(Column(name, Double, nullable=False) for name in ("core_hours", "money")),
)

# Which daemon leads on PostgreSQL: one row.
lease = Table(
    "lease",
    metadata,
    Column("epoch", BigInteger, primary_key=True, autoincrement=False),
    *(Column(name, Text, nullable=False) for name in ("holder", "session")),
    Column("expires_at", Double, nullable=False),
)

# Copies of files that lie beside the state, for a daemon on another machine.
files = Table(
    "files",
    metadata,
    Column("name", Text, primary_key=True),
    Column("written_at", Double, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
