"""Naming a table's columns, and taking out the rows of it that are not records."""

import polars as pl

from robust_agent.core.errors import UserError
from robust_agent.readers.files.chunk import BrokenLine, Piece, broken_line
from robust_agent.readers.files.header import Header

_TOTALS = r"(?i)^\s*(grand total|totals?|sum):?\s*$"
_PADDING = " \t\u00a0\ufeff"


def tidy(piece: Piece, header: Header, *, last: bool) -> Piece:
    """`piece` has a text column for each of the header's cells, in order."""
    piece = piece.without(_blank_and_header_rows(piece, header))
    frame = _named(piece.frame, header)
    piece = Piece(frame, piece.lines, piece.broken, piece.progress)
    return _without_totals(piece) if last and frame.height else piece


def row_as_broken(piece: Piece, row: int, reason: str) -> BrokenLine:
    return broken_line(piece.lines[row], reason, piece.frame[row].write_csv(include_header=False))


def _blank_and_header_rows(piece: Piece, header: Header) -> list[int]:
    """Headers recur where files were joined end to end."""
    vocabulary = list({"", *header.names})
    rows = pl.int_range(piece.frame.height, eager=True)
    for column in piece.frame.iter_columns():
        rows = rows.filter(column.gather(rows).str.strip_chars(_PADDING).is_in(vocabulary).fill_null(True))
        if rows.is_empty():
            return []
    unwanted = []
    for row, cells in zip(rows, piece.frame[rows].iter_rows(), strict=True):
        names = tuple((cell or "").strip(_PADDING) for cell in cells)
        if names == header.names or not any(names):
            unwanted.append(row)
        elif sorted(names) == sorted(header.names):
            raise UserError(
                f"line {piece.lines[row]} repeats the header with the columns in another order; "
                "save the rows from there on as a file of their own"
            )
    return unwanted


def _named(frame: pl.DataFrame, header: Header) -> pl.DataFrame:
    columns = []
    for place, (name, column) in enumerate(zip(header.names, frame.iter_columns(), strict=True)):
        if name:
            columns.append(column.alias(name))
        elif not (place == 0 and header.has_index) and (column.str.strip_chars() != "").any():
            columns.append(column.alias(_spare_name(place, header)))
    return pl.DataFrame(columns)


def _spare_name(place: int, header: Header) -> str:
    name = f"column_{place + 1}"
    while name in header.names:
        name += "_"
    return name


def _without_totals(piece: Piece) -> Piece:
    """Where the answers are numbers, a row of sums would pass for one huge prediction."""
    row = piece.frame.height - 1
    label = next(column for column in piece.frame.iter_columns() if column[row] is not None)
    if label.str.contains(_TOTALS).arg_true().to_list() != [row]:
        return piece
    return piece.without([row], [row_as_broken(piece, row, "a row of totals, not a record")])
