"""Parquet columns of Arrow's extension types, against what pandas itself prints."""

import io

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robust_agent.api import Agent
from robust_agent.config.schema import Config
from robust_agent.readers.files.bodies import read_body
from tests.records.helpers import REGRESSION, clean

MOMENTS = pd.to_datetime(["2026-02-03 04:05:06.789", "1969-11-30 23:00:00.000", None])
FREQUENCIES = ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "15min", "s", "ms", "us", "ns"]
COLUMNS = {frequency: MOMENTS.to_period(frequency) for frequency in FREQUENCIES} | {
    "whole": pd.IntervalIndex.from_breaks([0, 18, 65]),
    "fractions": pd.IntervalIndex.from_tuples([(0.5, 1.0), None], closed="left"),
    "days": pd.interval_range(pd.Timestamp("2026-01-01"), periods=2, closed="both"),
}


def read(table):
    pq.write_table(table, file := io.BytesIO())
    return next(read_body(file.getvalue(), "application/octet-stream")).frame


@pytest.mark.parametrize("name", COLUMNS)
def test_periods_and_intervals_are_their_text(name):
    frame = read(pa.Table.from_pandas(pd.DataFrame({"x": COLUMNS[name]})))
    assert frame["x"].to_list() == [None if pd.isna(value) else str(value) for value in COLUMNS[name]]


def test_other_types_and_nested_ones_are_read():
    months = pa.array(pd.Series(COLUMNS["M"][:2]))
    columns = {
        "prediction": [1.5, 2.5],
        "own": pa.ExtensionArray.from_storage(pa.opaque(pa.int64(), "grade", "us"), pa.array([3, 4])),
        "tensor": pa.ExtensionArray.from_storage(
            pa.fixed_shape_tensor(pa.float64(), [2]), pa.array([[1, 2], [3, 4]], pa.list_(pa.float64(), 2))
        ),
        "entry": pa.StructArray.from_arrays([months], ["month"], mask=pa.array([False, True])),
        "items": pa.ListArray.from_arrays([0, 2, 2], months),
    }
    frame = read(pa.table(columns))
    assert frame.rows() == [
        (1.5, 3, [1, 2], {"month": "2026-02"}, ["2026-02", "1969-11"]),
        (2.5, 4, [3, 4], None, []),
    ]
    assert clean(frame.to_dict()).rows.height == 2


def test_a_polars_frame_may_hold_them_too(tmp_path):
    pd.DataFrame({"prediction": 1.5, "x": COLUMNS["M"]}).to_parquet(tmp_path / "a.parquet")
    with Agent(Config(models={"m": REGRESSION}, database=f"sqlite:///{tmp_path / 'a.db'}")) as agent:
        assert agent.ingest("m", pl.read_parquet(tmp_path / "a.parquet")).accepted == 3
