"""A batch as the body of a request, in each model server's protocol."""

import json
import math
from typing import Any, Literal

import msgspec
import numpy as np
import polars as pl

from robust_agent.sections.benchmarks.datasets.data import Array, Block
from robust_agent.sections.benchmarks.spec import Protocol

Spelling = Literal["null", "bare", "bytes"]
"""Of the numbers that JSON lacks. KServe and MLServer take null for NaN, TensorFlow Serving takes a bare
NaN, and Triton takes tensors as bytes."""

_DATATYPES = {"f": "FP", "i": "INT", "u": "UINT"}
_JSON = {"Content-Type": "application/json"}


def spellings(batch: Block, protocol: Protocol) -> list[Spelling]:
    """Those that can carry the batch, the likeliest first."""
    numbers = _floats(batch)
    if any(np.isinf(part).any() for part in numbers):
        return ["bytes", "null"] if protocol == "v2" else ["bare"]
    if not any(np.isnan(part).any() or part.dtype == np.float16 for part in numbers):
        return ["null", "bytes"] if protocol == "v2" and _has_nulls(batch) else ["null"]
    return (
        ["null", "bytes"] if protocol == "v2" else ["bare", "null"] if protocol == "v1" else ["null", "bare"]
    )


def request(
    batch: Block, protocol: Protocol, tensor: str | None, spelling: Spelling
) -> tuple[bytes, dict[str, str]]:
    """The body, and the headers that describe it."""
    if protocol == "v2":
        return _open_inference(batch, tensor or "input-0", spelling)
    document: dict[str, Any]
    if isinstance(batch, pl.DataFrame):
        filled = batch.with_columns(pl.col(pl.Float32, pl.Float64).fill_null(np.nan))
        if protocol == "mlflow":
            document = {"dataframe_split": {"columns": filled.columns, "data": filled.rows()}}
        elif protocol == "v1-frame":
            # KServe's own runtimes make a data frame of each instance, and cannot make one of single values.
            document = {"instances": [filled.to_dict(as_series=False)]}
        else:
            document = {"instances": filled.to_dicts()}
    else:
        document = {"instances": [{tensor: row} for row in batch.tolist()] if tensor else batch.tolist()}
    if spelling == "bare":
        return json.dumps(msgspec.to_builtins(document), separators=(",", ":")).encode(), _JSON
    return msgspec.json.encode(document), _JSON


def _has_nulls(batch: Block) -> bool:
    return isinstance(batch, pl.DataFrame) and any(column.has_nulls() for column in batch)


def _floats(batch: Block) -> list[Array]:
    if isinstance(batch, pl.DataFrame):
        return [cells.to_numpy() for cells in map(_cells, batch) if cells.dtype.is_float()]
    if batch.dtype.kind == "O":
        return [np.array([cell for cell in batch.flat if isinstance(cell, float)])]
    return [batch] if batch.dtype.kind == "f" else []


def _cells(column: pl.Series) -> pl.Series:
    return column.explode() if isinstance(column.dtype, pl.List | pl.Array) else column


def _open_inference(batch: Block, tensor: str, spelling: Spelling) -> tuple[bytes, dict[str, str]]:
    is_frame = isinstance(batch, pl.DataFrame)
    arrays = {c.name: _as_array(c) for c in batch} if isinstance(batch, pl.DataFrame) else {tensor: batch}
    inputs, raw = [], []
    for name, array in arrays.items():
        kind = array.dtype.kind
        described: dict[str, Any] = {"name": name, "shape": array.shape}
        if kind not in _DATATYPES:
            text = {"datatype": "BYTES", "parameters": {"content_type": "str"}}
            described |= {"data": array.ravel().tolist()} | ({"datatype": "BOOL"} if kind == "b" else text)
        elif spelling == "bytes":
            raw.append(array.astype(array.dtype.newbyteorder("<")).tobytes())
            described["parameters"] = {"binary_data_size": array.nbytes}
        else:
            described["data"] = _listed(array)
        inputs.append({"datatype": f"{_DATATYPES.get(kind)}{8 * array.itemsize}"} | described)
    head = msgspec.json.encode(
        {"inputs": inputs} | ({"parameters": {"content_type": "pd"}} if is_frame else {})
    )
    if not raw:
        return head, _JSON
    headers = {"Content-Type": "application/octet-stream", "Inference-Header-Content-Length": str(len(head))}
    return b"".join([head, *raw]), headers


def _as_array(column: pl.Series) -> Array:
    """Whole numbers and flags with gaps become floats, as in pandas: their own tensors have no such value."""
    cells = _cells(column)
    if cells.dtype.is_integer() or cells.dtype == pl.Boolean:
        values = (cells.cast(pl.Float64) if cells.has_nulls() else cells).to_numpy()
    else:
        values = cells.to_numpy() if cells.dtype.is_float() else np.array(cells.to_list(), object)
    return values if cells is column else values.reshape(len(column), -1)


def _listed(array: Array) -> list[Any]:
    values: list[Any] = array.ravel().tolist()
    if not np.isinf(array).any():
        return values
    # As null it would arrive as a missing value. MLServer reads the word.
    return [json.dumps(value) if math.isinf(value) else value for value in values]
