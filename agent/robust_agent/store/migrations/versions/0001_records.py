"""Records, summaries, references and drift."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "batches",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("model", KEY, nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("received", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("outcomes", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("batches_by_model", "batches", ["model", "id"])
    op.create_table(
        "block_data",
        sa.Column("id", SERIAL, autoincrement=False, nullable=False),
        sa.Column("core", sa.LargeBinary(), nullable=False),
        sa.Column("inputs", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "blocks",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("model", KEY, nullable=False),
        sa.Column("shelf", KEY, nullable=False),
        sa.Column("batch", sa.BigInteger()),
        sa.Column("rows", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("first", sa.BigInteger(), nullable=False),
        sa.Column("last", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("blocks_by_batch", "blocks", ["batch"])
    op.create_index("blocks_by_time", "blocks", ["model", "shelf", "last"])
    op.create_table(
        "collector_drops",
        sa.Column("model", KEY, nullable=False),
        sa.Column("collector", KEY, nullable=False),
        sa.Column("reason", KEY, nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.Column("updated", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("model", "collector", "reason"),
    )
    op.create_table(
        "drift_changes",
        sa.Column("model", KEY, nullable=False),
        sa.Column("watcher", KEY, nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("onset", sa.BigInteger(), nullable=False),
        sa.Column("ended", sa.BigInteger()),
        sa.Column("change", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("model", "watcher", "key"),
    )
    op.create_table(
        "kserve_halves",
        sa.Column("model", KEY, nullable=False),
        sa.Column("call", KEY, nullable=False),
        sa.Column("side", KEY, nullable=False),
        sa.Column("received", sa.BigInteger(), nullable=False),
        sa.Column("half", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("model", "call", "side"),
    )
    op.create_table(
        "model_references",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("model", KEY, nullable=False),
        sa.Column("version", sa.Text()),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("set_at", sa.BigInteger(), nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("labelled", sa.BigInteger(), nullable=False),
        sa.Column("rejected", sa.BigInteger(), nullable=False),
        sa.Column("profile_key", sa.Text()),
        sa.Column("profile", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "model_state",
        sa.Column("model", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("model", "name"),
    )
    op.create_table(
        "outcomes",
        sa.Column("model", KEY, nullable=False),
        sa.Column("id", KEY, nullable=False),
        sa.Column("timestamp", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("checksum", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("model", "id", "timestamp", "checksum"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "predictions",
        sa.Column("model", KEY, nullable=False),
        sa.Column("id", KEY, nullable=False),
        sa.Column("version", KEY, nullable=False),
        sa.Column("outcome_id", KEY),
        sa.Column("timestamp", sa.BigInteger(), nullable=False),
        sa.Column("shadow", sa.Boolean(), nullable=False),
        sa.Column("prediction", sa.Text()),
        sa.Column("score", sa.Double()),
        sa.Column("scores_checksum", sa.Double()),
        sa.Column("outcome", sa.Text()),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("model", "id", "version"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "predictions_by_outcome_id",
        "predictions",
        ["model", "outcome_id"],
        sqlite_where=sa.text("outcome_id IS NOT NULL"),
        postgresql_where=sa.text("outcome_id IS NOT NULL"),
    )
    op.create_table(
        "rejects",
        sa.Column("model", KEY, nullable=False),
        sa.Column("fingerprint", KEY, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("received", sa.BigInteger(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("source_digest", KEY),
        sa.Column("line", sa.BigInteger()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("record", sa.Text(), nullable=False),
        sa.Column("defaults", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("model", "fingerprint"),
    )
    op.create_index("rejects_by_source", "rejects", ["model", "source_digest"])
    op.create_index("rejects_by_time", "rejects", ["model", "received"])
    op.create_table(
        "stale_seconds",
        sa.Column("model", KEY, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("model", "start"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "summaries",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("model", KEY, nullable=False),
        sa.Column("span", sa.BigInteger(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("split", sa.Boolean(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("summaries_by_bucket", "summaries", ["model", "span", "start", "rows", "split"])
    op.create_table(
        "unmatched_outcomes",
        sa.Column("model", KEY, nullable=False),
        sa.Column("id", KEY, nullable=False),
        sa.Column("received", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("model", "id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "watchers",
        sa.Column("model", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("last_seen", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("model", "name"),
    )
