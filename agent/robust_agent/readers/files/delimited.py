"""CSV and its relatives, as text columns.

polars parses each block. It pads short rows in silence and gives up at a long one, so its result is used
only when it accounts for every separator and line end. Any other block is read row by row.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from robust_agent.core.errors import UserError
from robust_agent.readers.files.chunk import BrokenLine, Piece, broken_line, line_list, line_range
from robust_agent.readers.files.decimals import DecimalCommas
from robust_agent.readers.files.dialect import Dialect, find_dialect, named_width
from robust_agent.readers.files.text import MAX_LINE, Block
from robust_agent.readers.files.tidy import tidy
from robust_agent.values.spelling import fold

_MOST_REREADINGS = 20


def read_delimited(blocks: Iterator[Block], may_be_empty: Collection[str] = ()) -> Iterator[Piece]:
    """In the columns that `may_be_empty`, `""` is an empty text, unless the writer quotes any text."""
    first = next(blocks)
    dialect = find_dialect(first.text)
    decimals = DecimalCommas()
    names = set() if dialect.always_quoted else set(map(fold, may_be_empty))
    texts = [place for place, name in enumerate(dialect.header.names) if fold(name) in names]
    for block, piece in _parse(chain([_after(first, dialect.header_lines)], blocks), dialect, texts):
        piece = tidy(piece, dialect.header, last=block.last)
        if dialect.separator != "," and (decimals.columns or "," in block.text):
            piece = decimals.convert(piece)
        yield piece


def _after(block: Block, lines: int) -> Block:
    rest = block.text.split("\n", lines)[-1]
    return Block(rest, block.first_line + lines, block.line_count - lines, block.last)


def _parse(blocks: Iterable[Block], dialect: Dialect, texts: list[int]) -> Iterator[tuple[Block, Piece]]:
    held = ""  # a row whose quoted cell runs on into the next block
    for block in blocks:
        held_lines = held.count("\n")
        block = Block(
            held + block.text, block.first_line - held_lines, block.line_count + held_lines, block.last
        )
        whole = _whole_rows(block)
        if piece := _parse_regular(whole, dialect, texts):
            held = block.text[len(whole.text) :]
        else:
            piece, held = _parse_irregular(block, dialect, texts)
        yield block, piece


def _whole_rows(block: Block) -> Block:
    """The block up to its last line end outside quotes, if they pair up nearby."""
    if block.last or '"' not in block.text:
        return block
    end, quotes = len(block.text), block.text.count('"')
    for dropped in range(min(block.line_count, 1000)):
        if quotes % 2 == 0:
            return replace(block, text=block.text[:end], line_count=block.line_count - dropped)
        start = block.text.rfind("\n", 0, end - 1) + 1
        end, quotes = start, quotes - block.text.count('"', start, end)
    return block


def _parse_regular(block: Block, dialect: Dialect, texts: list[int]) -> Piece | None:
    separator, quoted = dialect.separator, '"' in block.text
    # Padding a wide table's blank lines could take far more memory than the text.
    if (quoted and dialect.padded) or block.line_count * dialect.width > len(block.text):
        return None
    # The made-up header fixes the width, and keeps polars from taking a first cell for compressed data.
    data = (separator.join(_places(dialect.width)) + "\n" + block.text).encode()
    keeps_empty = quoted and bool(texts)
    try:
        frame = pl.read_csv(
            data, separator=separator, infer_schema=False, null_values=None if keeps_empty else [""]
        )
    except pl.exceptions.PolarsError:
        return None
    if keeps_empty:
        frame = frame.with_columns(pl.exclude([f"c{place}" for place in texts]).replace("", None))
    separators = np.count_nonzero(np.frombuffer(data, np.uint8) == ord(separator))
    in_cells = int(_count_in_cells(frame, separator).sum()) if quoted else 0
    if separators - in_cells != (frame.height + 1) * (dialect.width - 1):
        return None
    lines = line_range(block.first_line, frame.height)
    if frame.height != block.line_count:
        breaks = _count_in_cells(frame, "\n")
        if frame.height + breaks.sum() != block.line_count:
            return None
        lines += breaks.cum_sum() - breaks
    if dialect.padded:
        frame = frame.select(pl.all().str.strip_chars_start(" ").replace("", None))
    places = _places(len(dialect.header.names))
    if any(spare.is_not_null().any() for spare in frame.get_columns()[len(places) :]):
        return None
    absent = [pl.lit(None, pl.String).alias(place) for place in places[frame.width :]]
    return Piece(frame.with_columns(absent)[places], lines)


def _count_in_cells(frame: pl.DataFrame, character: str) -> pl.Series:
    counts = pl.sum_horizontal(pl.all().str.count_matches(character, literal=True))
    return frame.select(counts).to_series().cast(pl.Int64)


def _places(width: int) -> list[str]:
    return [f"c{place}" for place in range(width)]


def _parse_irregular(block: Block, dialect: Dialect, texts: list[int]) -> tuple[Piece, str]:
    """Also gives the text of a last row that the next block may complete."""
    lines = [line + "\n" for line in block.lines()]
    width, named = len(dialect.header.names), named_width(dialect.header)
    rows: list[list[str]] = []
    starts: list[int] = []
    broken: list[BrokenLine] = []
    empty: dict[int, list[int]] = {place: [] for place in texts}
    held, reread = "", 0
    start = 0
    while start < len(lines) and not held:
        cells, end = _read_row(lines, start, dialect)
        if cells is None and end > len(lines) and not block.last and sum(map(len, lines[start:])) < MAX_LINE:
            held = "".join(lines[start:])
        elif fault := _fault(cells, dialect, named):
            if cells is None:
                # A stray quote swallows the lines below it, which are most likely good rows.
                reread, end = reread + end - start - 1, start + 1
            fault += f" (it runs on to line {block.first_line + end - 1})" if end > start + 1 else ""
            broken.append(broken_line(block.first_line + start, fault, "".join(lines[start:end])))
            if reread > _MOST_REREADINGS * len(lines):
                raise UserError(f"its quotes do not pair up, from line {broken[0].line} on")
        elif cells and len(cells) >= named:
            if texts and '""' in (text := "".join(lines[start:end])):
                for place in _quoted_empty(text, dialect).intersection(texts):
                    empty[place].append(len(rows))
            rows.append(cells if len(cells) == width else (cells + [""] * width)[:width])
            starts.append(block.first_line + start)
        start = end
    frame = pl.DataFrame(rows, schema=dict.fromkeys(_places(width), pl.String), orient="row")
    frame = frame.select(pl.all().replace("", None))
    frame = frame.with_columns(frame[:, place].scatter(its, "") for place, its in empty.items() if its)
    return Piece(frame, line_list(starts), broken), held


def _quoted_empty(row: str, dialect: Dialect) -> set[int]:
    """The places of the cells written `""`, which `csv` does not tell from those left empty."""
    mark, padding = re.escape(dialect.separator), " *" * dialect.padded
    cells = re.findall(rf'{padding}("(?:[^"]++|"")*+"|[^{mark}\n]*)[{mark}\n]', row)
    return {place for place, cell in enumerate(cells) if cell == '""'}


def _read_row(lines: list[str], start: int, dialect: Dialect) -> tuple[list[str] | None, int]:
    """The cells (None if the quotes are wrong) and the line after them (past the end if they run on)."""
    if '"' not in lines[start] and not dialect.padded:
        return lines[start][:-1].split(dialect.separator), start + 1
    onward = chain(map(lines.__getitem__, range(start, len(lines))), [""])
    reader = csv.reader(onward, delimiter=dialect.separator, skipinitialspace=dialect.padded, strict=True)
    try:
        return next(reader), start + reader.line_num
    except csv.Error:
        return None, start + reader.line_num


def _fault(cells: list[str] | None, dialect: Dialect, named: int) -> str | None:
    if cells is None:
        return 'a quote is not closed, or text follows it; write a quote inside a quoted cell as ""'
    width = len(dialect.header.names)
    if named <= len(cells) <= width or not "".join(cells).strip():
        return None
    spare_are_empty = len(cells) > width and not "".join(cells[width:]).strip()
    if spare_are_empty and (dialect.last_is_filled or len(cells) == dialect.width):
        return None
    cause = (
        "it may be cut short" if len(cells) < width else f"put quotes around cells with {dialect.separator!r}"
    )
    return f"the header has {named} cells but this row has {len(cells)}; {cause}"
