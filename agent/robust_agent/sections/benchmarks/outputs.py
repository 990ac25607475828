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
from robust_agent.sections.benchmarks.datasets.data import Array
from robust_agent.sections.benchmarks.functions import ModelFailure, described
from robust_agent.values.columns import CLASS_SCORE

_FIELDS = ("prediction", "score", "scores", "error")


def as_records(output: object, rows: int, model: Model) -> pl.DataFrame:
    if isinstance(output, np.ndarray) and (names := _evident_columns(output, rows, model)):
        return pl.DataFrame(np.array(output, np.float64).reshape(rows, -1), names, orient="row")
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


def _evident_columns(output: Array, rows: int, model: Model) -> list[str]:
    """A network's usual answer, an array of floats that can mean one thing only, need not be read by row."""
    if output.dtype.kind != "f":
        return []
    single, scored = output.shape in ((rows,), (rows, 1)), model.threshold is not None
    if (task := model.as_task()).numeric:
        return ["prediction"] if single else []
    if output.shape == (rows, len(model.classes)) and (scored or (task.exclusive and task.per_class)):
        return [CLASS_SCORE + name for name in model.classes]
    return ["score"] if single and scored and task.exclusive and not task.per_class else []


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
