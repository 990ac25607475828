"""HTTP bodies, read as files are, but in smaller steps and within limits: the sidecar's memory is small."""

import io
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.files.chunk import BodyLimits, Chunk, Size
from robust_agent.readers.files.formats import read_pieces
from robust_agent.readers.files.json_values import CUT_SHORT, decode_lines, decode_whole
from robust_agent.readers.files.reader import in_chunks, naming
from robust_agent.readers.files.text import line_blocks, read_text
from robust_agent.readers.serving.decoding import MEGABYTE
from robust_agent.values.columns import byte_size

JSON = "application/json"
LIMITS = BodyLimits(cells=50_000_000, value_bytes=8 * MEGABYTE, text_at_once=MEGABYTE)
"""As Python objects, JSON takes up to 25 times its size."""
MAX_UNPACKED = 1024 * MEGABYTE
MAX_REJECTED = 100_000
"""The receipt lists them all."""
_CHUNK = Size(32_768, 8 * MEGABYTE)
_FEW_BYTES = 6 * MEGABYTE


def read_body(data: bytes, content_type: str, may_be_empty: Collection[str] = ()) -> Iterator[Chunk]:
    """At least one chunk. Senders mislabel bodies, so the format is told from the content."""
    with naming(f"the {content_type} body"):
        size = 0
        pieces = read_pieces(io.BytesIO(data), _CHUNK, body=LIMITS, may_be_empty=may_be_empty)
        for chunk in in_chunks(pieces, _CHUNK.rows):
            check_rejected(chunk.broken)
            if content_type == JSON and chunk.broken and chunk.broken[-1].reason == CUT_SHORT:
                raise UserError(f"line {chunk.broken[-1].line}: {CUT_SHORT}")
            if (size := size + byte_size(chunk.frame)) > MAX_UNPACKED:
                raise LimitError(
                    f"it is over {MAX_UNPACKED // MEGABYTE:,} MB once unpacked; send it in parts"
                )
            yield chunk


def check_rejected(rejected: Sequence[Any]) -> None:
    if len(rejected) > MAX_REJECTED:
        first = rejected[0].reason
        raise LimitError(f"over {MAX_REJECTED:,} records cannot be stored, so none was. The first: {first}")


def few_json_records(data: bytes, *, lines: bool) -> list[object] | None:
    """The records without a frame, so that many small bodies can share one. None: use `read_body`."""
    if len(data) > _FEW_BYTES:
        return None
    with naming("the body"):
        records = _unbroken_lines(data) if lines else decode_whole(data)
    return None if records is None or len(records) > _CHUNK.rows else records


def _unbroken_lines(data: bytes) -> list[object] | None:
    records: list[object] = []
    for block in line_blocks(read_text(io.BytesIO(data))):
        if (found := decode_lines(block)).broken:
            return None
        records += found.values
    return records
