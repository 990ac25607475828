"""Found rows as a table for people."""

from datetime import datetime

from robust_agent.sections.display import wording
from robust_agent.sections.display.parts import Line, Table
from robust_agent.sections.rows.search import REASON, Found
from robust_agent.values.cells import value_text
from robust_agent.values.spelling import fold

_ALWAYS = ("id", "timestamp", "prediction", "outcome", REASON)
_LONGEST, _LONGEST_ANSWER = 40, 400


def as_table(found: Found, zone: str, width: int | None = None) -> tuple[Table, int]:
    """The columns that fit in so many characters, and how many do not. Those that were asked about lead."""
    asked = {fold(name) for name in found.asked_about}
    names = sorted(found.rows.columns, key=lambda name: (name not in _ALWAYS, fold(name) not in asked))
    columns: dict[str, list[str]] = {}
    for name in names:
        cells = [_cell(value, zone, _room(name, width)) for value in found.rows[name].to_list()]
        if width is not None:
            width -= 2 + max(map(len, [name, *cells]))
            if width < 0 and name not in _ALWAYS and fold(name) not in asked:
                break
        columns[name] = cells
    if REASON in columns:
        columns["why"] = columns.pop(REASON)
    lines: list[list[str | Line]] = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(list(columns), lines), len(names) - len(columns)


def _room(name: str, width: int | None) -> int | None:
    if name in ("prediction", "outcome"):
        return _LONGEST_ANSWER if width is None else _LONGEST
    return None if name in _ALWAYS else _LONGEST


def _cell(value: object, zone: str, room: int | None) -> str:
    if isinstance(value, datetime):
        return wording.local(value, zone)
    text = f"{value:.6g}" if isinstance(value, float) and value % 1 else value_text(value) or ""
    return text if room is None or len(text) <= room else f"{text[: room - 1]}…"
