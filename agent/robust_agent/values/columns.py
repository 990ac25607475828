"""The columns of a clean frame of records. Every later stage reads this shape."""

from dataclasses import dataclass, field

import polars as pl

RECORD_FIELDS = (
    "id",
    "outcome_id",
    "timestamp",
    "prediction",
    "score",
    "scores",
    "outcome",
    "censored",
    "version",
    "shadow",
    "unit",
    "latency",
    "error",
    "sample_weight",
    "features",
)
"""The names of a record's own fields. Any other name is an input."""
WEIGHT = "sample_weight"
"""A Float64 column that only frames with a weighted row have. Null is 1."""
STILL_COUNTS = " (the row still counts)"
"""Ends the reason of a record that is set aside for its outcome alone."""
INPUT = "in:"
"""Starts an input's column name, so that an input called `id` or `score` clashes with nothing."""
MEASURED = "measured:"
"""Starts the Float64 column of a measurement, where rows are read with theirs."""
CLASS_SCORE = "score:"
"""Starts the Float64 score column of a class, where each has one."""

# `prediction` and `outcome` are text in every task: the class as declared, a JSON list of sorted labels,
# or a number in its shortest exact form. Equal answers have equal text.
PREDICTION_COLUMNS = pl.Schema(
    {
        "id": pl.String,
        "version": pl.String,  # empty if none was given
        "outcome_id": pl.String,  # null if it is the id
        "timestamp": pl.Int64,
        "shadow": pl.Boolean,
        "prediction": pl.String,  # null only for a failed call
        "score": pl.Float64,
        "censored": pl.Boolean,
        "unit": pl.String,
        "latency": pl.Float64,
        "error": pl.String,
    }
)


@dataclass(frozen=True)
class Reject:
    row: int
    """Its place in the frame that was read, from 0."""
    reason: str
    """Names the column, the value and the cause."""


@dataclass(frozen=True)
class Cleaned:
    """The readable records of a frame, and why the others are not.

    Predictions have `PREDICTION_COLUMNS`, class scores, inputs, and `outcome` (null if unknown).
    Outcomes have `id`, `outcome` and `timestamp`. Both have `row` (Int64, as in `Reject`) and `dated`
    (false where the timestamp is the default, now).
    """

    rows: pl.DataFrame
    rejects: list[Reject]
    notes: list[str] = field(default_factory=list)
    """A sentence for each thing that was read otherwise than it was written."""
    strays: list[Reject] = field(default_factory=list)
    """Those of the rows whose outcome is nothing that the model can answer, and is not declared either."""


def by_time(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows of one instant keep their order. Most frames are in order already, and are not copied."""
    return rows if rows["timestamp"].is_sorted() else rows.sort("timestamp", maintain_order=True)


def byte_size(rows: pl.DataFrame) -> int:
    """polars' estimate counts a repeated text once, as Parquet gives it. Stored, it is there in every row."""
    size, texts = int(rows.estimated_size()), pl.selectors.string()
    if rows.height <= 1 or pl.String not in rows.dtypes:
        return size
    return max(size, int(rows.select(pl.sum_horizontal(texts.str.len_bytes().cast(pl.Int64).sum())).item()))
