"""A model's rows, or those of an episode or a segment, as a page and as a file."""

import io
from collections.abc import Sequence
from typing import TypeVar

from starlette.responses import Response

from robust_agent.admin.export import write_csv
from robust_agent.core.errors import UserError
from robust_agent.core.times import BEGINNING
from robust_agent.sections.display.parts import Table
from robust_agent.sections.rows.search import Found, Query, find_rows
from robust_agent.sections.rows.table import as_table
from robust_agent.server.pages import downloads, episodes
from robust_agent.server.pages.visit import Visit
from robust_agent.values.problems import shown

T = TypeVar("T")
_LIMITS = {"50": 50, "500": 500}
_ROWS_A_FILE = 10_000
_WIDTH = 1_000
"""In characters. The file has every column."""
_QUICK_SECONDS, _THOROUGH_SECONDS = 0.4, 60


def show(visit: Visit, *, thorough: bool = False) -> Response:
    """A quick search goes back from the window's end for as long as a page may take."""
    _ = visit.window  # A wrong one is no fault of the filter.
    try:
        limit = _LIMITS.get(visit.query.get("limit", ""), min(_LIMITS.values()))
        found = _find(visit, limit, _THOROUGH_SECONDS if thorough else _QUICK_SECONDS)
    except UserError as error:
        return visit.page("rows.html", 400, problem=str(error), found=None)
    table, hidden = as_table(found, visit.model.timezone, _WIDTH)
    if (
        visit.query.get("show") == "unusual" and table.rows
    ):  # Its last column says why, and would be out of sight.
        table = Table(_with_last_early(table.header), [_with_last_early(row) for row in table.rows])
    return visit.page(
        "rows.html", problem="", found=found, table=table, hidden=hidden, thorough=thorough, most=_ROWS_A_FILE
    )


def _with_last_early(cells: Sequence[T]) -> list[T]:
    return [*cells[:2], cells[-1], *cells[2:-1]]


def download(visit: Visit) -> Response:
    file = io.BytesIO()
    write_csv([_find(visit, _ROWS_A_FILE, None).rows], file)
    return downloads.file(file.getvalue(), f"{visit.name}-rows.csv", "text/csv")


def _find(visit: Visit, limit: int, patience: float | None) -> Found:
    asked, (since, until) = visit.query, visit.window
    if (kind := asked.get("show")) not in (None, "wrong", "unusual"):
        raise UserError(f"`show` is wrong or unusual, not {shown(kind)}")
    with visit.reading() as stored:
        episode = episodes.named(stored, asked["episode"]) if "episode" in asked else None
        query = Query(
            since=BEGINNING if episode and "since" not in asked else since,
            until=until,
            wrong=kind == "wrong",
            unusual=kind == "unusual",
            where=asked.get("where"),
            episode=episode,
            segment={asked["by"]: asked.get("value", "")} if "by" in asked else None,
            limit=limit,
            patience=patience,
        )
        return find_rows(stored.context, query)
