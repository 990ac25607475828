"""Whether a file writes the day or the month first, where the file as a whole settles it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.readers.files.chunk import Chunk
from robust_agent.values.spelling import fold

_DATE = r"^\s*(?P<first>[0-9]{1,2})[-/](?P<second>[0-9]{1,2})[-/](?P<year>[0-9]{4})(?P<rest>$|[^0-9])"
_YEAR_FIRST = {"first": "${year}/${second}/${first}${rest}", "second": "${year}/${first}/${second}${rest}"}
"""By the part that is the day."""


def with_settled_dates(read: Callable[[], Iterator[Chunk]], model: Model) -> Iterator[Chunk]:
    """Dates such as 01/09/2026 get their year first, all in one way. A file that has any is read twice."""
    day_part = cache(lambda: _day_part(read(), model))
    for chunk in read():
        columns = [] if model.time_format else _date_columns(chunk, model)
        if columns and (day := day_part()):
            settled = [column.str.replace(_DATE, _YEAR_FIRST[day]) for column in columns]
            yield replace(chunk, frame=chunk.frame.with_columns(settled))
        else:
            yield chunk


def _date_columns(chunk: Chunk, model: Model) -> list[pl.Series]:
    wanted = fold(model.columns.get("timestamp", "timestamp"))
    named = [chunk.frame[name] for name in chunk.frame.columns if fold(name) == wanted]
    return [column for column in named if column.dtype == pl.String and column.str.contains(_DATE).any()]


def _day_part(chunks: Iterator[Chunk], model: Model) -> str | None:
    """The one part that ever passes 12. None if neither does, or both."""
    days: set[str] = set()
    for chunk in chunks:
        for column in _date_columns(chunk, model):
            parts = column.str.extract_groups(_DATE).struct
            days |= {part for part in _YEAR_FIRST if parts[part].cast(pl.Int8).is_between(13, 31).any()}
    return days.pop() if len(days) == 1 else None
