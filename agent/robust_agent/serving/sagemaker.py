"""The lines of SageMaker's data capture and ground-truth files."""

import base64
import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any, TypeVar

import msgspec

from robust_agent.config.schema import Model
from robust_agent.errors import UserError
from robust_agent.serving.answers import as_answer
from robust_agent.serving.calls import Record, call_records, row_ids
from robust_agent.serving.decoding import decode_json
from robust_agent.serving.payloads import Payload, from_rows, read_request, read_response, split_body
from robust_agent.serving.tensors import Tensor, flatten

T = TypeVar("T")

_PLACE = re.compile(r"(?:^|/)(?:(?P<variant>[^/]+)/)?(?P<day>\d{4}/\d\d/\d\d)/(?P<hour>\d\d)/[^/]+$")
_OPAQUE = re.compile(r"image/|audio/|video/|application/x-(image|npy|recordio|parquet)|text/(x-)?libsvm")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][+-]?\d+)?")


class _Data(msgspec.Struct, rename="camel"):
    data: str
    encoding: str = "CSV"
    observed_content_type: str | None = None


class _Metadata(msgspec.Struct, rename="camel"):
    event_id: str
    inference_id: str | None = None
    inference_time: str | None = None


class _Sides(msgspec.Struct, rename="camel"):
    endpoint_input: _Data | None = None
    endpoint_output: _Data | None = None


class _Capture(msgspec.Struct, rename="camel"):
    capture_data: _Sides
    event_metadata: _Metadata


class _GroundTruth(msgspec.Struct, rename="camel"):
    ground_truth_data: _Data
    event_metadata: _Metadata


@dataclass(frozen=True)
class Translation:
    outcomes: bool
    translate: Callable[[object], list[Record]]
    """Raises `UserError` for a line that cannot be read."""


def recognise(first_value: object, path: PurePath, model: Model) -> Translation | None:
    """How to read the file at `path` that starts with this JSON value. None if it is not SageMaker's."""
    if not isinstance(first_value, dict):
        return None
    place = _PLACE.search(path.as_posix())
    if "captureData" in first_value:
        return Translation(
            False, partial(_captured, model=model, variant=place["variant"] if place else None)
        )
    if "groundTruthData" in first_value:
        # The folders give the hour at which the label was collected, so a later correction wins.
        collected = f"{place['day'].replace('/', '-')}T{place['hour']}:00:00Z" if place else None
        return Translation(True, partial(_ground_truth, model=model, collected=collected))
    return None


def _captured(value: object, model: Model, variant: str | None) -> list[Record]:
    line = _convert(value, _Capture)
    sides, event = line.capture_data, line.event_metadata
    if not sides.endpoint_output:
        raise UserError("the capture holds no endpointOutput; set the endpoint to capture input and output")
    request = _request(sides.endpoint_input, model) if sides.endpoint_input else None
    shared = {"timestamp": event.inference_time, "version": variant}
    return call_records(
        request, _response(sides.endpoint_output, model), model, event.inference_id or event.event_id, shared
    )


def _ground_truth(value: object, model: Model, collected: str | None) -> list[Record]:
    line = _convert(value, _GroundTruth)
    rows = _csv_rows(_content(line.ground_truth_data)) or [[]]
    labels = [_label(cells, model) for cells in rows]
    ids = row_ids(line.event_metadata.event_id, len(labels))
    dated = {"timestamp": collected} if collected else {}
    return [{"id": id_, "outcome": label} | dated for id_, label in zip(ids, labels, strict=True)]


def _label(cells: list[str], model: Model) -> Any:
    # A class is kept as written: 1.10 is not 1.1.
    values = flatten([cell if cell in model.classes else _typed(cell) for cell in cells])
    if model.task == "multilabel" and cells:
        return as_answer(values, model)
    return as_answer(values[0] if len(values) == 1 else values or None, model)


def _convert(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"not a SageMaker line like the file's first: {error}") from None


def _content(side: _Data) -> bytes:
    if side.encoding.upper() != "BASE64":
        return side.data.encode()
    try:
        return base64.b64decode(side.data, validate=True)
    except ValueError:
        raise UserError("its data is marked BASE64 but is not base64") from None


def _request(side: _Data, model: Model) -> Payload | None:
    if _OPAQUE.match(side.observed_content_type or ""):
        return None
    content = _content(side)
    if _is_json(side, content):
        return read_request(*_json(content))
    rows = _csv_rows(content)
    if rows and model.features and set(model.features.names) <= set(rows[0]):
        return Payload(from_rows([dict(zip(rows[0], cells, strict=False)) for cells in rows[1:]]))
    return Payload(from_rows([[cell or None for cell in cells] for cells in rows]))


def _response(side: _Data, model: Model) -> Payload:
    content = _content(side)
    if _is_json(side, content):
        return read_response(*_json(content))
    rows = [list(map(_typed, cells)) for cells in _csv_rows(content)]
    if model.task == "regression" or not all(map(_is_class_then_scores, rows)):
        return Payload(from_rows(rows))
    return Payload([Tensor("prediction", [row[0] for row in rows]), *from_rows([row[1:] for row in rows])])


def _is_class_then_scores(row: list[Any]) -> bool:
    return len(row) > 1 and isinstance(row[0], str | int) and isinstance(row[1], float)


def _is_json(side: _Data, content: bytes) -> bool:
    """By content, since `observedContentType` is often wrong."""
    return side.encoding.upper() == "JSON" or content.lstrip().startswith((b"{", b"["))


def _json(content: bytes) -> tuple[object, bytes]:
    """One value, or JSON Lines as a list of rows."""
    lines = content.strip().splitlines()
    if len(lines) > 1 and all(
        line.startswith((b"{", b"[")) and line.rstrip().endswith((b"}", b"]")) for line in lines
    ):
        content = b"[" + b",".join(lines) + b"]"
    return split_body(content)


def _csv_rows(content: bytes) -> list[list[str]]:
    try:
        return [
            [cell.strip() for cell in cells]
            for cells in csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
            if cells
        ]
    except (UnicodeDecodeError, csv.Error):
        raise UserError("its data is neither JSON nor CSV") from None


def _typed(cell: str) -> Any:
    return decode_json(cell) if _NUMBER.fullmatch(cell) else cell or None
