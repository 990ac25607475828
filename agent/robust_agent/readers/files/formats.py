"""Telling a stream's format from its content, and handing it to that format's reader."""

import gzip
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from typing import BinaryIO, Literal, cast

from robust_agent.core.errors import UserError
from robust_agent.readers.files.chunk import BodyLimits, Piece, Size
from robust_agent.readers.files.delimited import read_delimited
from robust_agent.readers.files.json_frames import Translate, read_json_lines, to_piece
from robust_agent.readers.files.json_values import Values, decode_document, decode_lines
from robust_agent.readers.files.parquet import read_parquet
from robust_agent.readers.files.text import line_blocks, read_text
from robust_agent.readers.serving.decoding import GZIP_MAGIC

Format = Literal["parquet", "xlsx", "json", "json lines", "delimited"]

_HEAD = 1 << 20
_BINARY: dict[bytes, Format] = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an xls or password-protected workbook; save it as xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2; unpack it, or use gzip",
    b"ARROW1": "an Arrow file; save it as Parquet",
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
}
_ARRAY = re.compile(rb"\[\s*([{\[\]]|$)")
_RECORD_LINE = re.compile(rb'\s*\{\s*".*\}')


def read_pieces(
    raw: BinaryIO,
    size: Size,
    translate: Translate | None = None,
    body: BodyLimits | None = None,
    may_be_empty: Collection[str] = (),
) -> Iterator[Piece]:
    with _opened(raw) as (stream, kind):
        text, longest = read_text(stream, body and body.text_at_once), body and body.value_bytes
        if kind == "parquet":
            yield from read_parquet(stream, size, body and body.cells)
        elif kind == "xlsx":
            if body:
                raise UserError("it is a workbook or a zip archive; send CSV, or use `robust-agent ingest`")
            from robust_agent.readers.files.workbook import read_workbook

            yield from read_workbook(stream.read())
        elif kind == "json":
            yield from (to_piece(found, translate) for found in decode_document(text, longest))
        elif kind == "json lines":
            yield from read_json_lines(line_blocks(text, longest), translate)
        else:
            yield from read_delimited(line_blocks(text, longest), may_be_empty)


def first_json_value(raw: BinaryIO) -> object:
    """None if the stream is not JSON, or has no whole value near its start."""
    stream = _inflated(raw)
    kind = _format(stream)
    found: Iterator[Values] = iter(())
    if kind == "json":
        found = decode_document(read_text(stream, _HEAD // 16))
    elif kind == "json lines":
        found = map(decode_lines, line_blocks(read_text(stream, _HEAD // 16)))
    return next(chain.from_iterable(some.values for some in islice(found, 256)), None)


@contextmanager
def _opened(raw: BinaryIO) -> Iterator[tuple[BinaryIO, Format]]:
    stream = _inflated(raw)
    kind = _format(stream)
    with ExitStack() as stack:
        if kind == "parquet" and stream is not raw:
            # Parquet is read from its end, which gzip cannot do.
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            stream = cast(BinaryIO, copy)
        yield stream, kind


def _inflated(raw: BinaryIO) -> BinaryIO:
    is_gzip = _peek(raw, len(GZIP_MAGIC)) == GZIP_MAGIC
    return cast(BinaryIO, gzip.GzipFile(fileobj=raw, mode="rb")) if is_gzip else raw


def _peek(stream: BinaryIO, size: int) -> bytes:
    head = stream.read(size)
    stream.seek(0)
    return head


def _format(stream: BinaryIO) -> Format:
    head = _peek(stream, _HEAD)
    if head[:4] in _BINARY:
        return _BINARY[head[:4]]
    for magic, what in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise UserError(f"it is {what}")
    return _text_format(head.removeprefix(b"\xef\xbb\xbf").lstrip())


def _text_format(head: bytes) -> Format:
    if _ARRAY.match(head):
        return "json"
    lines = [line[0].rstrip(b", \t") for line in islice(re.finditer(rb"[^\r\n]+", head), 6)]
    if not head.startswith(b"{"):
        # A log that was cut, or copied with a comment, starts with a line that is no record.
        return "json lines" if any(map(_RECORD_LINE.fullmatch, lines)) else "delimited"
    # An object that is laid out over several lines neither closes on its first nor has another below it.
    closes = len(lines) > 1 and lines[0].endswith(b"}")
    is_followed = len(lines) > 1 and lines[1].startswith(b"{") and not lines[0].endswith(b"[")
    return "json lines" if closes or is_followed else "json"
