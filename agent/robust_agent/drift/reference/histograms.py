"""Mergeable histograms of every input, in bins that the reference defines."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from robust_agent.core.arrays import Categories, Floats, Ints, Observations, Selection
from robust_agent.drift.calendar.rules import Calendar, following
from robust_agent.drift.reference.cells import Cells, Vocabulary, cut, cut_points, fit_vocabulary
from robust_agent.drift.reference.readings import Profiles, fit_profiles, read_input
from robust_agent.drift.reference.tail import tally
from robust_agent.drift.vocabulary.lexicon import Lexicon, fit_lexicons
from robust_agent.drift.vocabulary.tallies import Marked, Tally, merged
from robust_agent.features import FEATURE_TYPES, RELEASED

MISSING, WRONG_TYPE, INFINITE, OUTSIDE, VALUES = range(5)
"""An input's cells start with these counts; its values' cells follow from `VALUES` on."""

MOST_CATEGORIES = 50
MOST_NAMED = 10
_LEVELS = np.array([0.001, 0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99, 0.999])
_OUTER = np.append(np.arange(1, 16) / 16, 1.4 ** np.arange(24))
"""Edges past each end of the reference's range, in widths of that range."""
_MOST_SORTED = 200_000
_MOST_VARIANCE = 25.0


class Ranges(msgspec.Struct, frozen=True, tag=True):
    inner: Floats
    """From the reference's least value to just past its greatest."""
    edges: Floats
    """`inner`, and the same number of further edges on each side."""
    centres: Floats
    """A typical value for each cell: the reference's mean there, where it has one."""


class Column(msgspec.Struct, frozen=True):
    """One line of an input."""

    name: str
    start: int
    size: int
    long_run_variance: float = msgspec.field(name="inertia")
    """How many consecutive rows of the reference are worth one independent row."""
    ranges: Ranges | None = None
    vocabulary: Vocabulary | None = None
    line: int | None = None
    """None for an input of one value a row."""
    later: tuple[str, str] | msgspec.UnsetType = msgspec.UNSET
    """The kind and the line's label. Frozen days know bins by their bytes, so released kinds go without."""

    @property
    def kind(self) -> str:
        released = "categorical" if self.vocabulary else "numeric" if self.line is None else "vector"
        return self.later[0] if self.later else released

    @property
    def label(self) -> str:
        return self.later[1] if self.later else ""


class Bins(msgspec.Struct, frozen=True):
    columns: list[Column]
    profiles: Profiles = msgspec.field(name="projections")
    size: int
    """Cell 0 counts nothing."""
    lexicons: dict[str, Lexicon] | msgspec.UnsetType = msgspec.UNSET


class Histograms(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """Only the cells that hold a row, since most time buckets are small."""

    cells: NDArray[Any]
    counts: NDArray[Any]
    unseen: dict[str, dict[str, int]]
    """The most frequent categories that the reference lacks. After a merge their counts are lower bounds."""
    novelty: dict[str, list[int]] = {}
    """Each vector's rows in the cells of its `Tail`. They are no part of the bins, which frozen days know."""
    calendar: dict[str, tuple[int, int]] = {}
    """For a calendar input or a counter: the rows that follow its rule, and those that depart from it."""
    words: dict[str, Tally] = {}

    def dense(self, bins: Bins) -> Ints:
        counts = np.zeros(bins.size, np.int64)
        counts[self.cells] = self.counts
        return counts


@dataclass(frozen=True)
class Binned:
    cells: NDArray[Any]
    """Columns by rows."""
    unseen: dict[str, Categories]
    """Missing where the category is known."""
    novelty: dict[str, Ints] = field(default_factory=dict)
    """Each row's cell in a vector's `Tail`."""
    calendar: dict[str, Cells] = field(default_factory=dict)
    words: dict[str, Marked] = field(default_factory=dict)

    def __getitem__(self, selection: Selection) -> "Binned":
        return Binned(
            self.cells[:, selection],
            {name: new[selection] for name, new in self.unseen.items()},
            {name: cells[selection] for name, cells in self.novelty.items()},
            {name: marks[selection] for name, marks in self.calendar.items()},
            {name: marked[selection] for name, marked in self.words.items()},
        )


def valueless(bins: Bins, histograms: Histograms) -> set[str]:
    """The inputs that are missing, infinite or of the wrong type in every row."""
    counts = histograms.dense(bins)
    return {c.name for c in bins.columns if not counts[c.start + VALUES : c.start + c.size].any()}


def fit_bins(reference: Observations) -> Bins:
    inputs, profiles = reference.inputs, fit_profiles(reference.inputs, brief=True)
    columns, start = [], 1
    for kind in FEATURE_TYPES:
        for name in inputs.of(kind):
            signals = read_input(kind, name, inputs, profiles, own=True)
            for line, (values, _, label, _) in enumerate(signals):
                column = _fit_column(name, start, values, None if len(signals) == 1 else line)
                columns.append(column if kind in RELEASED else replace(column, later=(kind, label)))
                start += column.size
    return Bins(columns, profiles, start, fit_lexicons(reference) or msgspec.UNSET)


def _fit_column(name: str, start: int, values: Floats | Categories, line: int | None) -> Column:
    if isinstance(values, Categories):
        words = fit_vocabulary(values, MOST_CATEGORIES)
        return Column(
            name,
            start,
            VALUES + words.missing_slot,
            _long_run_variance(words.slots(values)),
            None,
            words,
            line,
        )
    ranges = fit_ranges(values)
    cells = cut(values, ranges.inner)
    if line is not None:  # An infinite vector lies at neither end.
        cells *= np.isfinite(values)
    return Column(name, start, VALUES + len(ranges.centres), _long_run_variance(cells), ranges, None, line)


def fit_ranges(values: Floats) -> Ranges:
    finite = values[np.isfinite(values)]
    if len(finite) > _MOST_SORTED:
        sample = np.random.default_rng(0).choice(finite, _MOST_SORTED)
        finite = np.append(sample, [finite.min(), finite.max()])
    ordered = np.sort(finite) if len(finite) else np.zeros(1)
    inner = cut_points(ordered, _LEVELS)
    with np.errstate(over="ignore", invalid="ignore"):
        reach = _OUTER * ((ordered[-1] - ordered[0]) or abs(ordered[0]) or 1.0)
        edges = np.nan_to_num(np.concatenate([inner[0] - reach[::-1], inner, inner[-1] + reach]))
        centres = np.concatenate([edges[:1], edges[:-1] / 2 + edges[1:] / 2, edges[-1:]])
        held, starts, counts = np.unique(cut(ordered, edges), return_index=True, return_counts=True)
        centres[held] = np.nan_to_num(np.add.reduceat(ordered, starts) / counts)
    return Ranges(inner, edges, centres)


def long_run_variance_of(values: Floats | Categories) -> float:
    return _fit_column("", 0, values, None).long_run_variance


def _long_run_variance(cells: Cells) -> float:
    line = cells[:_MOST_SORTED].astype(np.float64)
    if len(line) < 2 or not line.var():
        return 1.0
    roughness = max(float(np.mean(np.diff(line) ** 2) / (2 * line.var())), 1e-9)
    return min(max(1.0, (2 - roughness) / roughness), _MOST_VARIANCE)


def assign(bins: Bins, observations: Observations, calendar: Calendar | None = None) -> Binned:
    inputs = observations.inputs
    bounded = [column for column in bins.columns if column.name in inputs.outside and not column.line]
    cells = np.empty((len(bins.columns) + len(bounded), len(observations)), np.min_scalar_type(bins.size))
    unseen = {}
    for row, column in zip(cells, bins.columns, strict=False):
        name = column.name
        if not column.line:
            signals = read_input(column.kind, name, inputs, bins.profiles, own=False)
        values: Any = signals[column.line or 0].values
        if column.ranges is not None:
            own = _number_cells(values, column.ranges)
        elif column.vocabulary is not None:
            own = column.vocabulary.slots(values) + VALUES
            own[values.codes < 0] = MISSING
            if (new := own == VALUES + column.vocabulary.unseen_slot).any():
                unseen[name + column.label] = Categories(np.where(new, values.codes, -1), values.values)
        if name in inputs.wrong_type:
            own[inputs.wrong_type[name]] = WRONG_TYPE
        np.add(own, column.start, out=row, dtype=row.dtype)
    for row, column in zip(cells[len(bins.columns) :], bounded, strict=True):
        row[:] = inputs.outside[column.name] * (column.start + OUTSIDE)
    times = np.arange(len(observations)) if observations.timestamps is None else observations.timestamps
    words = {name: its.mark_input(observations, name) for name, its in (bins.lexicons or {}).items()}
    return Binned(cells, unseen, {}, following(calendar.rules if calendar else {}, times, inputs), words)


def _number_cells(values: Floats, ranges: Ranges) -> Cells:
    cells = cut(values, ranges.inner)
    odd = np.flatnonzero((cells == 0) | (cells == len(ranges.inner)))
    cells += VALUES + len(_OUTER)
    if len(odd):
        rest = values[odd]
        outer = np.searchsorted(ranges.edges, rest, "right") + VALUES
        cells[odd] = np.where(np.isfinite(rest), outer, np.where(np.isnan(rest), MISSING, INFINITE))
    return cells


def count(bins: Bins, binned: Binned) -> Histograms:
    if binned.cells.shape[1] < 4096:
        counts = np.bincount(binned.cells.ravel(), minlength=bins.size)
    else:  # bincount widens its input to 64 bits, so give it a line at a time
        counts = np.zeros(bins.size, np.int64)
        for row in binned.cells:
            part = np.bincount(row)
            counts[: len(part)] += part
    unseen = {name: named for name, column in binned.unseen.items() if (named := _most_frequent(column))}
    novelty = {name: tally(cells).tolist() for name, cells in binned.novelty.items()}
    calendar = {
        name: (int(np.count_nonzero(marks == 1)), int(np.count_nonzero(marks == 2)))
        for name, marks in binned.calendar.items()
    }
    words = {
        name: binned.words[name].tally(in_order=lexicon.usual.clumping > 1).bounded()
        for name, lexicon in (bins.lexicons or {}).items()
    }
    return replace(_sparse(counts, unseen, novelty), calendar=calendar, words=words)


def _most_frequent(column: Categories) -> dict[str, int]:
    codes = column.codes[column.codes >= 0]
    if not len(codes):
        return {}
    codes, counts = np.unique(codes, return_counts=True)
    return {column.values[codes[i]]: int(counts[i]) for i in np.argsort(-counts, kind="stable")[:MOST_NAMED]}


def _sparse(counts: Ints, unseen: dict[str, dict[str, int]], novelty: dict[str, list[int]]) -> Histograms:
    counts[0] = 0
    cells = counts.nonzero()[0]
    held = counts[cells]
    narrow = held.astype(np.min_scalar_type(held.max(initial=0)))
    return Histograms(cells.astype(np.min_scalar_type(len(counts))), narrow, unseen, novelty)


def merge_histograms(bins: Bins, parts: Sequence[Histograms]) -> Histograms:
    counts = np.zeros(bins.size, np.int64)
    for start in range(0, len(parts), 256):
        some = parts[start : start + 256]
        cells, weights = np.concatenate([p.cells for p in some]), np.concatenate([p.counts for p in some])
        counts += np.bincount(cells, weights, bins.size).astype(np.int64)
    unseen: dict[str, Counter[str]] = {}
    novelty: dict[str, list[int]] = {}
    calendar: dict[str, tuple[int, int]] = {}
    for part in parts:
        for name, (follow, depart) in part.calendar.items():
            before = calendar.get(name, (0, 0))
            calendar[name] = before[0] + follow, before[1] + depart
        for name, rows in part.novelty.items():
            novelty[name] = np.add(novelty.get(name, 0), rows).tolist()
        for name, named in part.unseen.items():
            unseen.setdefault(name, Counter()).update(named)
    named_most = {name: dict(named.most_common(MOST_NAMED)) for name, named in unseen.items()}
    texts = dict.fromkeys(name for part in parts for name in part.words)
    words = {name: merged([it.words[name] for it in parts if name in it.words]).bounded() for name in texts}
    return replace(_sparse(counts, named_most, novelty), calendar=calendar, words=words)
