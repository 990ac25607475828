"""The events of KServe's inference logger. A call comes as two halves, in either order."""

import hashlib
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

import msgspec

from robust_agent.config.schema import Model
from robust_agent.core import times
from robust_agent.core.errors import UserError
from robust_agent.readers.serving.calls import Record, call_records
from robust_agent.readers.serving.events import read_cloud_event
from robust_agent.readers.serving.payloads import Payload, read_request, read_response, split_body

Side = Literal["request", "response"]

NO_RESPONSE = "no response was logged"

_SIDES: dict[str, Side] = {
    "org.kubeflow.serving.inference.request": "request",
    "org.kubeflow.serving.inference.response": "response",
}
_ORIGIN = ("namespace", "inferenceservicename", "component", "source", "id")
_ID_HEADERS = ("x-prediction-id", "x-inference-id", "x-request-id")
"""The last is the least trusted: proxies make it up, and may rewrite the caller's."""
_STATUS_KEYS = frozenset(
    {"name", "version", "versions", "ready", "live", "status", "models", "extensions", "load", "unload"}
    | {"model_version_status", "model_spec", "metadata"}
)
_LONGEST_CALL = times.HOUR
"""More time between two events is a jump of their clock."""
_EARLIEST = datetime(2019, 1, 1, tzinfo=UTC)
"""An earlier time is that of a clock that was never set: there was no KServe."""
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Half(msgspec.Struct, frozen=True):
    key: str
    """The same for a request and its response, and of a fixed length."""
    side: Side
    time: int | None
    event_id: str
    metadata: dict[str, str]
    """The caller's headers that the logger passed on, by lower-case name."""
    body: bytes
    """As it was sent. Empty for an explanation, which only cancels its request."""


def read_event(headers: Mapping[str, str], body: bytes, component: str = "predictor") -> Half | None:
    """None for traffic that is no inference, and for other components, which log the same calls again."""
    attributes, data = read_cloud_event(headers, body)
    if not attributes.get("id") or attributes.get("type") not in _SIDES:
        raise UserError(
            f"this is no KServe logger event: it needs a ce-id, and a ce-type of {' or '.join(_SIDES)}"
        )
    side = _SIDES[attributes["type"]]
    if (attributes.get("component") or component) != component or not data.strip():
        return None
    # The metrics page passes through the logger too.
    if side == "response" and data.startswith(b"# "):
        return None
    document, raw = split_body(data)
    if _is_status(document):
        return None
    if side == "response" and _is_explanation(document):
        data = b""
    else:
        # Refuse a malformed half now, while its sender can be told.
        (read_request if side == "request" else read_response)(document, raw)
    origin = msgspec.msgpack.encode([attributes.get(name) for name in _ORIGIN])
    key = hashlib.sha256(origin).hexdigest()[:32]
    return Half(key, side, _time(attributes.get("time")), attributes["id"], _metadata(attributes), data)


def to_records(
    request: Half | None, response: Half | None, model: Model, received: int | None = None
) -> list[Record]:
    """`received` dates an event that has no time. Raises `UserError` if the halves do not fit the model."""
    first = request or response
    if first is None or (response and not response.body):
        return []
    asked = read_request(*split_body(request.body)) if request else None
    answered = read_response(*split_body(response.body)) if response else Payload([], error=NO_RESPONSE)
    moment = received if first.time is None else first.time
    shared = {
        "timestamp": None if moment is None else times.to_datetime(moment).isoformat(),
        "version": answered.version,
        "latency": _latency(request, response),
    }
    return call_records(asked, answered, model, _call_id(first, asked, answered, model), shared)


def _is_status(document: object) -> bool:
    """Health, metadata and repository calls."""
    if isinstance(document, list):
        return all(
            isinstance(item, dict) and item.keys() <= {"name", "version", "state", "reason"}
            for item in document
        )
    return isinstance(document, dict) and (
        document.keys() <= _STATUS_KEYS or {"name", "platform"} <= document.keys()
    )


def _is_explanation(document: object) -> bool:
    keys = set(document) if isinstance(document, dict) else set()
    return bool(keys & {"explanations", "explanation"}) and not keys & {"predictions", "outputs"}


def _time(text: str | None) -> int | None:
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        return times.from_datetime(moment) if moment >= _EARLIEST else None
    except (ValueError, OverflowError):
        raise UserError(f"ce-time {text[:50]!r} is not an RFC 3339 time") from None


def _metadata(attributes: dict[str, str]) -> dict[str, str]:
    try:
        headers = msgspec.json.decode(attributes.get("metadata") or "{}", type=dict[str, list[str]] | None)
    except msgspec.DecodeError as error:
        raise UserError(f"ce-metadata is not an object of lists of text: {error}") from None
    return {name.lower(): values[0] for name, values in (headers or {}).items() if values}


def _latency(request: Half | None, response: Half | None) -> float | None:
    if not request or not response or request.time is None or response.time is None:
        return None
    elapsed = response.time - request.time
    return elapsed / times.SECOND if 0 <= elapsed <= _LONGEST_CALL else None


def _call_id(half: Half, request: Payload | None, response: Payload, model: Model) -> str:
    """The id that the caller is most likely to know, and so to send with the outcome."""
    in_body = request.id if request else response.id
    # A server makes up a UUID for a response whose request had no id.
    has_own = not _UUID.fullmatch(half.event_id) or not half.metadata.keys().isdisjoint(_ID_HEADERS[:2])
    made_up = not request and in_body and _UUID.fullmatch(in_body) and has_own
    candidates = [
        half.metadata.get(model.columns.get("id", "").lower()),
        None if made_up else in_body,
        *map(half.metadata.get, _ID_HEADERS),
    ]
    return next(filter(None, candidates), half.event_id)
