"""Inference requests and responses, whatever their protocol, as tensors."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.serving.decoding import (
    MAX_ITEMS,
    check_items,
    decode_json,
    decode_json_at,
    inflate,
    typed,
)
from robust_agent.readers.serving.tensors import Tensor, are_tensors, check_values, flatten, read_tensors

MAX_ROWS = 100_000
_WIDEST_SPARSE = 256
"""A wider one is left out: spelling out its zeros would turn a small request into a huge one."""

_REQUEST_KEYS = ("instances", "inputs", "dataframe_records", "dataframe_split", "examples")
_RESPONSE_KEYS = ("predictions", "outputs", "results", "result")
_ENVELOPE = ("data", "configuration", "parameters", "meta", "columns", "names", "index")
_PRINTED_LISTS = ("labels", "probabilities")


@dataclass(frozen=True)
class Payload:
    tensors: list[Tensor]
    id: str | None = None
    version: str | None = None
    error: str | None = None

    def __post_init__(self) -> None:
        for tensor in self.tensors:
            check_rows(len(tensor.rows))


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise LimitError(f"one call holds over {MAX_ROWS:,} rows")


def split_body(body: bytes) -> tuple[object, bytes]:
    """The JSON, and the bytes of any raw tensors. The header that tells them apart is not logged."""
    body = inflate(body).lstrip()
    try:
        end = len(body)
        if b'"binary_data_size"' in body:
            # In Latin-1 a character's place is its byte's place.
            _, end = decode_json_at(body[:MAX_ITEMS].decode("latin-1"), 0)
        check_items(body[:end])
        return decode_json(body[:end]), body[end:]
    except LimitError:
        raise
    except ValueError as error:
        raise UserError(f"the body is not JSON ({error}); only REST calls can be read") from None


def read_request(document: object, raw: bytes = b"") -> Payload:
    return _read(document, raw, _REQUEST_KEYS)


def read_response(document: object, raw: bytes = b"") -> Payload:
    if isinstance(document, dict) and document.get("error") and not document.keys() & set(_RESPONSE_KEYS):
        return Payload([], _text(document.get("id")), error=str(document["error"]))
    payload = _read(document, raw, _RESPONSE_KEYS)
    return replace(payload, tensors=_from_text(payload.tensors))


def _from_text(tensors: list[Tensor]) -> list[Tensor]:
    """MLServer's Hugging Face runtime sends each row as JSON in a string, and Autopilot prints its lists."""
    if len(tensors) == 1 and all(
        isinstance(row, str) and row.startswith(("{", "[{")) for row in tensors[0].rows
    ):
        with suppress(ValueError):
            return from_rows([split_body(row.encode())[0] for row in tensors[0].rows])
    return [
        Tensor(
            t.name, [_row(typed(row)) if isinstance(row, str) and row[:1] == "[" else row for row in t.rows]
        )
        if t.name in _PRINTED_LISTS
        else t
        for t in tensors
    ]


def _read(document: object, raw: bytes, keys: tuple[str, ...]) -> Payload:
    if not isinstance(document, dict):
        return Payload(from_rows(document if isinstance(document, list) else [document]))
    key = next((key for key in keys if document.get(key) is not None), None)
    content = document[key] if key else document
    if are_tensors(content):
        tensors = read_tensors(content, raw)
    elif key == "dataframe_split":
        tensors = from_rows(_split_frame(content))
    elif isinstance(content, dict) and _holds_rows(content.get("data")):
        tensors = _under_data(content)
    elif _are_columns(content) and (key or _is_batch(content)):
        tensors = [Tensor(name, list(map(_row, column))) for name, column in content.items()]
    else:
        tensors = from_rows(content if isinstance(content, list) else [content])
    return Payload(tensors, _text(document.get("id")), _text(document.get("model_version")))


def _are_columns(content: Any) -> bool:
    return isinstance(content, dict) and all(isinstance(column, list) for column in content.values())


def _holds_rows(data: Any) -> bool:
    if isinstance(data, dict):
        return "b64" not in data
    return isinstance(data, list) and any(isinstance(row, list | dict) for row in data[:1])


def _is_batch(content: dict[str, Any]) -> bool:
    """In a request, lists of lists under another name are more likely one picture."""
    return any(_holds_rows(rows) for name, rows in content.items() if name in ("features", "probabilities"))


def _under_data(content: dict[str, Any]) -> list[Tensor]:
    data, beside = content["data"], {name: v for name, v in content.items() if name not in _ENVELOPE}
    if isinstance(data, dict) and "ndarray" in data:  # Seldon
        content = {"columns": data.get("names"), "data": (data := data["ndarray"])}
    if isinstance(data, dict):
        tensors = read_request({"inputs": data} if _is_table(data) else [data]).tensors
    else:
        tensors = from_rows(_split_frame({"columns": content.get("columns"), "data": data}))
    # Such an id is not the one that ground truth gives, unless the configuration says so.
    names = {"": "data", "id": "data.id"}
    return [Tensor(names.get(t.name, t.name), t.rows) for t in tensors] + from_rows([beside])


def _is_table(data: dict[str, Any]) -> bool:
    return (
        len(data) > 1
        and _are_columns(data)
        and not _is_vector(data)
        and len(set(map(len, data.values()))) == 1
    )


def from_rows(rows: list[Any]) -> list[Tensor]:
    """Each row is a value, a list, or an object of named ones."""
    check_rows(len(rows))
    rows = list(map(_unwrapped, rows))
    if not all(isinstance(row, dict) and "b64" not in row and not _is_vector(row) for row in rows):
        return [Tensor("", list(map(_row, rows)))]
    names = dict.fromkeys(name for row in rows for name in row)
    check_values(len(names) * len(rows))
    return [Tensor(name, [_row(row.get(name)) for row in rows]) for name in names]


def _unwrapped(row: Any) -> Any:
    """SageMaker's instances hold their inputs under `data`. Hugging Face lists its top classes."""
    if isinstance(row, dict):
        data = row.get("data")
        if isinstance(data, dict) and row.keys() <= set(_ENVELOPE):
            return {"data.id" if name == "id" else name: value for name, value in data.items()}
    elif (
        isinstance(row, list)
        and row
        and all(isinstance(it, dict) and it.keys() == {"label", "score"} for it in row)
    ):
        return {name: [entry[name] for entry in row] for name in ("label", "score")}
    return row


def _row(value: Any) -> Any:
    if _is_vector(value):
        value = _dense(value) if value.get("keys") else value["values"]
    if isinstance(value, dict):
        return value.get("b64", value)
    if not isinstance(value, list):
        return value
    cells = flatten(value)
    return cells[0] if len(cells) == 1 else cells


def _is_vector(value: Any) -> bool:
    """As SageMaker's built-in algorithms write one."""
    is_object = isinstance(value, dict) and value.keys() <= {"values", "keys", "shape"}
    return is_object and isinstance(value.get("values"), list)


def _dense(sparse: dict[str, Any]) -> Any:
    try:
        (width,), given = sparse["shape"], dict(zip(sparse["keys"], sparse["values"], strict=True))
        return [given.get(place, 0) for place in range(width)] if width <= _WIDEST_SPARSE else None
    except (KeyError, TypeError, ValueError):
        raise UserError("a sparse vector needs a `shape` of one number, and a value for each key") from None


def _split_frame(content: Any) -> list[Any]:
    try:
        names, rows = content.get("columns"), list(content["data"])
        return [dict(zip(map(str, names), row, strict=True)) for row in rows] if names else rows
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError("`dataframe_split` needs `data` whose rows match its `columns`") from None


def _text(value: object) -> str | None:
    return str(value) if isinstance(value, str | int) and value != "" else None
