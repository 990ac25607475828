"""Categories that an unseen one has replaced.

A few unseen values are allowed for, so a rare category's new name would take thousands of rows to alarm.
That the old name stops just as the new one starts says more, and sooner.
"""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache

import msgspec
import numpy as np

from robust_agent.core.arrays import Categories, Ints, Observations
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.facts import Facts, Told
from robust_agent.drift.reference.cells import tally
from robust_agent.drift.reference.stats import ReferenceStats
from robust_agent.drift.streams.evidence import RECOVERY_ROWS, cohens_h
from robust_agent.drift.wording import quoted, renamed

IN_A_ROW = 5
"""So many of a respelled name, with none of the old spelling between."""
MISSED = 12
"""Where the names are not alike: the old one's rows that should have come, were rows independent."""
_OVERDUE = 20
_LEARNING_ROWS = 1000
_MOST_KNOWN, _MOST_NEW, _MOST_SIGHTINGS = 1000, 100, 60


@lru_cache(maxsize=4096)
def plainly(name: str) -> str:
    """Without case, accents and padding. A sign stays, since A+ is not A-."""
    letters = (it for it in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(it))
    return re.sub(r"[\s_'\"]|(?<=[^\W\d])[-.](?=[^\W\d])", "", "".join(letters))


def is_as_common(count: float, expected: float) -> bool:
    return abs(count - expected) <= 0.25 * expected + 2 * math.sqrt(expected)


class _New(msgspec.Struct, array_like=True):
    count: int = 0
    sightings: list[tuple[int, int]] = []
    """The latest rows that had it, and their times."""


class _Pair(msgspec.Struct):
    old: str
    last: int
    """The latest row with the new name."""
    returns: int = 0
    back_since: int = 0


class _Input(msgspec.Struct):
    shares: dict[str, float] = {}
    """Of the known values; 0 for a rare one. While they are learned, counts."""
    earlier: int = _LEARNING_ROWS
    """The rows that those come from."""
    crowded: bool = False
    """Unseen values have been forgotten, so one that seems new may not be."""
    last: dict[str, int] = {}
    """The latest row with each."""
    counts: dict[str, int] = {}
    new: dict[str, _New] = {}
    latest: str | None = None
    rows: int = 0
    repeats: int = 0
    """Of the rows so far, those with the value of the one before."""
    pairs: dict[str, _Pair] = {}
    change: Change | None = None
    reported: int = 0
    ends: int = 0
    """Two spellings that take turns must stay apart for ever longer, or each turn would alert."""

    def read(
        self, name: str, column: Categories, times: Ints, floating: bool
    ) -> tuple[Categories, list[Change]]:
        """With old names in place of new ones, so that one rename makes one change."""
        values, first = column.values, self.rows
        places = {value: code for code, value in enumerate(values)}
        shown, found = column.codes.copy(), []
        for at in self._telling_rows(column):
            value, row, time = values[column.codes[at]], first + at, int(times[at])
            if value in self.shares:
                found += self._returned(value, row, time)
            elif value not in self.pairs and self._is_due(value, row, time):
                self._note(column[self.rows - first : at + 1])
                if old := self._replaced_by(value):
                    found.append(self._begin(name, old, value, time))
            if pair := self.pairs.get(value):
                pair.last, pair.returns = row, 0
                shown[at] = places.setdefault(pair.old, len(places))
                if floating and self.change and row >= self.reported + _LEARNING_ROWS:
                    found.append(self._end(time))  # It is the new normal.
        self._note(column[self.rows - first :])
        return Categories(shown, list(places)), found

    def _telling_rows(self, column: Categories) -> Iterator[int]:
        """Those with an unseen value, or with the old name of one. A rename adds to them on the way."""
        start = 0
        while True:
            olds = {pair.old for pair in self.pairs.values()}
            tells = np.array([*(it in olds or it not in self.shares for it in column.values), False])
            for at in (start + np.flatnonzero(tells[column.codes[start:]])).tolist():
                pairs = len(self.pairs)
                yield at
                if len(self.pairs) > pairs:
                    start = at + 1
                    break
            else:
                return

    def _note(self, column: Categories) -> None:
        codes = column.codes
        if not len(codes):
            return
        last = np.full(len(column.values) + 1, -1)
        np.maximum.at(last, codes, np.arange(len(codes)))
        counts = tally(column)
        for code in np.flatnonzero(counts).tolist():
            if (value := column.values[code]) in self.shares:
                self.last[value] = self.rows + int(last[code])
                self.counts[value] = self.counts.get(value, 0) + int(counts[code])
        earliest, latest = (column.values[code] if code >= 0 else None for code in (codes[0], codes[-1]))
        self.repeats += int(np.count_nonzero(codes[1:] == codes[:-1])) + (earliest == self.latest)
        self.rows, self.latest = self.rows + len(codes), latest

    def _share(self, value: str) -> float:
        """Production tells that of a value for which the reference has none."""
        count = self.counts.get(value, 0)
        return self.shares[value] or (count / (self.last[value] + 1) if count >= IN_A_ROW else 0.0)

    def _is_due(self, value: str, row: int, time: int) -> bool:
        """Note a sighting. A value that has long been coming is looked at seldom."""
        if value not in self.new and len(self.new) >= _MOST_NEW:
            self.crowded = True
            del self.new[min(self.new, key=lambda it: self.new[it].sightings[-1])]
        its = self.new.setdefault(value, _New())
        its.count += 1
        its.sightings.append((row, time))
        del its.sightings[:-_MOST_SIGHTINGS]
        return its.count >= IN_A_ROW and (its.count <= _MOST_SIGHTINGS or its.count % (its.count // 20) == 0)

    def _replaced_by(self, value: str) -> str | None:
        its = self.new[value]

        def since(old: str) -> int:
            return sum(row > self.last.get(old, -1) for row, _ in its.sightings)

        def is_new(old: str) -> bool:
            """At its present rate it would have come often before. A small reference lacks much by chance."""
            count = since(old)
            first = its.sightings[-count][0]
            due = (self.earlier + first) * count / (self.rows - first)
            return due >= _OVERDUE * (1 + its.count - count)

        if alike := [old for old in self.shares if plainly(old) == plainly(value)]:
            old = max(alike, key=self.shares.__getitem__)
            return old if min(map(since, alike)) >= IN_A_ROW and is_new(old) else None
        if self.crowded:
            return None
        # Weather stays away for longer than chance would have it.
        chance = sum(share**2 for share in self.shares.values())
        lingering = min(max(0.0, (self.repeats / self.rows - chance) / max(1e-9, 1 - chance)), 0.99)
        needed = MISSED * (1 + lingering) / (1 - lingering)
        missed = {old: self._share(old) * (self.rows - self.last.get(old, -1) - 1) for old in self.shares}
        taken = {pair.old for pair in self.pairs.values()}
        gone = [old for old in missed if missed[old] >= needed / 2 and old not in taken]
        likely = [
            old for old in gone if since(old) >= 0.9 * its.count and is_as_common(its.count, missed[old])
        ]
        is_plain = (
            len(likely) == 1 and missed[likely[0]] >= needed and its.count >= MISSED / 2 and chance < 0.99
        )
        return likely[0] if is_plain and is_new(likely[0]) else None

    def _begin(self, name: str, old: str, value: str, time: int) -> Change:
        sightings = self.new.pop(value).sightings
        self.pairs[value] = _Pair(old, self.rows - 1)
        onset = min(its for row, its in sightings if row > self.last.get(old, -1))
        if self.change is None:
            self.change, self.reported = (
                Change(f"rename {self.rows} {name}", name, "input", onset, time, None, "", 0),
                self.rows,
            )
        share = min(1.0, sum(self._share(pair.old) for pair in self.pairs.values()))
        names = {pair.old: new for new, pair in self.pairs.items()}
        stated = Facts("unseen", names=tuple(map(quoted, names.values()))[:3])
        self.change = self.change.saying(Told(renamed(names), stated), cohens_h(0, share))
        return self.change

    def _returned(self, old: str, row: int, time: int) -> list[Change]:
        for new, pair in list(self.pairs.items()):
            if pair.old == old:
                pair.back_since, pair.returns = pair.back_since if pair.returns else time, pair.returns + 1
                if pair.returns >= MISSED and row - pair.last >= RECOVERY_ROWS * 5**self.ends:
                    del self.pairs[new]
                    self.ends += not self.pairs
                    if self.change and not self.pairs:
                        return [self._end(pair.back_since)]
        return []

    def _end(self, time: int) -> Change:
        assert self.change is not None
        ended, self.change = msgspec.structs.replace(self.change, ended=max(time, self.change.detected)), None
        return ended


class Renames(msgspec.Struct):
    inputs: dict[str, _Input] = {}
    floating: bool = False
    """There is no reference, so the first rows say which values are known."""
    rows: int = 0

    @classmethod
    def start(cls, stats: ReferenceStats | None, alarmed: Collection[str]) -> "Renames":
        """An input that is `alarmed` stays with the detectors, whose change must not end."""
        if stats is None:
            return cls(floating=True)
        encoder, inputs = stats.encoder, {}
        for line, shares in zip(encoder.lines.categories, encoder.shares, strict=True):
            words = shares.vocabulary
            if (
                line.kind == "input"
                and not line.label
                and line.signal not in alarmed
                and not words.open_ended
            ):
                known = dict.fromkeys((words.rare or [])[:_MOST_KNOWN], 0.0)
                if len(known) < _MOST_KNOWN:
                    inputs[line.signal] = _Input(
                        known | dict(zip(words.common, shares.expected.tolist(), strict=False)), stats.rows
                    )
        return cls(inputs)

    def observe(self, observed: Observations) -> tuple[Observations, list[Change]]:
        """The rows as the detectors are to read them, and the changes."""
        times, inputs = observed.timestamps, observed.inputs
        assert times is not None
        learning = min(len(times), max(0, _LEARNING_ROWS - self.rows)) if self.floating else 0
        self.rows += len(times)
        columns, found = dict(inputs.categorical), []
        for name, column in inputs.categorical.items():
            codes = np.where(inputs.explained.get(name, False), np.int32(-1), column.codes)
            if learning:
                self._learn(name, Categories(codes[:learning], column.values))
            if (its := self.inputs.get(name)) and its.shares and learning < len(times):
                rest = Categories(codes[learning:], column.values)
                shown, changes = its.read(name, rest, times[learning:], self.floating)
                codes = np.append(codes[:learning], shown.codes)
                columns[name] = Categories(np.where(codes < 0, column.codes, codes), shown.values)
                found += changes
        return replace(observed, inputs=replace(inputs, categorical=columns)), found

    def _learn(self, name: str, column: Categories) -> None:
        its, counts = self.inputs.setdefault(name, _Input()), tally(column)
        for code in np.flatnonzero(counts).tolist():
            its.shares[column.values[code]] = its.shares.get(column.values[code], 0) + int(counts[code])
        if self.rows >= _LEARNING_ROWS:
            open_ended = sum(count == 1 for count in its.shares.values()) > _LEARNING_ROWS / 20
            counted = [] if open_ended else sorted(its.shares.items())
            its.shares = {value: count / _LEARNING_ROWS * (count >= 10) for value, count in counted}
