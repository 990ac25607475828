"""Causes in words that a person on call can act on."""

from datetime import datetime
from typing import NamedTuple

import numpy as np

from robust_agent.causes.faults import TEMPERATURES, Fault
from robust_agent.causes.split import Harder, Part
from robust_agent.causes.table import Table, commonest
from robust_agent.causes.threshold import Redecided
from robust_agent.core.times import to_datetime
from robust_agent.drift.wording import numbers, percent, quoted, where
from robust_agent.sections.display.wording import moment, period
from robust_agent.sections.explaining.report import Cause

_NEARLY_ALL, _ABOUT_ALL = 0.97, 1.25
_NAMES_SHOWN = 3


class Telling(NamedTuple):
    table: Table
    change: float
    in_points: bool
    labelled: bool
    zone: str
    onset: int | None
    """Of the episode, if the rows are one's."""

    def cause(self, part: Part) -> Cause:
        table, scope, fault = self.table, part.scope, part.fault
        since = self._time(scope.start) if scope.start else self.onset and to_datetime(self.onset)
        until = self._time(scope.stop) if scope.stop < len(table.now) else None
        segment = (
            None if scope.column is None else {table.columns[scope.column].name: table.word(scope.value)}
        )
        is_version = fault is not None and fault.form == "version"
        column = fault.columns[0] if fault else part.harder.column if part.harder else None
        when = "" if part.kind == "mix" and not fault else _when(since or None, until, self.zone)
        what = self._what(part) + ("" if is_version and not table.unannounced else where(segment))
        return Cause(
            kind=part.kind,
            input=None if column is None or is_version else table.columns[column].name,
            effect=part.effect,
            description=f"{what}{when}{self._how(part)}, {self._cost(part)}",
            fault="threshold" if part.rule else fault.form if fault and part.kind != "mix" else None,
            since=(since or None) if when else None,
            until=until,
            segment=segment,
        )

    def _time(self, place: int) -> datetime | None:
        times = self.table.now.times
        return None if times is None else to_datetime(times[place])

    def _what(self, part: Part) -> str:
        if part.rule:
            return _rule(part.rule)
        if part.fault and part.kind == "mix":
            return _shift(self.table, part.fault)
        if part.fault:
            return _fault(self.table, part.fault) + _in_rows(part.fault.share, 0)
        if part.kind == "concept":
            return "the same inputs now have other outcomes"
        return _harder(self.table, part.harder) if part.harder else "more of the cases are hard ones"

    def _how(self, part: Part) -> str:
        if part.bearing:
            name = self.table.columns[part.bearing.column].name
            reverse = part.bearing.reversed
            return (
                f" (they now follow {name} the other way)" if reverse else f" (they no longer follow {name})"
            )
        if part.kind == "input" and part.fault and part.fault.form == "unit":
            return f" ({TEMPERATURES.get(part.fault.facts, 'as in another unit')})"
        return ""

    def _cost(self, part: Part) -> str:
        own, whole = (_size(abs(its) * (100 if self.in_points else 1)) for its in (part.effect, self.change))
        unit, verb = " points" * self.in_points, "costs" if self.labelled else "accounts for"
        joint = "and" if part.fault else "which"
        total = f"{whole}{unit}" if unit else f"{'rise' if self.change > 0 else 'fall'} of {whole}"
        if own == whole or 1 < part.effect / self.change < _ABOUT_ALL:
            return f"{joint} {verb} all of the {total}"
        if abs(part.effect) > abs(self.change):
            return f"{joint} {verb} {own}{unit}, more than the whole change of {whole}"
        return f"{joint} {verb} {own} of the {total}"


def _size(value: float) -> str:
    """An estimate has no more than two digits, unless it is whole."""
    return f"{value:,.0f}" if 10 <= abs(value) < 1e9 else f"{value:.2g}"


def _when(since: datetime | None, until: datetime | None, zone: str) -> str:
    if since and until:
        return f" from {period(since, until, zone)}"
    return f" since {moment(since, zone)}" if since else f" until {moment(until, zone)}" if until else ""


def _fault(table: Table, fault: Fault) -> str:
    column, facts = table.columns[fault.columns[0]], fault.facts
    name = column.name
    match fault.form:
        case "offset":
            return f"{name} reads {_size(abs(facts[1]))} too {'high' if facts[1] > 0 else 'low'}"
        case "creep":
            return f"{name} has crept to {_size(abs(facts[0]))} too {'high' if facts[0] > 0 else 'low'}"
        case "scale" if facts[0] == -1:
            return f"{name} has the wrong sign"
        case "scale":
            return f"{name} reads {_factor(facts[0])} times its true value"
        case "unit":
            plus = f"{'plus' if facts[1] > 0 else 'minus'} {_size(abs(facts[1]))}"
            return f"{name} reads {_factor(facts[0])} times its true value {plus}"
        case "reshaped":
            return "{} is on another scale (its median is {}, and was {})".format(name, *numbers(facts))
        case "noise":
            return f"{name} carries noise of about {_size(facts[0])}"
        case "scrambled":
            return f"{name} seems to come from other rows"
        case "missing":
            return f"{name} is missing{_in_rows(*facts[:2])}"
        case "stuck":
            value = numbers([facts[2]])[0] if column.is_numeric else quoted(table.word(facts[2]))
            return f"{name} is stuck at {value}{_in_rows(*facts[:2])}"
        case "capped":
            return f"{name} is cut off at {numbers([facts[2]])[0]}{_in_rows(*facts[:2])}"
        case "wild":
            return (
                f"{name} has values far out of range (about {numbers([facts[2]])[0]}){_in_rows(*facts[:2])}"
            )
        case "swapped":
            return f"{name} is swapped with {table.columns[fault.columns[1]].name}"
        case "recoded":
            words = [quoted(table.word(code)) for code in facts]
            pairs = [f"{read} for {true}" for read, true in zip(words[::2], words[1::2], strict=True)]
            more = f" and {len(pairs) - _NAMES_SHOWN} more" if pairs[_NAMES_SHOWN:] else ""
            return f"{name} reads {', '.join(pairs[:_NAMES_SHOWN])}{more}"
        case "version":
            version = table.word(facts[0])
            is_new = version and version != table.word(facts[1])
            return (
                f"{f'version {quoted(version)}' if is_new else 'the model'} answers the same inputs otherwise"
            )


def _rule(rule: Redecided) -> str:
    if not rule.thresholds:
        return "the same scores now give other answers"
    of = f" of {quoted(rule.label)}" if rule.label else ""
    return "the threshold{} is {:.6g} instead of {:.6g}".format(of, *rule.thresholds)


def _factor(factor: float) -> str:
    return f"{float(f'{factor:.2g}'):,.10g}"


def _in_rows(share: float, was: float) -> str:
    if share > _NEARLY_ALL:
        return ""
    return f" in {percent(share)} of rows" + (f" ({percent(was)} before)" if was > 0.005 else "")


def _shift(table: Table, fault: Fault) -> str:
    """It may be real."""
    place = fault.columns[0]
    name = table.columns[place].name
    then = table.then.values[fault.scope.group(table.then.values), place]
    then = then if len(then) else table.then.values[:, place]
    now = table.now.values[fault.scope.of(table.now.values), place]
    if not table.columns[place].is_numeric:
        value = max(commonest(now, 50), key=lambda its: np.mean(now == its) - np.mean(then == its))
        shares = percent(np.mean(now == value)), percent(np.mean(then == value))
        return "{} is {} in {} of rows ({} before)".format(name, quoted(table.word(value)), *shares)
    if fault.form == "offset":
        return f"{name} reads {_size(abs(fault.facts[1]))} {'higher' if fault.facts[1] > 0 else 'lower'}"
    if fault.form == "creep":
        return f"{name} has crept {'up' if fault.facts[0] > 0 else 'down'} by {_size(abs(fault.facts[0]))}"
    ranges = numbers([edge for its in (now, then) for edge in np.nanquantile(its, [0.1, 0.9])])
    return "{} mostly reads {} to {} ({} to {} before)".format(name, *ranges)


def _harder(table: Table, harder: Harder) -> str:
    column, values = table.columns[harder.column], table.now.values[harder.now, harder.column]
    share = percent(float(np.average(harder.now, weights=table.now.weights)))
    if harder.then is None:
        return f"{share} of the cases are unlike any before, above all in {column.name}"
    was = percent(float(np.average(harder.then, weights=table.then.weights)))
    if np.isnan(values).all():
        which = "missing"
    elif column.is_numeric:
        which = "from {} to {}".format(*numbers(list(np.nanquantile(values, [0.01, 0.99]))))
    else:
        which = quoted(table.word(commonest(values, 1)[0]))
    return f"more of the cases are hard ones: {column.name} is {which} in {share} of rows ({was} before)"
