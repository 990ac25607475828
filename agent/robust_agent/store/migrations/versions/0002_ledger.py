"""The ledger and its head."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "ledger",
        sa.Column("number", sa.BigInteger(), autoincrement=False, primary_key=True),
        sa.Column("recorded", sa.Text(), nullable=False),
        sa.Column("model", KEY, nullable=False),
        sa.Column("kind", KEY, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("previous", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("subject", KEY),
        sa.Column("body", sa.Text()),
    )
    op.create_index("ledger_by_subject", "ledger", ["model", "kind", "subject", "number"])
    op.create_table(
        "ledger_head",
        sa.Column("id", sa.Integer(), autoincrement=False, primary_key=True),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
    )
