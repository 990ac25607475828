"""How a delimited file is written, as its first lines show."""

import csv
import re
from dataclasses import dataclass
from itertools import islice

from robust_agent.core.errors import UserError
from robust_agent.readers.files.header import (
    SAMPLE_ROWS,
    Grid,
    Header,
    find_header,
    header_row,
    looks_like_value,
    record_fields,
    usual_width,
)
from robust_agent.readers.files.text import MAX_LINE, NOT_UTF8
from robust_agent.values.limits import MAX_FIELDS

_SAMPLE_CHARACTERS = 1 << 18
_SEPARATORS = "\t;|,"
"""On a tie the earlier wins: commas are the likeliest to stand inside a cell."""
_DECLARED = re.compile(r'"?sep=([\t -/:-@\[-`{-~])"?[,;\t]*\n', re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: Header
    header_lines: int
    """Lines up to the end of the header."""
    padded: bool
    """A space follows each separator."""
    width: int
    """Cells in most rows. It differs from the header's where only one of them ends in a separator."""
    last_is_filled: bool
    """The last column is never empty, so a spare separator cannot be a cell that was pushed along."""
    always_quoted: bool
    """Even the header's names are, so `""` may stand for a missing value."""


def find_dialect(text: str) -> Dialect:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = _sample(text)
    if declared := _DECLARED.match(text):
        separator, lines[0] = declared[1], "\n"
    else:
        separator = max(_SEPARATORS, key=lambda separator: _fit(_grid(lines, separator)[0]))
    if not "".join(lines).strip(f'{_SEPARATORS}{separator}" \n').strip():
        raise UserError("it is empty")
    grid, ends = _grid(lines, separator)
    if any("\0" in cell for cell in grid[header_row(grid)]):
        raise UserError(NOT_UTF8)
    header = find_header(grid)
    separator = separator if len(header.names) > 1 or declared else ","
    written = lines[ends[header.row] - 1].rstrip(f"{separator} \n")
    rows = [cells for cells in grid[header.row + 1 :] if any(cells)]
    named = named_width(header)
    width = usual_width(rows)
    only_spare = width >= named and not any(any(cells[named:]) for cells in rows if len(cells) == width)
    return Dialect(
        separator,
        header,
        header_lines=ends[header.row],
        padded=0 < written.count(separator) == written.count(f"{separator} "),
        width=width if only_spare else len(header.names),
        last_is_filled=all(cells[named - 1] for cells in rows if len(cells) >= named),
        always_quoted=written.startswith('"') and written.endswith('"'),
    )


def named_width(header: Header) -> int:
    return max(place for place, name in enumerate(header.names, 1) if name)


def _sample(text: str) -> list[str]:
    lines: list[str] = []
    for line in islice(re.finditer(r".*\n", text), SAMPLE_ROWS):
        lines.append(line[0])
        if line.end() > _SAMPLE_CHARACTERS and len(lines) >= 10:
            break
    return lines


def _grid(lines: list[str], separator: str) -> tuple[Grid, list[int]]:
    """The rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows = [([cell.strip() for cell in cells[: MAX_FIELDS + 1]], reader.line_num) for cells in reader]
    return [cells for cells, _ in rows], [end for _, end in rows]


def _fit(grid: Grid) -> tuple[bool, float]:
    """The right separator gives a header of plain names, and rows as wide as it."""
    if not any(map(any, grid)):
        return False, 0
    row = header_row(grid)
    names = grid[row]
    plain = sum(bool(name) and not looks_like_value(name) and not set(name) & set("\t;|") for name in names)
    rows = [cells for cells in grid[row:] if any(cells)]
    return record_fields(names) > 0, plain * sum(abs(len(cells) - len(names)) < 2 for cells in rows) / len(
        rows
    )
