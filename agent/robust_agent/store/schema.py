"""The tables. A change here needs a migration; times are microseconds since the Unix epoch."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()
# Not Alembic's default name, which the user's own application may be using in the same database.
VERSION_TABLE = "robust_agent_version"

# Byte order: several times faster to index than a language's, and the same on both databases.
KEY = Text().with_variant(Text(collation="C"), "postgresql")
SERIAL = BigInteger().with_variant(Integer(), "sqlite")


def names() -> list[str]:
    """Of the tables and their indexes, which share one name space."""
    tables = metadata.tables
    return [*tables, *(str(index.name) for table in tables.values() for index in table.indexes)]


def required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def key(name: str, kind: Any = KEY) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def serial_id() -> Column[Any]:
    return Column("id", SERIAL, primary_key=True)


predictions = Table(
    "predictions",
    metadata,
    key("model"),
    key("id"),
    key("version"),
    Column("outcome_id", KEY),
    required("timestamp", BigInteger),
    required("shadow", Boolean),
    Column("prediction", Text),
    Column("score", Double),
    Column("scores_checksum", Double),
    Column("outcome", Text),  # one that came in this very record; a row in `outcomes` would double the cost
    required("batch", BigInteger),
    # The migration makes it partial. To say so here would have every command load PostgreSQL's dialect.
    Index("predictions_by_outcome_id", "model", "outcome_id"),
    sqlite_with_rowid=False,
)

# Every other outcome ever reported, corrected ones too: that is how an old file is known to be old.
outcomes = Table(
    "outcomes",
    metadata,
    key("model"),
    key("id"),
    key("timestamp", BigInteger),
    key("checksum", BigInteger),  # of `outcome`, which can be too long for an index
    required("outcome", Text),
    required("batch", BigInteger),
    required("position", Integer),
    sqlite_with_rowid=False,
)

unmatched_outcomes = Table(
    "unmatched_outcomes",
    metadata,
    key("model"),
    key("id"),
    required("received", BigInteger),
    sqlite_with_rowid=False,
)

# Work that the jobs have not folded yet. A cursor over a sequence would skip late commits.
batches = Table(
    "batches",
    metadata,
    serial_id(),
    required("model", KEY),
    required("origin", Text),
    required("received", BigInteger),
    required("size", BigInteger),
    Column("outcomes", LargeBinary),
    Index("batches_by_model", "model", "id"),
    sqlite_autoincrement=True,
)

blocks = Table(
    "blocks",
    metadata,
    serial_id(),
    required("model", KEY),
    required("shelf", KEY),
    Column("batch", BigInteger),  # null once folded
    required("rows", Integer),
    required("size", BigInteger),
    required("first", BigInteger),
    required("last", BigInteger),
    Index("blocks_by_time", "model", "shelf", "last"),
    Index("blocks_by_batch", "batch"),
    sqlite_autoincrement=True,
)

# Apart from `blocks`, because SQLite rewrites a whole row to change one column.
block_data = Table(
    "block_data",
    metadata,
    key("id", SERIAL),
    required("core", LargeBinary),
    Column("inputs", LargeBinary),
)

summaries = Table(
    "summaries",
    metadata,
    serial_id(),
    required("model", KEY),
    required("span", BigInteger),
    required("start", BigInteger),
    required("rows", BigInteger),
    required("split", Boolean),
    required("digest", LargeBinary),
    Index("summaries_by_bucket", "model", "span", "start", "rows", "split"),
)

stale_seconds = Table(
    "stale_seconds", metadata, key("model"), key("start", BigInteger), sqlite_with_rowid=False
)

rejects = Table(
    "rejects",
    metadata,
    key("model"),
    key("fingerprint"),
    required("kind", Text),
    required("received", BigInteger),
    required("source", Text),
    Column("source_digest", KEY),
    Column("line", BigInteger),
    required("reason", Text),
    required("record", Text),
    required("defaults", Text),
    Column("records", BigInteger, nullable=False, server_default="1"),
    Index("rejects_by_time", "model", "received"),
    Index("rejects_by_source", "model", "source_digest"),
)

# A KServe request or response that waits for its other half.
kserve_halves = Table(
    "kserve_halves",
    metadata,
    key("model"),
    key("call"),
    key("side"),
    required("received", BigInteger),
    required("half", LargeBinary),
)

references = Table(
    "model_references",
    metadata,
    serial_id(),
    required("model", KEY),
    Column("version", Text),
    required("origin", Text),
    required("source", Text),
    required("fingerprint", Text),
    required("set_at", BigInteger),
    required("rows", BigInteger),
    required("labelled", BigInteger),
    required("rejected", BigInteger),
    Column("profile_key", Text),
    Column("profile", LargeBinary),
    sqlite_autoincrement=True,
)

watchers = Table(
    "watchers",
    metadata,
    key("model"),
    key("name"),
    required("last_seen", BigInteger),
    required("state", LargeBinary),
)

drift_changes = Table(
    "drift_changes",
    metadata,
    key("model"),
    key("watcher"),
    key("key"),
    required("onset", BigInteger),
    Column("ended", BigInteger),
    required("change", Text),
)

collector_drops = Table(
    "collector_drops",
    metadata,
    key("model"),
    key("collector"),
    key("reason"),
    required("total", BigInteger),
    required("updated", BigInteger),
    Column("heard", BigInteger, nullable=False, server_default="0"),  # last reported, to within a day
)

# Salted digests of the ids and units that were forgotten.
tombstones = Table("tombstones", metadata, key("model"), key("digest"), sqlite_with_rowid=False)

# Small documents that a model's jobs keep: their progress, their latest results.
model_state = Table("model_state", metadata, key("model"), key("name"), required("value", LargeBinary))
