"""Trials, incidents and measurements."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "trials",
        sa.Column("name", KEY, primary_key=True),
        sa.Column("model", KEY, nullable=False),
        sa.Column("trial", sa.Text(), nullable=False),
    )
    op.create_table(
        "incidents",
        sa.Column("number", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("model", KEY, nullable=False),
        sa.Column("incident", sa.Text(), nullable=False),
    )
    op.create_table(
        "measurements",
        sa.Column("model", KEY, primary_key=True),
        sa.Column("id", KEY, primary_key=True),
        sa.Column("name", KEY, primary_key=True),
        sa.Column("timestamp", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("value", sa.Double(), nullable=False),
        sqlite_with_rowid=False,
    )
