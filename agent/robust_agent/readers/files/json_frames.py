"""JSON records as frames."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

import polars as pl

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.files.chunk import Piece, broken_line, line_list, line_range
from robust_agent.readers.files.json_values import Values, decode_lines
from robust_agent.readers.files.text import Block
from robust_agent.records.frames import NESTED, from_records
from robust_agent.values.spelling import PLAIN_INTEGERS

Translate = Callable[[object], Sequence[object]]
"""Turns another system's JSON value into records, or raises `UserError`."""

_SAMPLE_BYTES = 1 << 16
_MOST_SAMPLE_BYTES = 1 << 19
"""Inferring types can take hundreds of times the text's size."""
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
    first_lines = data[: data.find(b"\n", _SAMPLE_BYTES) + 1 or None]
    if len(first_lines) > _MOST_SAMPLE_BYTES:
        return None
    try:
        sample = pl.read_ndjson(first_lines, infer_schema_length=None)
        kinds = [column.dtype for column in _spread(sample)]
        # Names that few records share would make a frame far larger than the text.
        if not kinds or not all(map(_is_plain, kinds)) or len(kinds) * block.line_count > len(data):
            return None
        frame = pl.read_ndjson(data, schema=sample.schema)
        flat = pl.DataFrame(_spread(frame))
    except (pl.exceptions.PolarsError, OSError):
        return None
    if frame.height != block.line_count or any(map(_may_be_rounded, flat)):
        return None
    # polars skips a name that is not in the schema. Each name has a colon, so counting them shows that.
    objects = [column for column in frame if column.dtype == pl.Struct]
    unexplained = data.count(b":") - sum(map(_colons, [*flat, *objects]))
    if unexplained and unexplained != data.count(b'":null') + data.count(b'": null') - _quoted_nulls(data):
        return None
    return Piece(flat, line_range(block.first_line, frame.height))


def _spread(frame: pl.DataFrame) -> list[pl.Series]:
    """The columns, with the entries of `features` and `scores` named as `from_records` names them."""
    columns = []
    for column in frame:
        if column.name in NESTED and column.dtype == pl.Struct:
            columns += [entry.alias(NESTED[column.name] + entry.name) for entry in column.struct.unnest()]
        else:
            columns.append(column)
    return columns


def _is_plain(kind: pl.DataType) -> bool:
    """Where the first lists are all empty, polars would read every later item as null."""
    return kind != pl.List(pl.Null) and (kind.inner if isinstance(kind, pl.List) else kind) in _SCALARS


def _may_be_rounded(column: pl.Series) -> bool:
    """A long id beside one written as 17.0."""
    return column.dtype == pl.Float64 and (column.abs() >= PLAIN_INTEGERS).any()


def _colons(column: pl.Series) -> int:
    """One for each value's name, and those inside its text."""
    cells = column.explode() if column.dtype == pl.List(pl.String) else column
    inside = cells.str.count_matches(":", literal=True).sum() if cells.dtype == pl.String else 0
    return column.count() + int(inside)


def _quoted_nulls(data: bytes) -> int:
    """Nulls of JSON that is itself inside a string."""
    return data.count(b'\\":null') + data.count(b'\\": null') if b"\\" in data else 0
