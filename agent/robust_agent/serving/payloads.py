"""Inference requests and responses, whatever their protocol, as tensors."""

from dataclasses import dataclass
from typing import Any

from robust_agent.errors import LimitError, UserError
from robust_agent.serving.decoding import MAX_ITEMS, check_items, decode_json, decode_json_at, inflate
from robust_agent.serving.tensors import Tensor, are_tensors, check_values, flatten, read_tensors

MAX_ROWS = 100_000

_REQUEST_KEYS = ("instances", "inputs", "dataframe_records", "dataframe_split", "examples")
_RESPONSE_KEYS = ("predictions", "outputs", "results", "result")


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
    """The JSON, and the bytes of any binary tensors. The header that tells them apart is not logged."""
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


def read_request(document: object, binary: bytes = b"") -> Payload:
    return _read(document, binary, _REQUEST_KEYS)


def read_response(document: object, binary: bytes = b"") -> Payload:
    if isinstance(document, dict) and document.get("error") and not document.keys() & set(_RESPONSE_KEYS):
        return Payload([], _text(document.get("id")), error=str(document["error"]))
    return _read(document, binary, _RESPONSE_KEYS)


def _read(document: object, binary: bytes, keys: tuple[str, ...]) -> Payload:
    if not isinstance(document, dict):
        return Payload(from_rows(document if isinstance(document, list) else [document]))
    key = next((key for key in keys if document.get(key) is not None), None)
    content = document[key] if key else [document]
    if are_tensors(content):
        tensors = read_tensors(content, binary)
    elif key == "dataframe_split":
        tensors = from_rows(_split_frame(content))
    elif isinstance(content, dict) and all(isinstance(column, list) for column in content.values()):
        tensors = [Tensor(name, list(map(_row, column))) for name, column in content.items()]
    else:
        tensors = from_rows(content if isinstance(content, list) else [content])
    return Payload(tensors, _text(document.get("id")), _text(document.get("model_version")))


def from_rows(rows: list[Any]) -> list[Tensor]:
    """Each row is a value, a list, or an object of named ones."""
    if not all(isinstance(row, dict) and "b64" not in row for row in rows):
        return [Tensor("", list(map(_row, rows)))]
    names = dict.fromkeys(name for row in rows for name in row)
    check_values(len(names) * len(rows))
    return [Tensor(name, [_row(row.get(name)) for row in rows]) for name in names]


def _row(value: Any) -> Any:
    if isinstance(value, dict):
        return value.get("b64", value)
    if not isinstance(value, list):
        return value
    cells = flatten(value)
    return cells[0] if len(cells) == 1 else cells


def _split_frame(content: Any) -> list[Any]:
    try:
        names, rows = content.get("columns"), list(content["data"])
        return [dict(zip(map(str, names), row, strict=True)) for row in rows] if names else rows
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError("`dataframe_split` needs `data` whose rows match its `columns`") from None


def _text(value: object) -> str | None:
    return str(value) if isinstance(value, str | int) and value != "" else None
