"""A batch as the body of a request, in each model server's protocol."""

import json
from typing import Any

import msgspec
import numpy as np
import polars as pl

from robust_agent.benchmarks.data import Array, Block
from robust_agent.benchmarks.spec import Protocol

_DATATYPES = {"f": "FP", "i": "INT", "u": "UINT"}


def request_body(batch: Block, protocol: Protocol, tensor: str | None) -> bytes:
    if protocol == "v2":
        # A missing number is written null, which MLServer and KServe read as NaN.
        return msgspec.json.encode(_open_inference(batch, tensor or "input-0"))
    if isinstance(batch, pl.DataFrame):
        if protocol == "mlflow":
            return msgspec.json.encode({"dataframe_split": {"columns": batch.columns, "data": batch.rows()}})
        numbers = (column.name for column in batch if column.dtype.is_float())
        filled = batch.with_columns(batch[name].fill_null(np.nan) for name in numbers)
        # KServe's own runtimes make a data frame of each instance, and cannot make one of single values.
        instances = [filled.to_dict(as_series=False)] if protocol == "v1-frame" else filled.to_dicts()
        return _with_nan({"instances": instances})
    rows = batch.tolist()
    document = {"instances": [{tensor: row} for row in rows] if tensor else rows}
    has_nan = batch.dtype.kind == "f" and not np.isfinite(batch).all()
    return _with_nan(document) if has_nan else msgspec.json.encode(document)


def _with_nan(document: object) -> bytes:
    """TensorFlow Serving refuses null in a tensor, and takes a bare NaN."""
    return json.dumps(document, separators=(",", ":")).encode()


def _open_inference(batch: Block, tensor: str) -> dict[str, Any]:
    if not isinstance(batch, pl.DataFrame):
        return {"inputs": [_tensor(tensor, batch.shape, batch, batch.ravel().tolist())]}
    return {"inputs": [_column(column) for column in batch], "parameters": {"content_type": "pd"}}


def _column(column: pl.Series) -> dict[str, Any]:
    values = column.explode() if column.dtype.is_nested() else column
    shape = (len(column), len(values) // len(column)) if column.dtype.is_nested() else (len(column),)
    return _tensor(column.name, shape, values.clear().to_numpy(), values.to_list())


def _tensor(name: str, shape: tuple[int, ...], like: Array, data: list[Any]) -> dict[str, Any]:
    tensor, kind = {"name": name, "shape": shape, "data": data}, like.dtype.kind
    if kind in _DATATYPES:
        return tensor | {"datatype": f"{_DATATYPES[kind]}{8 * like.itemsize}"}
    if kind == "b":
        return tensor | {"datatype": "BOOL"}
    return tensor | {"datatype": "BYTES", "parameters": {"content_type": "str"}}
