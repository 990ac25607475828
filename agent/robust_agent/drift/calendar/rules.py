"""What an input that moves by itself should be in each row."""

import calendar
import re
import zlib
from contextlib import suppress
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from robust_agent.core.arrays import Categories, Flags, Floats, Inputs, Ints, Selection
from robust_agent.core.times import MINUTE
from robust_agent.drift.calendar.units import UNITS
from robust_agent.drift.reference.cycles import local_times

WORD = 2.0**70
"""Text that is no number is read as a multiple of this, so that only a learned table can match it."""
BREAK = "calendar "
"""How the key of a change begins that is a departure from a rule."""
_NAMES = {
    **{name.lower(): day for day in range(7) for name in (calendar.day_name[day], calendar.day_abbr[day])},
    **{name.lower(): n for n in range(1, 13) for name in (calendar.month_name[n], calendar.month_abbr[n])},
    **{f"q{quarter}": quarter for quarter in range(1, 5)},
    "winter": 0,
    "spring": 1,
    "summer": 2,
    "autumn": 3,
    "fall": 3,
    "false": 0,
    "true": 1,
    "no": 0,
    "yes": 1,
    "weekday": 0,
    "weekend": 1,
}
_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d)?)?)?")


class Periodic(msgspec.Struct, frozen=True, tag=True):
    """A function of one of the calendar's units."""

    unit: str
    zone: str
    shifts: list[int]
    """Added to the zone's time. Any will do: rows seldom tell exactly where a day ends."""
    tolerance: float
    table: list[float] = []
    """By key; NaN where anything may come."""
    line: tuple[float, float] = (1, 0)
    """The slope and the intercept, for a unit without a cycle."""

    @property
    def words(self) -> str:
        return UNITS[self.unit].words

    def at(self, keys: Ints) -> Floats:
        return np.take(self.table, keys) if self.table else keys * float(self.line[0]) + self.line[1]

    def expected(self, times: Ints, shift: int | None = None) -> Floats:
        local = local_times(times, self.zone) + (self.shifts[0] if shift is None else shift)
        return self.at(UNITS[self.unit].key(local))

    def covers(self, levels: list[float], value: float | None) -> bool:
        if not self.table:
            return self.unit == "year" and all(0 <= (value or 0) - level <= 30 for level in levels)
        telling = len(levels) >= min(7, len(self.table)) or (len(levels) <= 3 and 0 not in (value, *levels))
        near = np.abs(np.subtract.outer(levels, self.table)) <= self.tolerance
        return telling and len(self.table) > 2 and bool(near.any(1).all())

    def fits(self, times: Ints, values: Floats) -> Flags:
        fits, left = np.ones(len(times), bool), np.arange(len(times))
        for shift in self.shifts:
            if len(left):
                left = left[np.abs(self.expected(times[left], shift) - values[left]) > self.tolerance]
        fits[left] = False
        return fits


class Elapsed(msgspec.Struct, frozen=True, tag=True):
    """It grows evenly with the time, smoothly or in steps."""

    since: int
    start: float
    slope: float
    tolerance: float
    words = "the time that has passed"

    def expected(self, times: Ints) -> Floats:
        return self.start + self.slope * (times - self.since)

    def fits(self, times: Ints, values: Floats) -> Flags:
        return np.abs(self.expected(times) - values) <= self.tolerance


class Counter(msgspec.Struct, frozen=True, tag=True):
    lag: int
    """Rows this far apart are in order, though senders race or a number lasts for some rows."""
    words = "a running number"

    def fits(self, times: Ints, values: Floats) -> Flags:
        now, then = values[self.lag :], values[: -self.lag]
        later, earlier = times[self.lag :] > times[: -self.lag], times[self.lag :] < times[: -self.lag]
        fits = np.ones(len(times), bool)
        fits[self.lag :] = ~((now == then) | (later & (now < then)) | (earlier & (now > then)))
        return fits


Form = Periodic | Elapsed | Counter


class Rule(msgspec.Struct, frozen=True):
    forms: list[Form]
    """All that the rows allow, the likeliest first. Two weeks of winter do not show whose summer it is."""
    sure: bool
    """Otherwise a row that departs from it refutes the rule, and is no fault."""
    constant: float | None = None
    """The only value so far, where that may be all there is to it."""

    @property
    def words(self) -> str:
        unclear = self.constant is not None and len({form.words for form in self.forms}) > 1
        return "a unit of the calendar" if unclear else self.forms[0].words

    def could_give(self, levels: list[float]) -> bool:
        """Whether an undated reference's few values are those of this constant at other times."""
        return any(isinstance(form, Periodic) and form.covers(levels, self.constant) for form in self.forms)

    @np.errstate(all="ignore")
    def fits(self, times: Ints, values: Floats) -> Flags:
        """Forms by rows. A row without a value fits."""
        return np.asarray([form.fits(times, values) | np.isnan(values) for form in self.forms])


Rules = dict[str, Rule]


class Calendar(msgspec.Struct, frozen=True):
    """What a reference tells."""

    rules: Rules = {}
    levels: dict[str, list[float]] | None = None
    """Only if it is undated, so that rules must come from later rows: the values of inputs that have few."""
    suspects: list[str] = []
    """Those whose first few rows must raise no alarm, since they may turn out to have grown by themselves."""


def following(rules: Rules, times: Ints, inputs: Inputs) -> dict[str, NDArray[np.uint8]]:
    """For each row: 0 if it has no value, 1 if it follows its rule, and 2 if it departs."""
    found = {}
    minutes = times // MINUTE if rules else times[:1]
    turns = np.append(True, minutes[1:] != minutes[:-1])
    for name, rule in rules.items():
        if not all(isinstance(form, Periodic) for form in rule.forms):
            found[name] = _marks(rule, times, as_numbers(inputs, name))
            continue
        # Most rows repeat the one before, within its minute.
        logged = inputs.numeric[name] if name in inputs.numeric else inputs.categorical[name].codes
        rows = np.flatnonzero(turns | np.append(True, logged[1:] != logged[:-1]))[: len(times)]
        marks = _marks(rule, times[rows], as_numbers(inputs, name, rows))
        found[name] = marks.repeat(np.diff(rows, append=len(times)))
    return found


def _marks(rule: Rule, times: Ints, values: Floats) -> NDArray[np.uint8]:
    departs = ~np.asarray(rule.fits(times, values).any(0))
    return np.add(departs, ~np.isnan(values), dtype=np.uint8)


def scalars(inputs: Inputs) -> list[str]:
    return [*inputs.numeric, *inputs.categorical]


def as_numbers(inputs: Inputs, name: str, rows: Selection = slice(None)) -> Floats:
    """NaN where there is no finite value."""
    if name in inputs.numeric:
        values = inputs.numeric[name][rows]
    else:
        column: Categories = inputs.categorical[name][rows]
        used = np.flatnonzero(np.bincount(column.codes + 1)[1:])
        table = np.full(len(column.values) + 1, np.nan)
        table[used] = [_number(column.values[code]) for code in used.tolist()]
        values = table[column.codes]
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


@lru_cache(maxsize=4096)
def _number(text: str) -> float:
    if text.lower() in _NAMES:
        return _NAMES[text.lower()]
    with suppress(ValueError):
        if date := _DATE.match(text):
            seconds = np.datetime64(date[0], "s").astype(np.int64)
            return float(seconds if date[1] else date[0].replace("-", ""))
        return float(text)
    return WORD * (1 + zlib.crc32(text.encode(errors="replace")))
