"""Decimal commas, which come with semicolons wherever people write numbers that way.

`values.numbers` sees one column of one batch. Only here are the file's other columns and earlier rows known.
"""

from dataclasses import replace

import polars as pl

from robust_agent.core.errors import UserError
from robust_agent.readers.files.chunk import Piece
from robust_agent.values.numbers import EITHER_MARK

_GROUP_MARK = "[. \u00a0\u202f]"
_COMMA_NUMBER = (
    rf"^\s*[+-]?([0-9]+|[1-9][0-9]{{0,2}}({_GROUP_MARK}[0-9]{{3}})+)(,[0-9]+)?([eE][+-]?[0-9]+)?\s*$"
)
_POINT_NUMBER = r"^\s*[+-]?([0-9]*|[1-9][0-9]{0,2}(,[0-9]{3})+)\.[0-9]+([eE][+-]?[0-9]+)?\s*$"
_SEVERAL_COMMAS = r"^[0-9]+(,[0-9]+){2,}$"
_IDENTIFIERS = frozenset({"id", "outcome_id", "unit", "version"})
_ANSWERS = frozenset({"prediction", "outcome"})


class DecimalCommas:
    """Rewrites the columns that plainly use them, and remembers which those are for later rows."""

    def __init__(self) -> None:
        self.columns: set[str] = set()
        self._with_points: set[str] = set()

    def convert(self, piece: Piece) -> Piece:
        columns = [column for column in piece.frame if column.name.casefold() not in _IDENTIFIERS]
        undecided = [column for column in columns if column.name not in self.columns | self._with_points]
        self._with_points |= {column.name for column in undecided if _shows_points(column)}
        self.columns |= {column.name for column in undecided if self._shows_commas(column)}
        for column in undecided:
            if column.name not in self.columns | self._with_points:
                self._settle(column, piece.lines)
        converted = [_with_point(column) if column.name in self.columns else column for column in piece.frame]
        return replace(piece, frame=pl.DataFrame(converted))

    def _shows_commas(self, column: pl.Series) -> bool:
        # Beside decimal points, an answer such as 1,2 is a list of labels.
        if column.name in self._with_points or (self._with_points and column.name.casefold() in _ANSWERS):
            return False
        cells = column.filter(column.str.contains(",", literal=True))
        numbers = cells.str.contains(_COMMA_NUMBER)
        plain = (numbers & ~cells.str.contains(EITHER_MARK)).any()
        return plain and 2 * numbers.sum() > len(cells) and not cells.str.contains(_SEVERAL_COMMAS).any()

    def _settle(self, column: pl.Series, lines: pl.Series) -> None:
        """A column that does not show its own convention follows the file's decimal mark, if there is one."""
        unsure = column.str.contains(EITHER_MARK)
        if not unsure.any() or 2 * (unsure | column.str.contains(_COMMA_NUMBER)).sum() <= column.count():
            return
        row = unsure.arg_true()[0]
        has_comma, commas_only = "," in column[row], self.columns and not self._with_points
        if has_comma and commas_only:
            self.columns.add(column.name)
        elif commas_only or (has_comma and (self.columns or not self._with_points)):
            raise UserError(
                f"line {lines[row]}, column {column.name!r}: {column[row]!r} may hold a decimal mark or a "
                "thousands mark; save the file with decimal points and without thousands marks"
            )


def _shows_points(column: pl.Series) -> bool:
    cells = column.filter(column.str.contains(".", literal=True))
    plain = cells.str.contains(_POINT_NUMBER) & ~cells.str.contains(EITHER_MARK)
    return bool(plain.sum() > column.str.contains(",", literal=True).sum())


def _with_point(column: pl.Series) -> pl.Series:
    rewritten = column.str.replace_all(_GROUP_MARK, "").str.replace(",", ".", literal=True)
    return rewritten.zip_with(column.str.contains(_COMMA_NUMBER), column)
