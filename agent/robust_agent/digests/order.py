"""The order in which detectors read rows."""

import polars as pl


def in_watching_order(rows: pl.DataFrame) -> pl.DataFrame:
    """By timestamp, then by a hash of the id: batch jobs come sorted, which would look like drift."""
    if rows["timestamp"].diff().gt(0).all():
        return rows
    moments = [name for name in ("timestamp", "predicted_at") if name in rows.columns]
    return rows.sort(*moments, pl.col("id").hash(seed=0), "version")
