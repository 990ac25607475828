"""Tombstones, and what retention needs to know of rejects and collectors."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "tombstones",
        sa.Column("model", KEY, primary_key=True),
        sa.Column("digest", KEY, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.add_column("rejects", sa.Column("records", sa.BigInteger(), nullable=False, server_default="1"))
    op.add_column("collector_drops", sa.Column("heard", sa.BigInteger(), nullable=False, server_default="0"))
