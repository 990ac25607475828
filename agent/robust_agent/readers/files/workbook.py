"""An xlsx workbook's table, as text columns like a CSV file's."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Literal

import fastexcel
import polars as pl

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.files.chunk import BrokenLine, Piece, line_range
from robust_agent.readers.files.header import (
    SAMPLE_ROWS,
    Grid,
    Header,
    find_header,
    header_row,
    record_fields,
)
from robust_agent.readers.files.tidy import row_as_broken, tidy
from robust_agent.readers.serving.decoding import MEGABYTE

MAX_UNPACKED = 2048 * MEGABYTE
MAX_CELLS = 100_000_000
# zipfile raises RuntimeError for a password or an unknown compression.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, RuntimeError, fastexcel.FastExcelError)
_EXCEL_DIGITS = 15
_DIMENSION = re.compile(rb'dimension ref="([A-Z]{1,3})(\d{1,9}):([A-Z]{1,3})(\d{1,9})"')
_ID_NAME = re.compile(r"(?i:(^|[\W_])id|^unit)$|[a-z]I[dD]$")


def read_workbook(data: bytes) -> Iterator[Piece]:
    try:
        _check_size(zipfile.ZipFile(io.BytesIO(data)))
        book = fastexcel.read_excel(data)
        sheet, texts = _choose_sheet(book)
        # Only a number can be read as a truth value, which tells 7 from the text 007.
        is_number, numbers = _load(book, sheet, "boolean"), _load(book, sheet, "float")
    except _UNREADABLE as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"it is a zip archive but no readable xlsx workbook ({cause})") from None
    header = find_header(_grid(texts))
    numeric = [number.set(flag.is_null(), None) for number, flag in zip(numbers, is_number, strict=True)]
    frame = pl.DataFrame(map(_in_full, texts, numeric))
    first = header.row + 1
    piece = Piece(frame[first:], line_range(first + 1, frame.height - first), progress=1.0)
    piece = _without_rounded_ids(piece, [number[first:] for number in numeric], header)
    yield tidy(piece, header, last=True)


def _check_size(archive: zipfile.ZipFile) -> None:
    if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED:
        raise LimitError(f"it is over {MAX_UNPACKED // MEGABYTE} MB once unpacked; save it as CSV")
    for name in archive.namelist():
        # A sheet is loaded as a full rectangle, so one stray cell far away can take all memory.
        if name.startswith("xl/worksheets/") and (span := _DIMENSION.search(archive.open(name).read(4096))):
            columns = _column_number(span[3]) - _column_number(span[1]) + 1
            if columns * int(span[4]) > MAX_CELLS:
                raise LimitError(
                    f"a sheet reaches to cell {span[3].decode()}{span[4].decode()}, and the limit is "
                    f"{MAX_CELLS:,} cells; delete stray cells, or save it as CSV"
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _load(
    book: fastexcel.ExcelReader, sheet: str, kind: Literal["string", "float", "boolean"]
) -> pl.DataFrame:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()


def _choose_sheet(book: fastexcel.ExcelReader) -> tuple[str, pl.DataFrame]:
    """The one that is most plainly a table of records. Notes and summaries often stand beside it."""
    sheets = {
        name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        for name in book.sheet_names
    }
    texts = {name: sheet.to_polars() for name, sheet in sheets.items() if sheet.visible == "visible"}
    ranks = {name: _rank(grid) for name, cells in texts.items() if any(map(any, grid := _grid(cells)))}
    if not ranks:
        raise UserError("it is empty")
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise UserError(
            f"several of its sheets could be meant ({', '.join(map(repr, best))}); "
            "save the one you want as a file of its own"
        )
    return best[0], texts[best[0]]


def _rank(grid: Grid) -> tuple[bool, bool]:
    row = header_row(grid)
    is_table = sum(map(bool, grid[row])) > 1 and any(map(any, grid[row + 1 :]))
    return is_table, record_fields(grid[row]) > 0


def _grid(texts: pl.DataFrame) -> Grid:
    return [[(cell or "").strip() for cell in cells] for cells in texts.head(SAMPLE_ROWS).iter_rows()]


def _in_full(text: pl.Series, number: pl.Series) -> pl.Series:
    """fastexcel writes numbers to nine decimal places, which would turn a small score into 0."""
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    return number.cast(pl.String).zip_with(rounded, text).replace("", None)


def _without_rounded_ids(piece: Piece, numeric: list[pl.Series], header: Header) -> Piece:
    """An id that the spreadsheet has rounded would join the wrong outcome, or none."""
    broken: dict[int, BrokenLine] = {}
    for name, number in zip(header.names, numeric, strict=True):
        if _ID_NAME.search(name):
            reason = (
                f"column {name!r}: a spreadsheet keeps only {_EXCEL_DIGITS} digits of a number, so this id "
                "may have lost its end; format the column as text and fill it again"
            )
            too_long = (number.abs() >= 10**_EXCEL_DIGITS).arg_true()
            broken |= {row: row_as_broken(piece, row, reason) for row in too_long}
    return piece.without(list(broken), broken.values())
