"""The calendar's units, and the usual ways to write each as a number."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.times import DAY, HOUR, MINUTE
from robust_agent.values.spelling import fold

_DRESSING = re.compile(
    r"sine?|cos(ine)?|scaled|norm\w*|std|z|enc\w*|num(ber)?|idx|index|name|local|utc|of|the|is"
)


class Unit(NamedTuple):
    words: str
    key: Callable[[Ints], Ints]
    """Of local times."""
    length: int
    """About how long a key lasts."""
    size: int
    """The keys in a cycle; 0 if they only grow."""
    named: str = "(?!)"
    """How an input's name ends. A name decides only what the values leave open."""
    lines: tuple[tuple[int, int], ...] = ((1, 0),)
    """Without a cycle: the usual slopes and intercepts."""

    @property
    def cycle(self) -> int:
        return self.length * self.size


def _count(times: Ints, unit: str) -> Ints:
    """Whole months or years since 1970."""
    return (times // DAY).astype("M8[D]").astype(f"M8[{unit}]").astype(np.int64)


def _days_into(times: Ints, unit: str) -> Ints:
    return times // DAY - _count(times, unit).astype(f"M8[{unit}]").astype("M8[D]").astype(np.int64)


def _month(times: Ints) -> Ints:
    return _count(times, "M") % 12


def _year(times: Ints) -> Ints:
    return _count(times, "Y") + 1970


def _weekday(times: Ints) -> Ints:
    return (times // DAY + 3) % 7


def _iso_week(times: Ints) -> Ints:
    return _days_into(times + (3 - _weekday(times)) * DAY, "Y") // 7


def _week_from(first: int) -> Callable[[Ints], Ints]:
    """Days before the year's first such weekday are in week 0."""
    return lambda times: (_days_into(times, "Y") + 7 - (_weekday(times) - first) % 7) // 7


def _year_and_month(times: Ints) -> Ints:
    return 100 * _year(times) + _month(times) + 1


def _time_of_day(words: str, step: int, named: str) -> Unit:
    return Unit(words, lambda times: times % DAY // step, step, DAY // step, named)


_WEEK, _MONTH = 7 * DAY, 30 * DAY
_WEEK_NAMES, _WEEK_WORDS = "week|week_?(of)?year|woy", "the week of the year"
_DAY_COUNTS = ((1, 0), (1, 25_569), (1, 719_163), *((86_400 * 1000**power, 0) for power in range(4)))
"""Since 1970, a spreadsheet's, an ordinal, and midnight's epoch from seconds to nanoseconds."""

UNITS = {
    "weekend": Unit("the weekend", lambda t: _weekday(t) // 5, 3 * DAY, 2, "weekend|weekday"),
    "weekday": Unit("the weekday", _weekday, DAY, 7, "weekday|day_?(of)?week|dow|wday|day"),
    "year": Unit("the year", _year, 365 * DAY, 0, "(?<!day_)(?<!week_)(year|yr)", ((1, 0), (1, -2000))),
    "month": Unit("the month", _month, _MONTH, 12, "(?<!day_)(month|mnth|mon|moy)|month_year"),
    "quarter": Unit("the quarter", lambda t: _month(t) // 3, 3 * _MONTH, 4, "quarter|qtr"),
    "season": Unit("the season", lambda t: (_month(t) + 1) % 12 // 3, 3 * _MONTH, 4, "season"),
    "solstice": Unit("the season", lambda t: _month(t + 10 * DAY) // 3, 3 * _MONTH, 4, "season"),
    "iso week": Unit(_WEEK_WORDS, _iso_week, _WEEK, 53, _WEEK_NAMES),
    "week": Unit(_WEEK_WORDS, lambda t: _days_into(t, "Y") // 7, _WEEK, 53, _WEEK_NAMES),
    "monday week": Unit(_WEEK_WORDS, _week_from(0), _WEEK, 54, _WEEK_NAMES),
    "sunday week": Unit(_WEEK_WORDS, _week_from(6), _WEEK, 54, _WEEK_NAMES),
    "day": Unit("the day of the month", lambda t: _days_into(t, "M"), DAY, 31, "day_?(of)?month|dom|m?day"),
    "yearday": Unit("the day of the year", lambda t: _days_into(t, "Y"), DAY, 366, "day_?(of)?year|doy|yday"),
    "yyyymm": Unit("the month", _year_and_month, _MONTH, 0),
    "yyyymmdd": Unit("the date", lambda t: 100 * _year_and_month(t) + _days_into(t, "M") + 1, DAY, 0),
    "days": Unit("a count of days", lambda t: t // DAY, DAY, 0, r"date|days_since\w*", _DAY_COUNTS),
    "months": Unit("a count of months", lambda t: _count(t, "M"), _MONTH, 0, r"months_since\w*", ()),
    "hour": _time_of_day("the hour", HOUR, "hour|hr|hour_?(of)?day"),
    "half hour": _time_of_day("the time of day", 30 * MINUTE, "period|slot"),
    "quarter hour": _time_of_day("the time of day", 15 * MINUTE, "period|slot"),
    "minute": _time_of_day("the time of day", MINUTE, "time_day|minute_day"),
    "week hour": Unit("the hour of the week", lambda t: 24 * _weekday(t) + t % DAY // HOUR, HOUR, 168),
}


def named_units(name: str) -> list[str]:
    parts = re.findall(r"[^\W\d_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)))
    words = "" if "per" in parts else "_".join(part for part in parts if not _DRESSING.fullmatch(part))
    return [key for key, unit in UNITS.items() if re.search(rf"(?:^|_)(?:{unit.named})$", words)]


@cache
def usual_tables(name: str) -> Floats:
    """Encodings by keys: counted from 1 or from 0, as a fraction, and as a sine or a cosine."""
    size = UNITS[name].size
    keys = np.arange(size, dtype=np.float64)
    if size == 2:
        return np.array([keys, 1 - keys])
    turns = {"weekday": (0, 1, 2), "season": range(4), "solstice": range(4)}.get(name, (0,))
    counted = [(keys + turn) % size + first for turn in turns for first in (1, 0)]
    periods = {size, {31: 30, 53: 52, 54: 52, 366: 365}.get(size, size), 365.25 if size == 366 else size}
    fractions = [counts / period for period in sorted(periods) for counts in counted]
    waves = [wave(2 * np.pi * part) for part in fractions for wave in (np.sin, np.cos)]
    hours = [keys * 24 / size] if size > 24 and UNITS[name].cycle == DAY else []
    return np.array([*counted, *hours, *(it / (size - 1) for it in counted[1::2]), *fractions, *waves])
