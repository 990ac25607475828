"""What a callable or a server returned for a batch, as a frame of records."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import polars as pl

from robust_agent.config.schema import Model
from robust_agent.readers.serving.calls import call_records
from robust_agent.readers.serving.payloads import Payload, read_response
from robust_agent.readers.serving.tensors import Tensor
from robust_agent.records.frames import from_records
from robust_agent.sections.benchmarks.functions import ModelFailure, described

_FIELDS = ("prediction", "score", "scores", "error")


def as_records(output: object, rows: int, model: Model) -> pl.DataFrame:
    # A network's usual answer, an array of floats that can mean one thing only, need not be read by row.
    if isinstance(output, np.ndarray) and output.dtype.kind == "f":
        table = output[:, None] if output.ndim == 1 else output
        if table.shape[:-1] == (rows,) and (names := model.as_task().evident_columns(table.shape[1], model)):
            return pl.DataFrame(np.array(table, np.float64), names, orient="row")
    try:
        response = output if isinstance(output, Payload) else read_response({"outputs": _plain(output)})
        request = Payload([Tensor("row", list(range(rows)))])
        records = call_records(request, response, model, "", {})
    except ValueError as error:
        raise ModelFailure(str(error)) from None
    except (TypeError, AttributeError, RuntimeError) as error:
        raise ModelFailure(f"it returned a {type(output).__name__} ({described(error)})") from None
    if response.error or len(records) != rows:
        raise ModelFailure(response.error or f"it gave {len(records)} answers for {rows} rows")
    return from_records([{name: record.get(name) for name in _FIELDS} for record in records])[0]


def _plain(output: Any) -> Any:
    """Arrays, tensors and frames as lists. A tuple is several outputs, such as classes and scores."""
    if output is None:
        raise TypeError("no answers")
    if isinstance(output, tuple):
        output = {f"output-{place}": part for place, part in enumerate(output)}
    if isinstance(output, Mapping) or hasattr(output, "columns"):
        return {str(name): _plain(output[name]) for name in getattr(output, "columns", output)}
    return msgspec.to_builtins(output, enc_hook=_listed, str_keys=True)


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else np.asarray(value).tolist()
