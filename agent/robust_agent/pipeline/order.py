"""The order in which detectors read rows."""

import numpy as np
import polars as pl

from robust_agent.records.frames import concat


def in_watching_order(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """By timestamp, then by a hash of the id: batch jobs come sorted, which would look like drift.

    The list is emptied, and the rows are moved a column at a time, so that a large batch is in memory once.
    """
    rows = concat(frames).clone()
    frames.clear()
    times = rows["timestamp"].to_numpy()
    if (times[1:] > times[:-1]).all():
        return rows
    keys = [rows[name] for name in ("timestamp", "predicted_at") if name in rows.columns]
    keys += [
        rows["id"].hash(seed=0),
        *([rows["version"].rank("dense")] if rows["version"].n_unique() > 1 else []),
    ]
    # polars would first encode all the keys of each row.
    order = pl.Series(np.lexsort([key.to_numpy() for key in reversed(keys)]), dtype=pl.UInt32)
    for place in range(rows.width):
        rows.replace_column(place, rows.to_series(place)[order])
    return rows
