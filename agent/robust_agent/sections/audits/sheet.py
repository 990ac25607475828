"""The reviewers' file, as CSV or xlsx."""

import csv
import io
import re
from pathlib import Path

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError
from robust_agent.records.observe_inputs import input_columns
from robust_agent.sections.audits import store
from robust_agent.sections.audits.report import AuditReport
from robust_agent.sections.audits.store import PLACE, Audit
from robust_agent.store.database import Session
from robust_agent.tasks import Task
from robust_agent.values.cells import as_text, shortened
from robust_agent.values.columns import CLASS_SCORE

AUDIT, ID, ROW, OUTCOME, REVIEWER = "audit", "id", "audit_row", "outcome", "reviewer"
"""A spreadsheet rewrites an id such as 007 when it opens a CSV file. The row's number then identifies it."""

_CELL_CHARACTERS = 32_000
# Where the list separator is a semicolon, a spreadsheet may also start a cell inside one of ours.
_FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])')
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_LONGEST_CHOICES = 255

Grid = list[list[str]]


def check_free(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise UserError(f"{path}: the name must end in .csv or .xlsx")
    if path.exists() and (path.is_dir() or path.stat().st_size):
        raise UserError(f"{path} exists and may hold reviewers' work; choose another name")


def write(path: Path, model: Model, audit: Audit, rows: pl.DataFrame) -> None:
    """Those of a sample's rows that have a place in the file."""
    grid = _grid(model, audit, rows.filter(pl.col(PLACE).is_not_null()).sort(PLACE))
    data = _workbook(grid, model) if path.suffix.lower() == ".xlsx" else _delimited(grid)
    check_free(path)
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def write_ties(path: Path, session: Session, model: Model, report: AuditReport) -> None:
    audit = store.named(session, report.name)
    tied = [dispute.id for dispute in report.disagreements if dispute.outcome is None]
    write(path, model, audit, store.read_sample(session, audit).filter(pl.col("id").is_in(tied)))


def as_plain_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    return cell if _NUMBER.fullmatch(cell) else _FORMULA.sub("'", cell)


def _grid(model: Model, audit: Audit, rows: pl.DataFrame) -> Grid:
    blank = pl.repeat("", rows.height, eager=True)
    first = {AUDIT: blank + audit.name, ID: rows["id"]}
    last = dict.fromkeys([*answer_columns(model), REVIEWER], blank) | {ROW: rows[PLACE]}
    if (judged := model.as_task().put_to_reviewers(rows["prediction"])) is not None:
        last = {judged.name: judged} | last
    if not audit.plan.blind:
        answers = (c for c in rows if c.name in ("prediction", "score") or c.name.startswith(CLASS_SCORE))
        last = {c.name.replace(CLASS_SCORE, "score_", 1): c for c in answers if c.count()} | last
    columns = dict(first)
    for name, column in shown_inputs(model.as_task(), rows).items():
        while (
            heading(name) in {*first, *last, OUTCOME} or part_of(name) or name in columns or not name.strip()
        ):
            name = f"input_{name}"
        columns[name.strip()] = column
    columns |= last
    cells = zip(*(as_text(column).fill_null("").to_list() for column in columns.values()), strict=True)
    return [list(columns), *([shortened(cell, _CELL_CHARACTERS) for cell in row] for row in cells)]


def shown_inputs(task: Task, rows: pl.DataFrame) -> dict[str, pl.Series]:
    """Without a logged rating that the reviewers are to give for themselves."""
    asked = set(map(heading, task.reviewers_give)) - {OUTCOME}
    return {name: column for name, column in input_columns(rows).items() if heading(name) not in asked}


def answer_columns(model: Model) -> list[str]:
    names = model.as_task().reviewers_give
    return [f"{OUTCOME}: {name}" for name in names] if len(names) > 1 else [OUTCOME]


def part_of(column: str) -> str:
    """What a column such as `outcome: rating` is for. Empty for any other."""
    start, _, name = column.partition(":")
    return name.strip() if heading(start) == OUTCOME else ""


def heading(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _delimited(grid: Grid) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(as_plain_text, cells) for cells in grid)
    # Excel needs the mark to read anything but ASCII, and some other readers trip over it.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def _workbook(grid: Grid, model: Model) -> bytes:
    import xlsxwriter  # type: ignore[import-untyped]

    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        page, text = book.add_worksheet("audit"), book.add_format({"num_format": "@"})
        page.set_column(0, len(grid[0]) - 1, 16, text)
        page.freeze_panes(1, 0)
        for row, cells in enumerate(grid):
            for column, cell in enumerate(cells):
                if cell:
                    page.write_string(row, column, cell, text)
        choices = ",".join(model.classes)
        fit = len(choices) <= _LONGEST_CHOICES and not re.search(r'[,"]', "".join(model.classes))
        if model.as_task().exclusive and fit and not any(map(_FORMULA.match, model.classes)):
            column = grid[0].index(OUTCOME)
            page.data_validation(
                1, column, len(grid) - 1, column, {"validate": "list", "source": list(model.classes)}
            )
    return data.getvalue()
