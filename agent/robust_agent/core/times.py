"""Instants and spans. Both are whole microseconds everywhere; instants count from the Unix epoch."""

import re
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from robust_agent.core.errors import UserError

Moment = str | datetime | timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
BEGINNING, END = -(2**62), 2**62

_UNITS = {"y": 365 * DAY, "w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_PART = r"(\d{1,12}(?:\.\d+)?) ?([ywdhmsYWDHS]) ?"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_SPAN = 1000 * _UNITS["y"]


def now() -> int:
    return time.time_ns() // 1000


def parse_span(text: str) -> int:
    """`90m`, `7d`, `1h30m`. A capital M is refused: it may mean months."""
    if not re.fullmatch(f"(?:{_PART})+", text.strip()):
        raise UserError(f"{text!r} is not a span of time; write it like 30s, 90m, 24h, 7d or 2w")
    span = sum(round(float(count) * _UNITS[unit.lower()]) for count, unit in re.findall(_PART, text))
    if span > _LONGEST_SPAN:
        raise UserError(f"{text!r} is longer than 1000 years")
    return span


def format_span(span: int) -> str:
    """The span in the largest unit, up to days, that gives a whole number."""
    unit = next((unit for unit in "dhm" if span and span % _UNITS[unit] == 0), "s")
    return f"{span / _UNITS[unit]:.12g}{unit}"


def parse_instant(moment: Moment, clock: int, zone: str = "UTC") -> int:
    """A span back from `clock`, `now`, or ISO 8601 (in `zone` if it names none)."""
    if isinstance(moment, timedelta):
        return clock - moment // timedelta(microseconds=1)
    if isinstance(moment, datetime):
        return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone)))
    text = moment.strip()
    if text.lower() == "now":
        return clock
    if re.fullmatch(f"(?:{_PART})+", text):
        return clock - parse_span(text)
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            f"{moment!r} is not a time; write a span back from now (90m, 7d, 2w) "
            "or ISO 8601 (2027-01-31, 2027-01-31T14:00:00Z)"
        ) from None
    return parse_instant(parsed, clock, zone)


def parse_window(since: Moment, until: Moment | None, clock: int) -> tuple[int, int]:
    begin, end = parse_instant(since, clock), clock if until is None else parse_instant(until, clock)
    if begin >= end:
        raise UserError(f"the window is empty: it starts at {since} and ends at {until or 'the present'}")
    return begin, end


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(instant))
