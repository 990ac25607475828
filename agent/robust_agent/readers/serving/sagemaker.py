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
from robust_agent.core.errors import UserError
from robust_agent.readers.serving.calls import Record, call_records, row_ids
from robust_agent.readers.serving.csv_outputs import csv_tensors
from robust_agent.readers.serving.decoding import typed
from robust_agent.readers.serving.inputs import layouts
from robust_agent.readers.serving.labels import as_answer
from robust_agent.readers.serving.payloads import Payload, from_rows, read_request, read_response, split_body
from robust_agent.readers.serving.tensors import Tensor, flatten

T = TypeVar("T")

_PLACE = re.compile(r"(?:^|/)(?:(?P<variant>[^/]+)/)?(?P<day>\d{4}/\d\d/\d\d)/(?P<hour>\d\d)/[^/]+$")
_ONE_ITEM = re.compile(r"image/|audio/|video/|application/x-image")
_OPAQUE = re.compile(r"application/x-(npy|recordio|parquet)|text/(x-)?libsvm")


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


def is_capture(first_value: object) -> bool:
    return isinstance(first_value, dict) and "captureData" in first_value


def is_ground_truth(first_value: object) -> bool:
    return isinstance(first_value, dict) and "groundTruthData" in first_value


def recognise(first_value: object, path: PurePath, model: Model) -> Translation | None:
    """How to read the file at `path` that starts with this JSON value. None if it is not SageMaker's."""
    place = _PLACE.search(path.as_posix())
    if is_capture(first_value):
        variant = place["variant"] if place else None
        return Translation(False, partial(_captured, model=model, variant=variant))
    if is_ground_truth(first_value):
        # The folders give the hour at which the label was collected, so a later correction wins.
        collected = f"{place['day'].replace('/', '-')}T{place['hour']}:00:00Z" if place else None
        return Translation(True, partial(_ground_truth, model=model, collected=collected))
    return None


def outputs_of(line: object, model: Model) -> list[Tensor]:
    """Not yet cut into the request's rows."""
    return _sides(_convert(line, _Capture), model)[1].tensors


def _captured(value: object, model: Model, variant: str | None) -> list[Record]:
    line = _convert(value, _Capture)
    event = line.event_metadata
    shared = {"timestamp": event.inference_time, "version": variant}
    return call_records(*_sides(line, model), model, event.inference_id or event.event_id, shared)


def _sides(line: _Capture, model: Model) -> tuple[Payload | None, Payload]:
    sides = line.capture_data
    if not sides.endpoint_output:
        raise UserError("the capture holds no endpointOutput; set the endpoint to capture input and output")
    request = _request(sides.endpoint_input, model) if sides.endpoint_input else None
    return request, _response(sides.endpoint_output, request, model)


def _ground_truth(value: object, model: Model, collected: str | None) -> list[Record]:
    line = _convert(value, _GroundTruth)
    rows = _csv_rows(_content(line.ground_truth_data)) or [[]]
    labels = [_label(cells, model) for cells in rows]
    ids = row_ids(line.event_metadata.event_id, len(labels))
    dated = {"timestamp": collected} if collected else {}
    return [{"id": id_, "outcome": label} | dated for id_, label in zip(ids, labels, strict=True)]


def _label(cells: list[str], model: Model) -> Any:
    values = flatten([cell if cell in model.classes else typed(cell) for cell in cells])
    if model.classes and not model.as_task().exclusive and cells:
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
    content_type = side.observed_content_type or ""
    if _ONE_ITEM.match(content_type):
        return Payload([Tensor("", [None])])
    if _OPAQUE.match(content_type):
        return None
    content = _content(side)
    if content_type.startswith("application/x-text"):
        return Payload([Tensor("", [content.decode(errors="replace")])])
    if _is_json(side, content):
        return read_request(*_json(content))
    rows = _csv_rows(content)
    if rows and _has_header(rows, model):
        return Payload(from_rows([dict(zip(rows[0], cells, strict=False)) for cells in rows[1:]]))
    return Payload(from_rows([[cell or None for cell in cells] for cells in rows]))


def _has_header(rows: list[list[str]], model: Model) -> bool:
    if model.features:
        return set(model.features.names) <= set(rows[0])
    are_words = (all(isinstance(typed(cell), str) for cell in cells) for cells in rows[:2])
    return list(are_words) == [True, False] and 1 < len(set(rows[0])) == len(rows[0])


def _response(side: _Data, request: Payload | None, model: Model) -> Payload:
    content = _content(side)
    if _is_json(side, content):
        try:
            return read_response(*_json(content))
        except UserError:
            # `[0.2, 0.8],[0.6, 0.4]` is CSV, and so is much that is captured as JSON.
            if b"{" in content:
                raise
    count = len(layouts(request.tensors, model)[0][0].rows) if request and request.tensors else None
    return Payload(csv_tensors(_csv_rows(content), count, model))


def _is_json(side: _Data, content: bytes) -> bool:
    """By content, since `observedContentType` is often wrong."""
    return side.encoding.upper() == "JSON" or content.lstrip().startswith((b"{", b"["))


def _json(content: bytes) -> tuple[object, bytes]:
    """One value, or JSON Lines as a list of rows."""
    lines = content.strip().splitlines()
    if len(lines) > 1 and all(
        line.startswith((b"{", b"[")) and line.rstrip().endswith((b"}", b"]")) for line in lines
    ):
        if any(b"],[" in line.replace(b" ", b"") and not line.startswith((b"[[", b"{")) for line in lines):
            raise UserError("its data is not JSON")
        content = b"[" + b",".join(lines) + b"]"
    match document := split_body(content):
        # An `output_fn` that returns JSON has it encoded once more, perhaps beside its content type.
        case (str(text) | [str(text), "application/json"], _) if text.startswith(("{", "[")):
            return split_body(text.encode())
    return document


def _csv_rows(content: bytes) -> list[list[str]]:
    try:
        return [
            [cell.strip() for cell in cells]
            for cells in csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
            if cells
        ]
    except (UnicodeDecodeError, csv.Error):
        raise UserError("its data is neither JSON nor CSV") from None
