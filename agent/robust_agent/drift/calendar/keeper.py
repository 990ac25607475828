"""Holding calendar inputs and counters to their rules, in place of the detectors."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from robust_agent.core.arrays import Categories, Flags, Floats, Inputs, Ints, Observations
from robust_agent.core.times import DAY
from robust_agent.drift.calendar.fitting import Timeline
from robust_agent.drift.calendar.recognise import as_counter, by_the_clock
from robust_agent.drift.calendar.rules import (
    BREAK,
    WORD,
    Calendar,
    Counter,
    Periodic,
    Rule,
    as_numbers,
    scalars,
)
from robust_agent.drift.calendar.units import UNITS, named_units
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.facts import Facts, Told
from robust_agent.drift.settings import Settings
from robust_agent.drift.streams.evidence import RECOVERY_ROWS, cohens_h
from robust_agent.drift.wording import numbers, percent, quoted

_FIRST_REVIEW, _REVIEW_ROWS = 24, 1000
"""The first comes before the detectors' first block is whole."""
_SAMPLED = 512
_LEARNING_SPAN = 400 * DAY
_REFUTING_ROWS = 10
_USUAL, _BROKEN = 0.02, 0.05
"""Shares of rows that depart: as many as a rule is recognised with, and enough to matter."""


class _Break(msgspec.Struct):
    """Page's test on the rows that depart, and the change that it has opened."""

    evidence: float = 0.0
    onset: int = 0
    rows: int = 0
    departed: int = 0
    value: float = 0.0
    """Of the last row that departed."""
    sound: int = 0
    sound_since: int = 0
    change: Change | None = None


class _Kept(msgspec.Struct):
    rule: Rule
    misses: list[int]
    """Of each form, and last of the constant."""
    broken: _Break = msgspec.field(default_factory=_Break)
    tail: tuple[list[int], list[float]] = ([], [])
    """A counter's latest times and values."""
    was_constant: bool = True

    @classmethod
    def of(cls, rule: Rule) -> "_Kept":
        return cls(rule, [0] * (len(rule.forms) + (rule.constant is not None)))


class Keeper(msgspec.Struct):
    """It learns from production what no dated reference has told. Rules change only at fixed rows, or at a
    row that refutes one, so batching changes nothing.
    """

    kept: dict[str, _Kept] = {}
    levels: dict[str, list[float]] = {}
    """Of an undated reference, whose month may be another than production's."""
    suspects: list[str] = []
    alarmed: list[str] = []
    """Inputs on which the detectors had a change open before there was a keeper. They go on reading the rows
    that depart, so that it ends only with its cause."""
    rows: int = 0
    stride: int = 1
    reviewed_span: int = -1
    times: Ints | None = None
    sample: dict[str, Floats] | None = None
    """Of the inputs that are still in question."""

    @classmethod
    def start(cls, calendar: Calendar | None, alarmed: list[str]) -> "Keeper":
        if calendar is None:
            return cls(alarmed=alarmed)
        if calendar.levels is not None:
            return cls(levels=calendar.levels, suspects=calendar.suspects, alarmed=alarmed)
        rules = calendar.rules
        open_ = {name: np.zeros(0) for name, its in rules.items() if not its.sure and its.constant is None}
        return cls({name: _Kept.of(rule) for name, rule in rules.items()}, alarmed=alarmed, sample=open_)

    @property
    def taken(self) -> dict[str, str]:
        """What each input is taken for."""
        return {name: its.rule.words for name, its in self.kept.items() if not self._is_held(name, its.rule)}

    def observe(self, observed: Observations, settings: Settings) -> tuple[Observations, list[Change]]:
        """The rows as the detectors are to read them, and the changes."""
        times, inputs = observed.timestamps, observed.inputs
        assert times is not None
        if self.sample is None:
            self.sample = dict.fromkeys(scalars(inputs), np.zeros(0))
        found: list[Change] = []
        blank: dict[str, Flags] = {}
        if self.rows < _FIRST_REVIEW:
            blank = {name: np.arange(len(times)) < _FIRST_REVIEW - self.rows for name in self.suspects}
        start = 0
        while start < len(times):
            wait = _next_review(self.rows) - self.rows
            part = slice(start, min(len(times), start + wait) if self.sample else len(times))
            for name in [name for name in scalars(inputs) if name in self.kept]:
                hidden = self._follow(name, times, inputs, part, settings, found)
                blank.setdefault(name, np.zeros(len(times), bool))[part] = hidden
            self._note(times[part], inputs, part)
            self.rows, start = self.rows + part.stop - start, part.stop
            if self.sample and part.stop - part.start == wait:
                self._review(settings.timezone)
        return replace(observed, inputs=replace(inputs, explained=blank)), found

    def _is_held(self, name: str, rule: Rule) -> bool:
        """It may as well be a constant, and the detectors read it as one."""
        if rule.constant is None or (name in self.suspects and named_units(name)):
            return False
        return not (name in self.levels and rule.could_give(self.levels[name]))

    def _follow(
        self, name: str, all_times: Ints, inputs: Inputs, part: slice, settings: Settings, found: list[Change]
    ) -> Flags:
        """The rows to hide from the detectors."""
        times, values = all_times[part], as_numbers(inputs, name, part)
        hidden, start = np.zeros(len(times), bool), 0
        while start < len(times) and (kept := self.kept.get(name)):
            rule, fits = kept.rule, _fits(kept, times[start:], values[start:])
            follows = np.asarray(fits.any(0))
            misses = np.cumsum(~fits & (follows | (not rule.sure)), 1) + np.array(kept.misses)[:, None]
            # Around a day's turn either value of a flag fits, but a calendar does not turn back.
            constant = np.append(kept.was_constant, fits[-1])
            if rule.constant in (0, 1):
                misses[:-1] += 3 * np.cumsum(constant[1:] > constant[:-1])
            refuted = (misses >= _REFUTING_ROWS).any(0)
            taken = int(refuted.argmax()) + 1 if refuted.any() else len(follows)
            rows = slice(start, start + taken)
            kept.was_constant = bool(constant[taken])
            held = fits[-1, :taken] & self._is_held(name, rule)
            hidden[rows] = follows[:taken] & ~held | (rule.sure and name not in self.alarmed)
            if rule.sure:
                cells = inputs.categorical[name][part][rows] if name in inputs.categorical else None
                found += _judge(name, kept, times[rows], values[rows], follows[:taken], cells, settings)
            if isinstance(form := rule.forms[0], Counter):
                kept.tail = (
                    (kept.tail[0] + times[rows][-form.lag :].tolist())[-form.lag :],
                    (kept.tail[1] + values[rows][-form.lag :].tolist())[-form.lag :],
                )
            self._narrow(name, kept, misses[:, taken - 1].tolist())
            start += taken
        return hidden

    def _narrow(self, name: str, kept: _Kept, misses: list[int]) -> None:
        rule = kept.rule
        kept.misses = [count for count in misses if count < _REFUTING_ROWS]
        forms = [form for form, count in zip(rule.forms, misses, strict=False) if count < _REFUTING_ROWS]
        if not forms:
            del self.kept[name]
        elif rule.constant is not None and misses[-1] >= _REFUTING_ROWS:
            # One step of a flag, or at the turn of an hour, may be chance.
            slow = all(isinstance(it, Periodic) and UNITS[it.unit].length > 7 * DAY for it in forms)
            kept.rule = Rule(forms, slow and rule.constant not in (0, 1))
        else:
            kept.rule = Rule(forms, rule.sure, rule.constant)

    def _note(self, times: Ints, inputs: Inputs, part: slice) -> None:
        if not self.sample:
            self.times = None
            return
        first = -self.rows % self.stride
        some = slice(part.start + first, part.stop, self.stride)
        self.times = np.append(
            np.zeros(0, np.int64) if self.times is None else self.times, times[first :: self.stride]
        )
        watched = set(scalars(inputs))
        self.sample = {
            name: np.append(its, as_numbers(inputs, name, some))
            for name, its in self.sample.items()
            if name in watched
        }

    def _review(self, zone: str) -> None:
        assert self.times is not None and self.sample is not None
        span = int(np.ptp(self.times))
        if self.stride == 1 or span > 1.25 * self.reviewed_span:
            self.reviewed_span, timeline = span, Timeline(self.times, zone)
            self.sample = {
                name: values
                for name, values in self.sample.items()
                if self._is_open(name, timeline, values) and span < _LEARNING_SPAN
            }
        while len(self.times) > _SAMPLED:
            self.stride, self.times = 2 * self.stride, self.times[::2]
            self.sample = {name: values[::2] for name, values in self.sample.items()}

    def _is_open(self, name: str, timeline: Timeline, values: Floats) -> bool:
        """Look at an input again; True if it is worth another look later."""
        known = self.kept[name].rule if name in self.kept else None
        if known and known.sure:
            return False
        if known and known.constant is not None:
            return True
        rule = by_the_clock(name, timeline, values)
        if not (rule and rule.sure) and self.stride == 1:
            rule = as_counter(timeline.times, values) or rule
        if rule and (rule.sure or not known):
            self.kept[name] = _Kept.of(rule)
            return not rule.sure
        return (
            bool(known)
            or self.stride == 1
            or (not np.isnan(values).all() and bool(timeline.cycles_of(values)))
        )


def _next_review(rows: int) -> int:
    if rows >= _SAMPLED:
        return (rows // _REVIEW_ROWS + 1) * _REVIEW_ROWS
    return _FIRST_REVIEW << (rows // _FIRST_REVIEW).bit_length()


def _fits(kept: _Kept, times: Ints, values: Floats) -> Flags:
    earlier_times, earlier = kept.tail
    fits = kept.rule.fits(np.append(np.array(earlier_times, np.int64), times), np.append(earlier, values))
    fits = fits[:, len(earlier) :]
    constant = kept.rule.constant
    return fits if constant is None else np.vstack([fits, (values == constant) | np.isnan(values)])


def _judge(
    name: str,
    kept: _Kept,
    times: Ints,
    values: Floats,
    follows: Flags,
    cells: Categories | None,
    settings: Settings,
) -> list[Change]:
    its, form, found = kept.broken, kept.rule.forms[0], []
    if not its.evidence and not its.change and follows.all():
        return []
    gain, loss = math.log(_BROKEN / _USUAL), math.log((1 - _BROKEN) / (1 - _USUAL))
    # A day's unit in the wrong zone departs only around midnight, and a working day on any holiday.
    daily = isinstance(form, Periodic) and UNITS[form.unit].length >= DAY
    is_flag = isinstance(form, Periodic) and form.unit.startswith("week") and _levels(form) == 2
    rows = np.flatnonzero(~np.isnan(values))
    for row, time, value, sound in zip(
        *(it.tolist() for it in (rows, times[rows], values[rows], follows[rows])), strict=True
    ):
        if not its.evidence and not its.change:
            if sound:
                continue
            its.onset, its.rows, its.departed = time, 0, 0
        its.rows += 1
        if sound:
            its.evidence, its.sound = max(0.0, its.evidence + loss), its.sound + 1
            its.sound_since = time if its.sound == 1 else its.sound_since
            enough = its.sound >= max(RECOVERY_ROWS, 10 * (its.rows - its.sound) / its.departed)
            # A stuck value is right now and then.
            if its.change and enough and value != its.value and time - its.sound_since >= DAY * daily:
                found.append(
                    msgspec.structs.replace(its.change, ended=max(its.sound_since, its.change.detected))
                )
                its.change, its.evidence = None, 0.0
            elif is_flag and not its.change and time - its.sound_since > DAY / 2:
                its.evidence = 0.0
            continue
        its.evidence, its.departed, its.value, its.sound = its.evidence + gain, its.departed + 1, value, 0
        lasting = not is_flag or time - its.onset > 1.1 * DAY
        if not its.change and its.evidence > math.log(settings.false_alarm_rows) and lasting:
            share = its.departed / its.rows
            text = _described(
                kept.rule, time, value, cells.values[cells.codes[row]] if cells else None, share
            )
            change = Change(
                f"{BREAK}{its.onset} {name}", name, "input", its.onset, max(time, its.onset), None, "", 0
            )
            its.change = change.saying(Told(text, Facts(of_rows=True)), cohens_h(0, share))
            found.append(its.change)
    return found


def _levels(form: Periodic) -> int:
    return len({value for value in form.table if not math.isnan(value)})


def _described(rule: Rule, time: int, value: float, text: str | None, share: float) -> str:
    form = rule.forms[0]
    if isinstance(form, Counter):
        return f"this running number has stopped growing in {percent(share)} of rows, lately at {value:.0f}"
    expected = float(form.expected(np.array([time]))[0])
    now, due = numbers([value, expected])
    instead = f" where {due} is due" if abs(expected) < WORD and text in (None, now) else ""
    return (
        f"no longer {rule.words} in {percent(share)} of rows, as in {quoted(text) if text else now}{instead}"
    )
