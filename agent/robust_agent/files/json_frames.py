"""JSON records as frames."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

import polars as pl

from robust_agent.errors import LimitError, UserError
from robust_agent.files.chunk import Piece, broken_line, line_list, line_range
from robust_agent.files.json_values import Values, decode_lines
from robust_agent.files.text import Block
from robust_agent.records.frames import from_records

Translate = Callable[[object], Sequence[object]]
"""Turns another system's JSON value into records, or raises `UserError`."""

_SAMPLE_CHARACTERS = 1 << 16
_SCALARS = (pl.String, pl.Int64, pl.Float64, pl.Boolean, pl.Null)


def read_json_lines(blocks: Iterable[Block], translate: Translate | None) -> Iterator[Piece]:
    for block in blocks:
        regular = None if translate else _parse_regular(block)
        yield regular or to_piece(decode_lines(block), translate)


def to_piece(found: Values, translate: Translate | None) -> Piece:
    found = _translated(found, translate) if translate else found
    frame, rejects = from_records(found.values)
    broken = [broken_line(found.lines[r.row], r.reason, _as_text(found.values[r.row])) for r in rejects]
    return Piece(frame, line_list(found.lines), found.broken).without([r.row for r in rejects], broken)


def _translated(found: Values, translate: Translate) -> Values:
    records = Values(broken=found.broken)
    for value, line in zip(found.values, found.lines, strict=True):
        try:
            records.add(list(translate(value)), line)
        except UserError as error:
            records.broken.append(broken_line(line, str(error), _as_text(value)))
    return records


def _as_text(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except RecursionError:
        raise LimitError("the JSON is nested too deeply") from None


def _parse_regular(block: Block) -> Piece | None:
    """polars' reading of the block, if every line has the names and types of the first few."""
    data = block.text.encode()
    try:
        schema = pl.read_ndjson(data[: data.rfind(b"\n", 0, _SAMPLE_CHARACTERS) + 1] or b"{}").schema
        if not schema or not all(kind in _SCALARS for kind in schema.values()):
            return None
        frame = pl.read_ndjson(data, schema=schema)
    except (pl.exceptions.PolarsError, OSError):
        return None
    # polars skips a name that is not in the schema. Each name has a colon, so counting them shows that.
    values = frame.height * frame.width - sum(frame.null_count().row(0))
    texts = [column for column in frame if column.dtype == pl.String]
    in_texts = sum(column.str.count_matches(":", literal=True).sum() for column in texts)
    nulls = data.count(b'":null') + data.count(b'": null') if values < frame.height * frame.width else 0
    if frame.height != block.line_count or data.count(b":") != values + in_texts + nulls:
        return None
    return Piece(frame, line_range(block.first_line, frame.height))
