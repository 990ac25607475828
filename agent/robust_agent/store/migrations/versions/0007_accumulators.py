"""Summaries keep each accumulator under its name and version. Only their bytes change, and no table."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa
from alembic import op
from msgspec.msgpack import decode, encode

revision = "0007"
down_revision = "0006"

# The task of a frozen day is not known here. What it has no use for is ignored, and dropped by any merge.
NAMES = (
    *("failures", "in_domain", "latencies", "log_latency", "served_numbers", "numbers", "served_classes"),
    *("confusion", "cells", "group_cells", "row_cells", "served_scores", "scores", "class_losses"),
    *("row_losses", "calibration"),
)
ARRAYS = ("served_classes", "cells", "group_cells", "calibration")


def _summary(old: list[Any]) -> list[Any]:
    *counts, records, scores, totals = old
    if totals is not None:
        states = {name: totals.get(name) for name in NAMES}
        states["coverage"] = [["<i8", [1, 3], np.array(counts[1:4], "<i8").tobytes()]]
        for name in totals.keys() & set(ARRAYS):
            dtype, shape, data = totals[name]
            states[name] = [[dtype, [1, *shape], data]]
        states["class_cells"] = states.pop("cells")
        totals = {f"{name}/1": state for name, state in states.items()}
    return [*counts, records, scores, {}, totals]


def _digest(data: bytes | msgspec.Raw) -> bytes:
    digest = decode(data)
    for summaries in (
        digest.get("served", {}),
        digest.get("shadow", {}),
        *digest.get("segments", {}).values(),
    ):
        summaries.update({key: _summary(old) for key, old in summaries.items()})
    return encode(digest)


def _profile(data: bytes) -> bytes:
    """The bins and the detectors' baseline stay byte for byte."""
    profile = decode(data, type=dict[str, msgspec.Raw])
    return encode(profile | {"digest": msgspec.Raw(_digest(profile["digest"]))})


def _rewrite(name: str, keys: list[str], column: str, change: Callable[[bytes], bytes], where: str) -> None:
    """One row at a time: with many classes, each takes megabytes."""
    connection = op.get_bind()
    table = sa.table(name, *map(sa.column, keys), sa.column(column, sa.LargeBinary))
    this = [table.c[key] == sa.bindparam(f"its_{key}") for key in keys]
    read, write = sa.select(table.c[column]).where(*this), sa.update(table).where(*this)
    listed = sa.select(*(table.c[key].label(f"its_{key}") for key in keys)).where(sa.text(where))
    for row in connection.execute(listed).all():
        changed = change(connection.execute(read, row._asdict()).scalar_one())
        connection.execute(write, {column: changed, **row._asdict()})


def upgrade() -> None:
    _rewrite("summaries", ["id"], "digest", _digest, "1 = 1")
    _rewrite("model_references", ["id"], "profile", _profile, "profile IS NOT NULL")
    _rewrite("model_state", ["model", "name"], "value", _digest, "name LIKE 'period %'")
    op.execute("DELETE FROM model_state WHERE name IN ('results', 'run', 'calibration')")
