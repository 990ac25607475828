"""The runs of benchmarks."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "benchmark_runs",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("model", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("ran", sa.BigInteger(), nullable=False),
        sa.Column("report", sa.Text(), nullable=False),
    )
    op.create_index("benchmark_runs_by_name", "benchmark_runs", ["model", "name", "ran"])
