"""The rows of then and of now, with their inputs as one matrix each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from robust_agent.core.arrays import Categories, Flags, Floats, Ints, Observations, Rows, Selection
from robust_agent.features.known_words import fit_known_words
from robust_agent.features.words import bag_of

if TYPE_CHECKING:
    from robust_agent.causes.scopes import Scope

Role = Literal["number", "category", "component", "segment", "clock", "version"]
"""A `component` is one direction of a vector, or a count of a text. A `segment` slices rows, and is not
an input. The `clock` runs from 0 to 1 through the rows of now, if they are dated."""
_COMPONENTS, _VECTORS_FITTED = 24, 1000
_LARGEST, _GONE = 1e30, 0.2
VERSION = "version"
EARLIER = "\0"
"""Before the version of an earlier row: a model can change and keep its name."""


class Column(NamedTuple):
    name: str
    role: Role

    @property
    def is_numeric(self) -> bool:
        return self.role in ("number", "component")


@dataclass(frozen=True)
class Sample:
    """In time order."""

    values: Floats
    """Rows by columns. A category is its place in the table's `words`. NaN where missing."""
    rows: Rows
    times: Ints | None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: Selection) -> "Sample":
        return Sample(
            self.values[chosen], self.rows[chosen], None if self.times is None else self.times[chosen]
        )

    @property
    def weights(self) -> Floats:
        return np.ones(len(self)) if self.rows.weight is None else self.rows.weight

    def thinned(self, most: int) -> "Sample":
        return self[some(np.ones(len(self), bool), most)]


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    """The last is the version."""
    words: list[str]
    """Shared by all columns, so that a value which lands in the wrong one is recognised."""
    then: Sample
    now: Sample
    unannounced: "Scope | None" = None
    """Rows of now from another model under the same name. Their version is the last word."""

    @classmethod
    def of(cls, then: Observations, now: Observations) -> "Table":
        """Both have the same inputs and segments, and a version among the segments."""
        words: dict[str, int] = {}
        columns, before, after = zip(*_columns(then, now, words), strict=True)
        return cls(list(columns), list(words), _sample(then, before), _sample(now, after))

    def labelled(self) -> "Table":
        return replace(self, then=self.then[self.then.rows.labelled], now=self.now[self.now.rows.labelled])

    def with_another_model(self, scope: "Scope") -> "Table":
        values = self.now.values.copy()
        values[scope.of(values), -1] = len(self.words)
        words = [*self.words, self.word(commonest(self.then.values[:, -1], 1)[0])]
        return replace(self, words=words, now=replace(self.now, values=values), unannounced=scope)

    def no_longer_logged(self) -> list[int]:
        then, now = (np.isnan(its.values).mean(0) for its in (self.then, self.now))
        return [its for its in self.having("number", "category") if now[its] - then[its] > _GONE]

    def without(self, columns: list[int]) -> "Table":
        """They keep their places, and hold nothing."""
        gone = np.isin(np.arange(len(self.columns)), columns)
        then, now = (replace(its, values=np.where(gone, np.nan, its.values)) for its in (self.then, self.now))
        return replace(self, then=then, now=now)

    def having(self, *roles: Role) -> list[int]:
        return [place for place, column in enumerate(self.columns) if column.role in roles]

    @property
    def has_new_version(self) -> bool:
        then, now = (
            {self.word(code) for code in np.unique(its.values[:, -1])} for its in (self.then, self.now)
        )
        return not now <= then

    def word(self, code: float) -> str:
        return self.words[int(code)].removeprefix(EARLIER)


def some(among: Flags, most: int) -> Ints:
    """The places of at most so many, in order. A fixed step would keep time with a daily cycle."""
    places = np.flatnonzero(among)
    if len(places) <= most:
        return places
    return np.sort(np.random.default_rng(len(places)).choice(places, most, replace=False))


def commonest(values: Floats, most: int) -> Floats:
    """In ascending order, without NaN."""
    found, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return np.sort(found[np.argsort(-counts, kind="stable")[:most]])


def places_in(levels: Floats, values: Floats) -> Ints:
    """Of ascending `levels`. The place after the last is for other values, and the next for none."""
    places = np.searchsorted(levels, values)
    known = np.append(levels, np.nan)[places] == values
    return np.where(known, places, len(levels) + np.isnan(values))


def _sample(found: Observations, columns: tuple[Floats, ...]) -> Sample:
    rows = replace(found.rows, unit=None, latency=None, shares_outcome=None)
    kept = rows.answered if rows.weight is None else rows.answered & (rows.weight > 0)
    return Sample(np.column_stack(columns).clip(-_LARGEST, _LARGEST), rows, found.timestamps)[kept]


def _columns(
    then: Observations, now: Observations, words: dict[str, int]
) -> Iterator[tuple[Column, Floats, Floats]]:
    def coded(found: Categories, prefix: str = "") -> Floats:
        places = [words.setdefault(prefix + word, len(words)) for word in found.values]
        return np.array([*places, np.nan])[found.codes]

    for name, values in then.inputs.numeric.items():
        yield Column(name, "number"), values, now.inputs.numeric[name]
    for name, found in then.inputs.categorical.items():
        yield Column(name, "category"), coded(found), coded(now.inputs.categorical[name])
    for name, vectors in then.inputs.vector.items():
        for before, after in _components(vectors, now.inputs.vector[name]):
            yield Column(name, "component"), before, after
    for name in then.inputs.text:
        for before, after in _of_texts(then, now, name):
            yield Column(name, "component"), before, after
    for name, found in then.segments.items():
        if name != VERSION and name not in then.inputs.categorical:
            yield Column(name, "segment"), coded(found), coded(now.segments[name])
    yield Column("", "clock"), np.zeros(len(then.rows)), _elapsed(now)
    yield Column(VERSION, "version"), coded(then.segments[VERSION], EARLIER), coded(now.segments[VERSION])


def _elapsed(found: Observations) -> Floats:
    if (times := found.timestamps) is None or not len(times):
        return np.zeros(len(found.rows))
    return np.asarray((times - times[0]) / max(times[-1] - times[0], 1), float)


def _of_texts(then: Observations, now: Observations, name: str) -> Iterator[tuple[Floats, Floats]]:
    """What makes a text hard: its length, and words that are unknown or misspelt."""
    before, after = then.inputs.text[name], now.inputs.text[name]
    yield before.lengths(), after.lengths()
    if known := fit_known_words(earlier := bag_of(before.column)):
        yield from zip(known.strangers(earlier, own=True), known.strangers(bag_of(after.column)), strict=True)


def _components(then: Floats, now: Floats) -> Iterator[tuple[Floats, Floats]]:
    pooled = np.vstack(
        [its[some(np.asarray(np.isfinite(its).all(1)), _VECTORS_FITTED // 2)] for its in (then, now)]
    )
    if pooled.size:
        axes = np.linalg.svd(pooled - pooled.mean(0), full_matrices=False)[2][:_COMPONENTS]
        yield from zip(axes @ then.T, axes @ now.T, strict=True)
