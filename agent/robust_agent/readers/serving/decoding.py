"""Gzip, JSON and printed cells as other programs write them, within limits."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from robust_agent.core.errors import LimitError, UserError
from robust_agent.values.answers import split_labels

MEGABYTE = 1 << 20
MAX_BODY = 256 * MEGABYTE
MAX_ITEMS = 4_000_000
GZIP_MAGIC = b"\x1f\x8b"
_GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)

_strict = msgspec.json.Decoder()
_lenient = json.JSONDecoder()
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d*)?([eE][+-]?\d+)?")


@contextmanager
def naming_bad_gzip() -> Iterator[None]:
    try:
        yield
    except _GZIP_ERRORS as error:
        raise UserError(f"the gzip data is damaged or cut short ({error})") from None


def inflate(body: bytes) -> bytes:
    """The body without its gzip, which senders often do not declare."""
    if body.startswith(GZIP_MAGIC):
        with naming_bad_gzip():
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY + 1)
    if len(body) > MAX_BODY:
        raise LimitError(f"the body is over {MAX_BODY // MEGABYTE} MB once decompressed; send it in parts")
    return body


def check_items(text: bytes) -> None:
    """Refuse JSON that is to be decoded in one piece, if its values would fill memory as Python objects."""
    if len(text) > MAX_ITEMS and sum(map(text.count, b",:[{")) > MAX_ITEMS:
        raise LimitError(f"one JSON value holds over {MAX_ITEMS:,} items; send it in parts")


def decode_json(text: str | bytes) -> object:
    """One JSON value, with NaN and Infinity allowed. Raises `ValueError` if it is broken."""
    try:
        return _strict.decode(text)
    except (ValueError, RecursionError):
        # msgspec is several times faster, but refuses the NaN that Python and TensorFlow write.
        text = (text if isinstance(text, str) else text.decode("utf-8-sig")).rstrip()
    value, end = decode_json_at(text, len(text) - len(text.lstrip()))
    if end < len(text):
        raise json.JSONDecodeError("More text follows the value", text, end)
    return value


def decode_json_at(text: str, start: int) -> tuple[object, int]:
    """The value that begins at `start`, and where it ends."""
    try:
        value, end = _lenient.raw_decode(text, start)
    except RecursionError:
        raise LimitError("the JSON is nested too deeply") from None
    if text.find("\\u", start, end) >= 0:
        # Half of a surrogate pair would decode to a string that no frame or database can hold.
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise json.JSONDecodeError("A \\u escape is half of a character", text, start) from None
    return value, end


def typed(cell: str) -> Any:
    """A list may be as JSON, Python or numpy prints it."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return _number(cell)
    check_items(cell.encode())
    try:
        return decode_json(cell)
    except ValueError:
        if "'" in cell:
            return split_labels(cell)
        return [
            _number(part)
            for part in re.findall(r"[^,]+" if "," in cell else r"\S+", cell[1:-1].replace(", ", ","))
        ]


def _number(cell: str) -> Any:
    if not (found := _NUMBER.fullmatch(cell)):
        return cell or None
    return float(cell) if found[2] or found[3] else int(cell)
