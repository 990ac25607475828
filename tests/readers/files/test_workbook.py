import io
import zipfile
from datetime import datetime

import pytest
import xlsxwriter

from robust_agent.core.errors import LimitError, UserError

TABLE = [
    ["id", "timestamp", "score", "plan"],
    ["007", datetime(2026, 1, 2, 3, 4, 5), 1e-12, "NA"],
    ["1234567890123456789", datetime(2026, 1, 2, 10), 0.1234567890123456, "1.10"],
    [123456789012345, datetime(2026, 1, 3), 1, True],
]
ROWS = [
    {"id": "007", "timestamp": "2026-01-02 03:04:05", "score": "1e-12", "plan": "NA"},
    {
        "id": "1234567890123456789",
        "timestamp": "2026-01-02 10:00:00",
        "score": "0.1234567890123456",
        "plan": "1.10",
    },
    {"id": "123456789012345", "timestamp": "2026-01-03 00:00:00", "score": "1", "plan": "true"},
]


def workbook(corner=(0, 0), **sheets):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"default_date_format": "dd/mm/yy hh:mm", "in_memory": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, cells in enumerate(rows):
                sheet.write_row(corner[0] + number, corner[1], cells)
            if name == "hidden":
                sheet.hide()
    return out.getvalue()


def test_cells_keep_their_digits(read):
    assert read(workbook(log=TABLE)) == (ROWS, [2, 3, 4], {})


def test_a_title_margins_and_gaps(read):
    rows = [["Predictions"], ["Exported", datetime(2026, 2, 1)], [], *TABLE[:2], [], *TABLE[2:]]
    assert read(workbook(corner=(1, 2), log=rows)) == (ROWS, [6, 8, 9], {})


def test_the_table_is_found_among_other_sheets(read):
    summary = [["measure", "value"], ["rows", 3]]
    assert (
        read(workbook(notes=[["Read me"]], summary=summary, log=TABLE, hidden=TABLE, blank=[])).rows == ROWS
    )


def test_two_tables_are_ambiguous(read):
    with pytest.raises(UserError, match=r"several of its sheets could be meant \('jan', 'feb'\)"):
        read(workbook(jan=TABLE, feb=TABLE))


def test_an_id_that_the_spreadsheet_rounded_is_set_aside(read):
    rows, _, broken = read(workbook(log=[*TABLE, [1234567890123456789, None, 0.5, "x"]]))
    assert rows == ROWS
    assert "keeps only 15 digits" in broken[5]


def test_unreadable_workbooks(read):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("data.csv", "id\n1\n")
    for content, message in [
        (workbook(blank=[]), "empty"),
        (workbook(log=TABLE)[:500], "xlsx"),
        (archive.getvalue(), "xlsx"),
    ]:
        with pytest.raises(UserError, match=message):
            read(content)


def test_a_stray_cell_far_away_is_refused(read):
    with pytest.raises(LimitError, match="reaches to cell XFD20005"):
        read(workbook(log=[*TABLE, *[[]] * 20_000, [None] * 16_383 + ["x"]]))
