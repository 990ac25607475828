"""Finding the row of column names in a table that a person saved, under whatever stands above it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from robust_agent.core.errors import UserError
from robust_agent.readers.files.chunk import check_width

SAMPLE_ROWS = 200
RECORD_FIELDS = frozenset({"id", "timestamp", "prediction", "score", "outcome"})

# Decimals, dates and long numbers. Short whole numbers are what pandas calls unnamed columns.
_VALUE = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?|\d{1,4}[-/.]\d\d?[-/.]\d.*|0\d+|\d{6,}")

Grid = Sequence[Sequence[str]]
"""The first rows of a table, their cells stripped. An empty cell is empty text."""


@dataclass(frozen=True)
class Header:
    row: int
    """Its place in the grid."""
    names: tuple[str, ...]
    """Empty text for a column without a name."""
    has_index: bool
    """The first column is the unnamed row counter that pandas and R write."""


def find_header(grid: Grid) -> Header:
    row = header_row(grid)
    names = tuple(grid[row])
    check_width(len(names))
    named = [name for name in names if name]
    if not named:
        raise UserError("it is empty")
    if not record_fields(names) and 3 * sum(map(looks_like_value, named)) >= len(named):
        raise UserError(
            f"its first row holds values ({', '.join(named[:4])[:100]}); add a row of column names"
        )
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise UserError(f"more than one column is named {repeated[0]!r}; rename or remove the others")
    counters = [cells[0] for cells in grid[row + 1 :] if any(cells) and tuple(cells) != names]
    has_index = not names[0] and bool(counters) and all(counter.isdigit() for counter in counters)
    return Header(row, names, has_index)


def header_row(grid: Grid) -> int:
    """The first row that names record fields, or else the first that spans the table."""
    for row, cells in enumerate(grid):
        after_gap = row > 0 and not any(grid[row - 1]) and not any(map(looks_like_value, cells))
        if record_fields(cells) >= (1 if after_gap and sum(map(bool, cells)) > 1 else 2):
            return row
    width = usual_width(grid)
    used = {place for cells in grid if len(cells) == width for place in _filled(cells)}
    for row, cells in enumerate(grid):
        covered = _filled(cells) & used
        if 3 * len(covered) > 2 * len(used) or (covered and covered == used - {0}):
            return row
    return next((row for row, cells in enumerate(grid) if any(cells)), 0)


def usual_width(grid: Grid) -> int:
    widths = Counter(len(cells) for cells in grid if any(cells))
    # Titles and notes are single cells, and in a short file they can outnumber the rows.
    return max(widths, key=lambda width: (width > 1 and widths[width] > 1, widths[width], width), default=0)


def record_fields(names: Sequence[str]) -> int:
    return len(RECORD_FIELDS & {name.casefold() for name in names})


def looks_like_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell) is not None


def _filled(cells: Sequence[str]) -> set[int]:
    return {place for place, cell in enumerate(cells) if cell}
