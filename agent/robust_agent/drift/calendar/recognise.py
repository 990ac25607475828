"""Telling calendar inputs and counters by how they go with the timestamp and the order of rows."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats, Inputs, Ints, Observations
from robust_agent.core.times import DAY, HOUR, MINUTE, SECOND
from robust_agent.drift.calendar.fitting import FOLLOWING, Fitter, Timeline
from robust_agent.drift.calendar.rules import (
    WORD,
    Calendar,
    Counter,
    Elapsed,
    Form,
    Periodic,
    Rule,
    Rules,
    as_numbers,
    scalars,
)
from robust_agent.drift.calendar.units import UNITS, Unit, named_units, usual_tables

FEWEST_ROWS = 20
_SAMPLED, CONSECUTIVE, _ENOUGH_ROWS = 1000, 4096, 300
_LAG, _LONGEST_LAG = 64, 4000
_TICKS = (1, 1000, SECOND, MINUTE, HOUR, DAY, 7 * DAY)
_MOST_FORMS, _MOST_LEVELS = 32, 60


def fit_calendar(reference: Observations, zone: str) -> Calendar:
    times, inputs = reference.timestamps, reference.inputs
    if times is not None and len(times) >= FEWEST_ROWS and times.min() < times.max():
        if np.any(times[1:] < times[:-1]):
            order = np.argsort(times, kind="stable")
            times, inputs = times[order], inputs[order]
        return Calendar(recognise(times, inputs, zone))
    some = slice(None, None, 1 + len(reference) // _SAMPLED)
    distinct = {name: np.unique(as_numbers(inputs, name, some)) for name in scalars(inputs)}
    levels = {
        name: its[~np.isnan(its)].tolist() for name, its in distinct.items() if len(its) <= _MOST_LEVELS
    }
    suspects = [
        name for name, its in distinct.items() if _may_grow(name, as_numbers(inputs, name, some), its)
    ]
    return Calendar({}, {name: its for name, its in levels.items() if its}, suspects)


def _may_grow(name: str, values: Floats, distinct: Floats) -> bool:
    is_whole = len(distinct) > _MOST_LEVELS and not (np.nan_to_num(distinct) % 1).any()
    return is_whole or _rises(values) or bool(named_units(name))


def from_later_rows(calendar: Calendar, before: Inputs, later: Observations, zone: str) -> Calendar:
    """For two files, of which one or both may have no timestamps."""
    if later.timestamps is None:
        unchecked = {name: _unchecked(rule) for name, rule in calendar.rules.items() if rule.sure}
        rules = _without_dates(before, later.inputs) | {name: it for name, it in unchecked.items() if it}
        return Calendar(rules)
    if (levels := calendar.levels) is None:
        return calendar
    rules = fit_calendar(later, zone).rules
    return Calendar(
        {
            name: rule
            for name, rule in rules.items()
            if rule.constant is None or (name in levels and rule.could_give(levels[name]))
        }
    )


def _unchecked(rule: Rule) -> Rule | None:
    """An hour or a weekday comes round often enough to be compared as it is."""
    form = rule.forms[0]
    if isinstance(form, Elapsed):
        return Rule([replace(form, tolerance=np.inf)], True)
    if isinstance(form, Periodic):
        return None if _family(UNITS[form.unit]) else Rule([replace(form, tolerance=np.inf)], True)
    return rule


def recognise(times: Ints, inputs: Inputs, zone: str) -> Rules:
    """Of rows in time order."""
    some, first = slice(None, None, 1 + len(times) // _SAMPLED), slice(CONSECUTIVE)
    timeline, rules = Timeline(times[some], zone), {}
    for name in scalars(inputs):
        values = as_numbers(inputs, name, some)
        rule = by_the_clock(name, timeline, values)
        if not (rule and rule.sure) and _rises(values):
            rule = as_counter(times[first], as_numbers(inputs, name, first)) or rule
        if rule:
            rules[name] = rule
    return rules


@np.errstate(all="ignore")
def by_the_clock(name: str, timeline: Timeline, values: Floats) -> Rule | None:
    if np.count_nonzero(~np.isnan(values)) < FEWEST_ROWS or not (cycles := timeline.cycles_of(values)):
        return None
    fitter = Fitter(timeline, values)
    named = named_units(name)
    if fitter.distinct == 1:
        return _of_a_constant(fitter, named)
    units = [key for key in dict.fromkeys([*named, *UNITS]) if _family(UNITS[key]) in cycles]
    if forms := _sorted_out([form for key in units for form in fitter.usual(key)], named):
        is_flag = set(fitter.values.tolist()) <= {0, 1}
        slow = UNITS[forms[0].unit].length > 7 * DAY and not is_flag
        return Rule([*forms], fitter.steps >= 3 or slow or forms[0].unit in named)
    learned = [found for key in units if (found := fitter.learned(key, key in named))]
    if recurring := [forms for forms, recurs in learned if recurs]:
        return Rule([*recurring[0]], True)
    forms = _sorted_out([form for forms, _ in learned for form in forms], named)
    if forms and fitter.distinct < len(fitter.values) / 2:
        return Rule([*forms], forms[0].unit in named or fitter.distinct >= 8)
    elapsed = _elapsed(fitter.times, fitter.values) if 0 in cycles else None
    return elapsed or (Rule([*forms], fitter.distinct >= 8) if forms else None)


def _family(unit: Unit) -> int:
    """As in `Timeline.cycles_of`."""
    return unit.cycle if unit.cycle in (DAY, 7 * DAY) else 7 * DAY if unit.size == 2 else 0


def _sorted_out(forms: list[Periodic], named: list[str]) -> list[Periodic]:
    return ([form for form in forms if form.unit in named] or forms)[:_MOST_FORMS]


def _of_a_constant(fitter: Fitter, named: list[str]) -> Rule | None:
    """A month that has not turned yet, or a plain constant: only later rows can tell."""
    value, span = float(fitter.values[0]), int(np.ptp(fitter.times))
    if forms := [form for key in named for form in fitter.usual(key)]:
        return Rule([*forms[:_MOST_FORMS]], True)
    found: list[Form] = [form for key in named for form in fitter.begun(key)]
    if value in (0, 1):  # Most such are flags, and any fraction or wave passes through them.
        found += fitter.usual("weekend") + fitter.usual("weekday", 6)
        found += fitter.usual("month", 1) + fitter.usual("quarter", 1) + fitter.usual("season", 1)
    else:
        skipped = ("solstice", "minute", "week hour")
        found += [form for key in UNITS if key not in skipped for form in fitter.usual(key)]
        if span < DAY and value % 1 == 0 and 1 < value < WORD:
            found[_MOST_FORMS:_MOST_FORMS] = [Elapsed(int(fitter.times[0]) + span // 2, value, 1 / DAY, 1)]
    return Rule(found[: 2 * _MOST_FORMS], False, value) if found else None


def _elapsed(times: Ints, values: Floats) -> Rule | None:
    """A trend has noise about its line, and this has no more than a tick, or a moment's delay."""
    since, steps = int(times[0]), np.diff(values)
    passed = (times - since).astype(np.float64)
    if np.count_nonzero(steps) < 2 or not passed[-1] or np.abs(values).max() >= WORD:
        return None
    slope = float(np.cov(passed, values)[0, 1] / passed.var(ddof=1))
    tick = (
        float(np.abs(steps[steps != 0]).min()) if np.mean(steps == 0) > 0.2 or not (values % 1).any() else 0
    )
    if np.mean(steps == 0) > 0.8:  # A few steps tell their pace better than a line through them does.
        slope = float(np.median(steps[steps != 0]) / max(1, np.median(np.diff(passed[1:][steps != 0]))))
    usual = [it for it in (1000.0, *(1 / tick for tick in _TICKS)) if abs(abs(slope) / it - 1) < 0.1]
    for rate in [*(float(np.copysign(it, slope)) for it in usual), slope]:
        tick = tick if np.mean(steps == 0) > 0.2 else min(tick, 1)
        low, high = np.quantile(values - rate * passed, [0.005, 0.995]).tolist()
        delay = abs(rate) * min(10 * MINUTE, passed[-1] / 500) if rate != slope else 1e-5 * np.ptp(values)
        if rate and high - low <= tick * (rate != slope) + delay:
            tolerance = 1.5 * (high - low) + (abs(rate) * MINUTE if rate != slope else np.ptp(values) / 100)
            # Whole numbers at a steady pace count rows, and the pace may change.
            sure = rate != slope and (len(times) >= _ENOUGH_ROWS or abs(values[0]) > 1e9)
            return Rule([Elapsed(since, (low + high) / 2, rate, float(tolerance))], bool(sure))
    return None


def _rises(values: Floats) -> bool:
    values = values[~np.isnan(values)]
    half = len(values) // 2
    return half > 0 and bool(np.mean(values[half : 2 * half] > values[:half]) > 0.95)


def as_counter(times: Ints, values: Floats) -> Rule | None:
    """Of consecutive rows. Whole numbers that never fall, or leave few out; a trend does neither."""
    times, values = times[present := ~np.isnan(values)], values[present]
    if len(values) < FEWEST_ROWS or (values % 1).any() or np.abs(values).max() >= WORD:
        return None
    distinct, repeats = np.unique(values, return_counts=True)
    if len(distinct) < FEWEST_ROWS:
        return None
    gap, unique = np.median(np.diff(distinct)), len(distinct) > 0.98 * len(values)
    dense = gap <= 2 and unique
    in_order = np.mean(np.diff(values) >= 0) >= 0.995 and (unique or gap == 1)
    form = Counter(min(max(_LAG, 3 * int(repeats.max())), _LONGEST_LAG))
    if not (dense or in_order) or form.fits(times, values).mean() < FOLLOWING:
        return None
    return Rule([form], len(values) >= _ENOUGH_ROWS and bool(times[0] < times[-1]))


def _without_dates(before: Inputs, after: Inputs) -> Rules:
    """Counters by their order, and slow units by their names and their values together."""
    rules = {}
    for name in scalars(after):
        sides = [as_numbers(inputs, name, slice(CONSECUTIVE)) for inputs in (before, after)]
        if all(map(_rises, sides)) and all(as_counter(np.arange(len(its)), its) for its in sides):
            if np.nanmin(sides[1]) > np.nanmax(sides[0]) or np.nanmedian(np.diff(sides[1])) == 1:
                rules[name] = Rule([Counter(_LAG)], True)
        elif unit := next(_slow_units(name, np.concatenate(sides)), None):
            rules[name] = Rule([Periodic(unit, "UTC", [0], np.inf)], True)
    return rules


def _slow_units(name: str, values: Floats) -> Iterator[str]:
    for key in named_units(name):
        if not _family(unit := UNITS[key]):
            seen = np.unique(values[~np.isnan(values)])
            if key == "year":
                fits = len(seen) <= 10 and np.all((seen >= 1970) & (seen < 2200))
            elif unit.size and 0 < len(seen) <= unit.size:
                fits = np.abs(usual_tables(key)[:, :, None] - seen).min(1).max(1).min() < 1e-3
            else:
                fits = key == "days" and np.mean(np.diff(values) >= 0) > FOLLOWING
            if fits and len(seen):
                yield key
