"""CloudEvents over HTTP, with their attributes in the headers or in the body."""

import base64
import json
import re
from collections.abc import Mapping
from urllib.parse import unquote

from robust_agent.core.errors import UserError
from robust_agent.readers.serving.payloads import split_body


def read_cloud_event(headers: Mapping[str, str], body: bytes) -> tuple[dict[str, str], bytes]:
    """The event's attributes, and its data."""
    lowered = {name.lower(): value for name, value in headers.items()}
    content_type = lowered.get("content-type", "").lower()
    if content_type.startswith("application/cloudevents-batch"):
        raise UserError("batched CloudEvents are not read; send one event a request")
    if content_type.startswith("application/cloudevents"):
        return _structured(body)
    return {name[3:]: _unescape(value) for name, value in lowered.items() if name.startswith("ce-")}, body


def _unescape(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] == '"':
        value = re.sub(r"\\(.)", r"\1", value[1:-1])
    # KServe sends its JSON attributes unescaped, and decoding a %22 in them would break them.
    return value if value.startswith('{"') else unquote(value)


def _structured(body: bytes) -> tuple[dict[str, str], bytes]:
    event, _ = split_body(body)
    if not isinstance(event, dict):
        raise UserError("a structured CloudEvent must be a JSON object")
    data, encoded = event.pop("data", None), event.pop("data_base64", None)
    attributes = {name: _as_text(value) for name, value in event.items() if value is not None}
    if encoded is None:
        return attributes, b"" if data is None else _as_text(data).encode()
    try:
        return attributes, base64.b64decode(encoded, validate=True)
    except (TypeError, ValueError):
        raise UserError("the event's `data_base64` is not base64") from None


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
