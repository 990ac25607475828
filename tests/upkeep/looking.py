"""Looking into a database, and at reports, from outside."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from robust_agent.store.blocks import from_arrow
from robust_agent.store.schema import metadata
from tests.support.models import START, churn_log


def day(number):
    return START + timedelta(days=number)


def days(first, count, rows=200):
    """So many rows a day."""
    return churn_log(rows * count, first, day(first), timedelta(days=count), f"d{first:03}-")


def sql(agent, text):
    with agent.database.session() as session:
        result = session.execute(sa.text(text))
        return result.scalar() if result.returns_rows else None


def count(agent, table):
    return sql(agent, f"SELECT count(*) FROM {table}")


def tables_holding(agent, marker):
    """Blocks are compressed, so they are searched unpacked."""
    packed = {("block_data", "core"), ("block_data", "inputs"), ("batches", "outcomes")}
    found = set()
    with agent.database.session() as session:
        for table in metadata.tables.values():
            for row in session.execute(sa.select(table)).mappings():
                for name, value in row.items():
                    unpacked = from_arrow(value).rows() if value and (table.name, name) in packed else value
                    if marker in str(unpacked):
                        found.add(table.name)
    return found


def figures(report):
    values = {name: metric.value for name, metric in report.metrics.items()}
    return pytest.approx(values | {"rows": report.counts.predictions, "labelled": report.counts.labelled})


def assert_same_figures(report, other):
    assert figures(report).expected == figures(other)
