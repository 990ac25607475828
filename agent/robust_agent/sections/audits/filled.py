"""Reading a reviewers' file as the spreadsheet saved it."""

import csv
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.files.reader import Chunk, Source
from robust_agent.sections.audits.sheet import (
    AUDIT,
    ID,
    OUTCOME,
    REVIEWER,
    ROW,
    as_plain_text,
    heading,
    part_of,
)
from robust_agent.values.cells import as_text

MAX_ROWS = 1_000_000
_DATE_OR_FLAG = re.compile(
    r"(?i)[0-9][0-9 :/.,t%-]*[ap]?m?|true|false|"
    r"[0-9]*[ /-]?(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*[0-9 /-]*"
)


class Entry(NamedTuple):
    """A line's cells; empty text where there is none."""

    line: int
    audit: str
    id: str
    row: str
    outcome: str
    reviewer: str


def read_entries(source: Source, problems: list[tuple[int, str]]) -> list[Entry]:
    entries: list[Entry] = []
    for chunk in source.chunks():
        entries += _entries(source, chunk, problems)
        if len(entries) > MAX_ROWS:
            raise LimitError(f"{source.name}: it has over {MAX_ROWS:,} rows, which no audit has")
    return sorted(entries)


def _entries(source: Source, chunk: Chunk, problems: list[tuple[int, str]]) -> Iterator[Entry]:
    frame = _with_parts_joined(chunk.frame)
    names = [heading(name) for name in frame.columns]
    for name in (AUDIT, ID, OUTCOME):
        if names.count(name) != 1:
            raise UserError(
                f"{source.name}: it needs one column named {name!r}, as `robust-agent audit draw` wrote it"
            )
    places = [names.index(name) if name in names else None for name in (AUDIT, ID, ROW, OUTCOME, REVIEWER)]
    blank = pl.repeat("", chunk.frame.height, eager=True)
    columns = [blank if place is None else as_text(frame[:, place]).fill_null("") for place in places]
    for line, *cells in zip(chunk.lines, *(column.str.strip_chars() for column in columns), strict=True):
        yield Entry(line, *cells)
    for broken in chunk.broken:
        # The reader sets aside a workbook's row whose id was rounded. Here the row's number makes up for it.
        cells = next(csv.reader(io.StringIO(broken.text, newline="")), [])
        if len(cells) == len(names) and ROW in names and any(map(_too_long_to_keep, cells)):
            yield Entry(broken.line, *("" if place is None else cells[place].strip() for place in places))
        else:
            problems.append((broken.line, broken.reason))


def _with_parts_joined(frame: pl.DataFrame) -> pl.DataFrame:
    parts = {name: as_text(column) for column in frame if (name := part_of(column.name))}
    if not parts or OUTCOME in map(heading, frame.columns):
        return frame
    rows = pl.DataFrame(parts).iter_rows(named=True)
    given = ({name: cell for name, cell in row.items() if cell and cell.strip()} for row in rows)
    return frame.with_columns(
        pl.Series(OUTCOME, [json.dumps(its) if its else "" for its in given], pl.String)
    )


class Ids:
    """Finds the id that a line is about, whatever the spreadsheet made of it."""

    def __init__(self, by_place: dict[int, str]) -> None:
        self._by_place = by_place
        self._by_text = {spell(id): id for spell in (as_plain_text, str) for id in by_place.values()}
        self._by_number: dict[float | None, list[str]] = defaultdict(list)
        for id in by_place.values():
            self._by_number[_number(id)].append(id)

    def find(self, entry: Entry) -> str | None:
        expected = self._by_place.get(int(_number(entry.row) or 0))
        if expected is None:
            return self._without_row(entry.id)
        if _is_rounding(entry.id, expected):
            return expected
        became_a_date = _number(expected) is None and _DATE_OR_FLAG.fullmatch(expected)
        return self._by_text.get(entry.id, expected if became_a_date else None)

    def _without_row(self, cell: str) -> str | None:
        number = _number(cell)
        if number is None or _too_long_to_keep(cell) or "e" in cell.lower() or re.match("0[0-9]", cell):
            return self._by_text.get(cell)
        alike = self._by_number[number]  # 7 may have been 007
        return alike[0] if len(alike) == 1 else None


def _number(text: str) -> float | None:
    try:
        number = float(text.lstrip("'").replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _too_long_to_keep(cell: str) -> bool:
    return abs(_number(cell) or 0) >= 1e15


def _is_rounding(cell: str, id: str) -> bool:
    """A spreadsheet keeps 15 digits of a number, and saves as few as 3 if it shows an exponent."""
    shown, true = _number(cell), _number(id)
    if shown is None or true is None:
        return cell == id
    return math.isclose(shown, true, rel_tol=5e-3 if "e" in cell.lower() else 1e-14)
